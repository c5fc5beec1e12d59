# An unknown key is an error. docs/kubernetes.md has examples.

# No image is published: build the Dockerfile, and push it or load it onto the nodes.
image:
  repository: jitney
  # By default the chart's appVersion, with "-gpu" after it if gpu.count is set.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Each is a path in the container, hf://ORG/NAME or s3://BUCKET/PREFIX.
# With none, /models is served if there is a modelVolume, and otherwise the bundled examples.
models: []
# Any Kubernetes volume source, such as {persistentVolumeClaim: {claimName: models}}. It is read-only at /models.
modelVolume: {}
# Run models' handler.py and Triton's model.py. Whoever can write to the volume or bucket can then run code in the pod.
allowCode: false
# Room on the node's disk for downloads, copies of external weights and /tmp. A pod that uses more is evicted.
cacheSize: 10Gi

# Flags of `jitney serve`, without their leading dashes. The grace period follows from the last two.
settings:
  host: 0.0.0.0
  # Keys of model.yaml for every model, each as KEY=VALUE, such as [precision=fp16, batching.max_rows=8].
  set: []
  drain-seconds: 5
  shutdown-seconds: 25
# Other variables, by name, such as AWS_REGION.
env: {}
# As in a container, such as [{secretRef: {name: s3-keys}}].
envFrom: []

# Secrets that you have made. An empty name leaves the feature off.
apiKeySecret: {name: "", key: api-key}
adminKeySecret: {name: "", key: admin-key}
# Of type kubernetes.io/tls. Both ports then speak TLS.
tlsSecret: {name: ""}

# HTTP is on port 8000, and gRPC on 8001.
grpc:
  enabled: false
service:
  type: ClusterIP
  annotations: {}
  # ClientIP keeps each caller on one pod, which stateful sequences need.
  sessionAffinity: None

# The server runs as many threads as its CPU limit, or else as its CPU request.
resources:
  requests: {cpu: 1, memory: 1Gi}
# Processes that speak HTTP and gRPC for one engine; 0 is a single process. See docs/workers.md.
# auto is 0 under four CPUs with no GPU.
workers: auto
gpu:
  # For each pod. Setting it also selects --device cuda and tolerates the nvidia.com/gpu taint.
  count: 0
  resource: nvidia.com/gpu
# How long the models may take to download and load before the container is restarted.
startupSeconds: 600

# Not used while autoscaling.
replicaCount: 1
rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
podDisruptionBudget: {enabled: true, maxUnavailable: 1}
autoscaling:
  # none, hpa (needs prometheus-adapter) or keda (needs prometheusUrl).
  mode: none
  minReplicas: 1
  maxReplicas: 4
  # The mean number of requests waiting in one pod's queues.
  targetWaitingRequests: 8
  prometheusUrl: ""

# These go into the pod as they are.
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
# Never empty, because an upgrade or a rollback that leaves it out keeps the old account.
serviceAccountName: default
runtimeClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# One with no labelSelector gets this release's.
topologySpreadConstraints:
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}

# For the HTTP port. Its path is settings.root-path, or else /.
ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecretName: ""
  # These go over the chart's own, which give nginx the server's limits on a body and a run.
  annotations: {}
networkPolicy:
  enabled: false
  # Who may connect; by default, this namespace. Remember Prometheus and the ingress controller.
  from:
    - podSelector: {}

monitoring:
  # A ServiceMonitor and a PrometheusRule, for the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # The labels by which your Prometheus selects those two.
  labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false

# Lets KServe's InferenceServices in this namespace run on jitney.
servingRuntime:
  enabled: false
