# The released defaults.
image: {repository: jitney, tag: '', pullPolicy: IfNotPresent}
imagePullSecrets: []
models: []
modelVolume: {}
cacheSize: 10Gi
settings: {host: 0.0.0.0, drain-seconds: 5, shutdown-seconds: 25}
env: {}
envFrom: []
apiKeySecret: {name: '', key: api-key}
adminKeySecret: {name: '', key: admin-key}
tlsSecret: {name: ''}
grpc: {enabled: false}
service:
  type: ClusterIP
  annotations: {}
  sessionAffinity: None
resources:
  requests: {cpu: 1, memory: 1Gi}
gpu: {count: 0, resource: nvidia.com/gpu}
startupSeconds: 600
replicaCount: 1
rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
podDisruptionBudget: {enabled: true, maxUnavailable: 1}
autoscaling: {mode: none, minReplicas: 1, maxReplicas: 4, targetWaitingRequests: 8, prometheusUrl: ''}
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
serviceAccountName: default
runtimeClassName: ''
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints:
- {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
ingress:
  enabled: false
  className: ''
  host: ''
  tlsSecretName: ''
  annotations: {}
networkPolicy:
  enabled: false
  from:
  - podSelector: {}
monitoring:
  serviceMonitor: false
  alerts: false
  labels: {}
  dashboard: false
servingRuntime: {enabled: false}
