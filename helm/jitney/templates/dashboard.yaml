{{- if .Values.monitoring.dashboard -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "jitney.fullname" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "jitney.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  jitney.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
