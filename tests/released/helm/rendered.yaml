# What every-value.yaml must put in each kind of object. Maps and lists may hold more.
Deployment:
  metadata: {name: jitney}
  spec:
    # Kubernetes refuses an upgrade that changes the selector.
    selector:
      matchLabels:
        {app.kubernetes.io/name: jitney, app.kubernetes.io/instance: jitney, app.kubernetes.io/component: server}
    strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 25%}}
    template:
      metadata: {labels: {team: "007"}, annotations: {example.com/note: "a: b # {{ c }}"}}
      spec:
        securityContext: {fsGroup: 10001}
        imagePullSecrets: [{name: registry}]
        serviceAccountName: models
        runtimeClassName: nvidia
        nodeSelector: {nvidia.com/gpu.present: "true"}
        affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {}}}
        tolerations: [{key: dedicated}, {key: nvidia.com/gpu}]
        topologySpreadConstraints: [{topologyKey: topology.kubernetes.io/zone, labelSelector: {}}]
        containers:
          - image: registry.example/ml/jitney:1.10
            imagePullPolicy: Always
            args: [serve, --device=cuda, --access-log, --drain-seconds=7.5, "--host=::", --max-body-bytes=134217728,
              --shutdown-seconds=60, /models, "s3://models/production"]
            env:
              - {name: AWS_REGION, value: eu-west-1}
              - {name: JITNEY_API_KEY_FILE}
              - {name: JITNEY_ADMIN_KEY_FILE}
              - {name: JITNEY_TLS_CERT_FILE}
              - {name: JITNEY_TLS_KEY_FILE}
            envFrom: [{secretRef: {name: s3-keys}}]
            ports: [{name: http, containerPort: 8000}, {name: grpc, containerPort: 8001}]
            resources: {requests: {cpu: 1500m, memory: 4Gi}, limits: {memory: 8Gi, nvidia.com/mig-1g.10gb: 2}}
            volumeMounts: [{mountPath: /models, readOnly: true}]
        volumes:
          - emptyDir: {sizeLimit: 20Gi}
          - persistentVolumeClaim: {claimName: models}
          - projected:
              sources:
                - secret: {name: keys, items: [{key: callers}]}
                - secret: {name: keys, items: [{key: operators}]}
                - secret: {name: certificate}
Service:
  metadata: {name: jitney, annotations: {example.com/internal: "true"}}
  spec: {type: LoadBalancer, sessionAffinity: ClientIP, ports: [{name: http, port: 8000}, {name: grpc, port: 8001}]}
PodDisruptionBudget:
  spec: {maxUnavailable: 34%}
ScaledObject:
  spec:
    minReplicaCount: 2
    maxReplicaCount: 10
    triggers: [{metadata: {serverAddress: "http://prometheus.monitoring:9090", threshold: "2.5"}}]
Ingress:
  metadata: {annotations: {nginx.ingress.kubernetes.io/proxy-body-size: 128m}}
  spec: {ingressClassName: nginx, tls: [{secretName: public-certificate}], rules: [{host: "*.models.example"}]}
NetworkPolicy:
  spec: {ingress: [{from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]}]}
ServiceMonitor:
  metadata: {labels: {release: prometheus}}
PrometheusRule:
  metadata: {labels: {release: prometheus}}
ConfigMap:
  metadata: {name: jitney-dashboard}
ServingRuntime:
  spec: {supportedModelFormats: [{name: onnx}], protocolVersions: [v2]}
