{{- if eq .Values.autoscaling.mode "keda" -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "jitney.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ include "jitney.fullname" . | quote }}}
  minReplicaCount: {{ int .Values.autoscaling.minReplicas }}
  maxReplicaCount: {{ int .Values.autoscaling.maxReplicas }}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ required "autoscaling.mode keda needs autoscaling.prometheusUrl" .Values.autoscaling.prometheusUrl | toJson }}
        # Seconds waited per second is the mean number waiting. The queue's gauge shows only the instant of a scrape.
        query: {{ printf "sum(rate(jitney_queue_duration_seconds_sum{%s}[1m]))" (include "jitney.metricSelector" .) | toJson }}
        threshold: {{ toJson .Values.autoscaling.targetWaitingRequests | quote }}
        # Missing metrics are an error, not an empty queue.
        ignoreNullValues: "false"
{{- end }}
