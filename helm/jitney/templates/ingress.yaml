{{- if .Values.ingress.enabled }}
{{- $host := required "ingress.enabled needs ingress.host" .Values.ingress.host }}
{{- $root := get .Values.settings "root-path" | trimSuffix "/" }}
{{- $bodyBytes := get .Values.settings "max-body-bytes" | default 67108864 }}
{{- $runSeconds := get .Values.settings "max-run-seconds" | default 300 }}
{{- /* nginx would stop a body at 1 MB and a run at 60 s. Other controllers ignore these. */}}
{{- $annotations := dict
  "nginx.ingress.kubernetes.io/proxy-body-size" (int64 $bodyBytes | toString)
  "nginx.ingress.kubernetes.io/proxy-read-timeout" (addf $runSeconds 30 | ceil | int64 | toString)
  "nginx.org/client-max-body-size" (int64 $bodyBytes | toString)
  "nginx.org/proxy-read-timeout" (addf $runSeconds 30 | ceil | int64 | printf "%ds")
}}
{{- if .Values.tlsSecret.name }}
{{- $_ := set $annotations "nginx.ingress.kubernetes.io/backend-protocol" "HTTPS" }}
{{- end -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "jitney.metadata" . | nindent 2 }}
  annotations: {{ mergeOverwrite $annotations (.Values.ingress.annotations | default dict) | toJson }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ toJson . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecretName }}
  tls:
    - hosts: [{{ toJson $host }}]
      secretName: {{ toJson . }}
  {{- end }}
  rules:
    - host: {{ toJson $host }}
      http:
        paths:
          - path: {{ $root | default "/" | toJson }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "jitney.fullname" . | quote }}
                port: {name: http}
{{- end }}
