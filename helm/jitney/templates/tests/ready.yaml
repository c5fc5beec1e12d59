apiVersion: v1
kind: Pod
metadata:
  name: {{ include "jitney.fullname" . | trunc 58 | printf "%s-test" | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "jitney.testLabels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  enableServiceLinks: false
  automountServiceAccountToken: false
  securityContext: {{ toJson .Values.podSecurityContext }}
  {{- range $key := list "imagePullSecrets" "serviceAccountName" "nodeSelector" }}
  {{- with get $.Values $key }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  tolerations: {{ include "jitney.tolerations" . }}
  containers:
    - name: test
      {{- include "jitney.image" . | nindent 6 }}
      command: [python, /opt/healthcheck.py, "{{ include "jitney.scheme" . }}://{{ include "jitney.fullname" . }}:8000"]
      resources:
        requests: {cpu: 100m, memory: 64Mi}
        limits: {cpu: 500m, memory: 64Mi}
