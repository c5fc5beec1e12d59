{{- define "jitney.fullname" -}}
{{- ternary .Release.Name (printf "%s-jitney" .Release.Name) (contains "jitney" .Release.Name) | replace "." "-" -}}
{{- end }}

{{- define "jitney.selectorLabels" -}}
app.kubernetes.io/name: jitney
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: server
{{- end }}

{{/* The test's pod must not be behind the Service that it tests. */}}
{{- define "jitney.testLabels" -}}
app.kubernetes.io/name: jitney
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: test
{{- end }}

{{- define "jitney.labels" -}}
{{ include "jitney.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | quote }}
{{- end }}

{{- define "jitney.monitoringLabels" -}}
{{- merge (include "jitney.labels" . | fromYaml) .Values.monitoring.labels | toYaml -}}
{{- end }}

{{- define "jitney.metadata" -}}
name: {{ include "jitney.fullname" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "jitney.labels" . | nindent 2 }}
{{- end }}

{{/* The labels that a ServiceMonitor gives this release's metrics. */}}
{{- define "jitney.metricSelector" -}}
namespace={{ .Release.Namespace | quote }}, job={{ include "jitney.fullname" . | quote }}
{{- end }}

{{- define "jitney.scheme" -}}
{{- if .Values.tlsSecret.name }}https{{ else }}http{{ end -}}
{{- end }}
