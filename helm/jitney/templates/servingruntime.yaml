{{- define "jitney.kserveContainer" -}}
name: kserve-container
{{ include "jitney.image" . }}
args:
  {{- include "jitney.serve" . | nindent 2 }}
  - /mnt/models
env:
  # Service links cannot be turned off here, and a Service named jitney or jitney-grpc would set these.
  - {name: JITNEY_PORT, value: "8080"}
  - {name: JITNEY_GRPC_PORT, value: ""}
  {{- if .Values.apiKeySecret.name }}
  - name: JITNEY_API_KEY
    valueFrom: {secretKeyRef: {{ toJson .Values.apiKeySecret }}}
  {{- end }}
  {{- /* KServe sets a CPU limit, which the threads follow. Knative would refuse a resourceFieldRef. */}}
  {{- include "jitney.env" . | trim | nindent 2 }}
{{- with .Values.envFrom }}
envFrom: {{ toJson . }}
{{- end }}
ports:
  - {containerPort: 8080, protocol: TCP}
readinessProbe:
  httpGet: {path: /v2/health/ready, port: 8080}
  # Knative refuses a timeout without a period.
  periodSeconds: 5
  timeoutSeconds: 3
  failureThreshold: 3
livenessProbe:
  httpGet: {path: /v2/health/live, port: 8080}
  timeoutSeconds: 5
  failureThreshold: 6
resources: {{ include "jitney.resources" . }}
volumeMounts: {{- include "jitney.cacheMounts" . | nindent 2 }}
{{- end }}

{{- if .Values.servingRuntime.enabled -}}
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata: {{- include "jitney.metadata" . | nindent 2 }}
spec:
  # An InferenceService must name this runtime, so that installing it takes over no one's models.
  supportedModelFormats:
    - {name: onnx, version: "1", autoSelect: false}
  protocolVersions: [v2]
  {{- range $key := list "imagePullSecrets" "nodeSelector" "affinity" }}
  {{- with get $.Values $key }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- with include "jitney.tolerations" . | fromJsonArray }}
  tolerations: {{ toJson . }}
  {{- end }}
  containers:
    {{- /* KServe reads the container as a Go template, so double braces in a value must be quoted for it. */}}
    - {{- include "jitney.kserveContainer" . | replace "{{" "{{`{{`}}" | nindent 6 }}
  volumes: {{- include "jitney.cacheVolume" . | nindent 4 }}
{{- end }}
