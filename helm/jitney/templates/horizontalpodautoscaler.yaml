{{- if eq .Values.autoscaling.mode "hpa" -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "jitney.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "jitney.fullname" . | quote }}}
  minReplicas: {{ int .Values.autoscaling.minReplicas }}
  maxReplicas: {{ int .Values.autoscaling.maxReplicas }}
  metrics:
    # docs/kubernetes.md has the rule by which prometheus-adapter makes this metric.
    - type: Pods
      pods:
        metric: {name: jitney_waiting_requests}
        target: {type: AverageValue, averageValue: {{ toJson .Values.autoscaling.targetWaitingRequests | quote }}}
{{- end }}
