{{- if .Values.monitoring.alerts -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "jitney.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "jitney.monitoringLabels" . | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace `job="jitney"` (include "jitney.metricSelector" .) | nindent 2 }}
{{- end }}
