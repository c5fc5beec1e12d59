# Every value, set. Users keep files like this one, so lines may be added here but never changed or removed.
image: {repository: registry.example/ml/jitney, tag: "1.10", pullPolicy: Always}
imagePullSecrets: [{name: registry}]
models: [/models, s3://models/production]
modelVolume: {persistentVolumeClaim: {claimName: models}}
allowCode: true
cacheSize: 20Gi
settings: {host: "::", drain-seconds: 7.5, shutdown-seconds: 60, max-body-bytes: 134217728, access-log: true}
env: {AWS_REGION: eu-west-1}
envFrom: [{secretRef: {name: s3-keys}}]
apiKeySecret: {name: keys, key: callers}
adminKeySecret: {name: keys, key: operators}
tlsSecret: {name: certificate}
grpc: {enabled: true}
service: {type: LoadBalancer, annotations: {example.com/internal: "true"}, sessionAffinity: ClientIP}
resources:
  requests: {cpu: 1500m, memory: 4Gi}
  limits: {memory: 8Gi}
workers: auto
gpu: {count: 2, resource: nvidia.com/mig-1g.10gb}
startupSeconds: 1201
replicaCount: 3
rollingUpdate: {maxSurge: 0, maxUnavailable: 25%}
podDisruptionBudget: {enabled: true, maxUnavailable: 34%}
autoscaling:
  mode: keda
  minReplicas: 2
  maxReplicas: 10
  targetWaitingRequests: 2.5
  prometheusUrl: http://prometheus.monitoring:9090
podAnnotations: {example.com/note: "a: b # {{ c }}"}
podLabels: {team: "007"}
podSecurityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
serviceAccountName: models
runtimeClassName: nvidia
nodeSelector: {nvidia.com/gpu.present: "true"}
tolerations: [{key: dedicated, operator: Equal, value: ml, effect: NoSchedule}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: In, values: [inference]}]}]
topologySpreadConstraints:
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}
ingress:
  enabled: true
  className: nginx
  host: "*.models.example"
  tlsSecretName: public-certificate
  annotations: {nginx.ingress.kubernetes.io/proxy-body-size: 128m}
networkPolicy:
  enabled: true
  from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
monitoring: {serviceMonitor: true, alerts: true, labels: {release: prometheus}, dashboard: true}
servingRuntime: {enabled: true}
