apiVersion: v1
kind: Service
metadata:
  {{- include "jitney.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  sessionAffinity: {{ .Values.service.sessionAffinity }}
  selector: {{- include "jitney.selectorLabels" . | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http, appProtocol: {{ include "jitney.scheme" . }}}
    {{- if .Values.grpc.enabled }}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: {{ if .Values.tlsSecret.name }}https{{ else }}kubernetes.io/h2c{{ end }}}
    {{- end }}
