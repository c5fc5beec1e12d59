{{/* The parts that the Deployment, the ServingRuntime and the test share. */}}

{{/* Kubernetes expands $(NAME) in arguments and variables, and reads $$ as $. */}}
{{- define "jitney.literal" -}}
{{- replace "$" "$$" . | toJson -}}
{{- end }}

{{- define "jitney.image" -}}
{{- $tag := .Values.image.tag | default (printf "%s%s" .Chart.AppVersion (ternary "-gpu" "" (gt (int .Values.gpu.count) 0))) -}}
image: {{ printf "%s:%s" .Values.image.repository $tag | toJson }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Flags, not variables: the server refuses a misspelt flag. */}}
{{- define "jitney.serve" -}}
- serve
{{- /* With "auto", a pod that was given no GPU would run on the CPU. */}}
{{- if and .Values.gpu.count (not .Values.settings.device) }}
- --device=cuda
{{- end }}
{{- range $name, $value := .Values.settings }}
{{- if kindIs "bool" $value }}
- --{{ ternary "" "no-" $value }}{{ $name }}
{{- else if kindIs "string" $value }}
- {{ include "jitney.literal" (printf "--%s=%s" $name $value) }}
{{- else if kindIs "slice" $value }}
{{- range $value }}
- {{ include "jitney.literal" (printf "--%s=%s" $name .) }}
{{- end }}
{{- else }}
- --{{ $name }}={{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "jitney.threads" -}}
{{- /* With no limit, the server would start a thread for each of the node's cores. */}}
{{- if and ((.Values.resources).requests).cpu (not ((.Values.resources).limits).cpu) }}
- name: JITNEY_THREADS
  valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: "1"}}
{{- end }}
{{- end }}

{{- define "jitney.env" -}}
{{- /* It is missing from an older release's reused values, and 0 is not nothing. */}}
{{- if not (kindIs "invalid" .Values.workers) }}
- {name: JITNEY_WORKERS, value: {{ toString .Values.workers | toJson }}}
{{- end }}
{{- if .Values.allowCode }}
- {name: JITNEY_ALLOW_CODE, value: "true"}
{{- end }}
{{- range $name, $value := .Values.env }}
- name: {{ toJson $name }}
  value: {{ include "jitney.literal" $value }}
{{- end }}
{{- end }}

{{- define "jitney.resources" -}}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- if .Values.gpu.count }}
{{- $_ := set $resources "limits" (set ($resources.limits | default dict) .Values.gpu.resource .Values.gpu.count) }}
{{- end }}
{{- toJson $resources }}
{{- end }}

{{- define "jitney.tolerations" -}}
{{- $gpu := list (dict "key" "nvidia.com/gpu" "operator" "Exists" "effect" "NoSchedule") }}
{{- concat (.Values.tolerations | default list) (ternary $gpu list (gt (int .Values.gpu.count) 0)) | default list | toJson }}
{{- end }}

{{- define "jitney.cacheMounts" -}}
- {name: cache, mountPath: /cache}
- {name: cache, mountPath: /tmp, subPath: tmp}
{{- end }}

{{- define "jitney.cacheVolume" -}}
- name: cache
  emptyDir: {sizeLimit: {{ toJson .Values.cacheSize }}}
{{- end }}
