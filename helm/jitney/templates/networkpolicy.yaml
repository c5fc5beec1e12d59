{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "jitney.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "jitney.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: http
        {{- if .Values.grpc.enabled }}
        - port: grpc
        {{- end }}
      from:
        # The test's pod. It also keeps this list from being empty, which would admit everyone.
        - podSelector:
            matchLabels: {{- include "jitney.testLabels" . | nindent 14 }}
        {{- range .Values.networkPolicy.from }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
