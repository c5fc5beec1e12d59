{{- if .Values.monitoring.serviceMonitor -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "jitney.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "jitney.monitoringLabels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "jitney.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      # Autoscaling takes a rate over one minute.
      interval: 15s
      scheme: {{ include "jitney.scheme" . }}
      {{- if .Values.tlsSecret.name }}
      # Pods are scraped by address, which no certificate names, and no key is sent.
      tlsConfig: {insecureSkipVerify: true}
      {{- end }}
{{- end }}
