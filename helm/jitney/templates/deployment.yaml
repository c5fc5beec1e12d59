{{- $scheme := include "jitney.scheme" . | upper }}
{{- $secrets := or .Values.apiKeySecret.name .Values.adminKeySecret.name .Values.tlsSecret.name }}
{{- $selector := include "jitney.selectorLabels" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "jitney.metadata" . | nindent 2 }}
spec:
  {{- if eq .Values.autoscaling.mode "none" }}
  replicas: {{ int .Values.replicaCount }}
  {{- else if gt (int .Values.autoscaling.minReplicas) (int .Values.autoscaling.maxReplicas) }}
  {{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
  {{- end }}
  # Leaves time to find a node and pull the image.
  progressDeadlineSeconds: {{ add .Values.startupSeconds 600 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {{ toJson .Values.rollingUpdate }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (include "jitney.labels" . | fromYaml) (.Values.podLabels | default dict) | toJson }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      # A Service named jitney would set JITNEY_PORT=tcp://..., which the server reads as a setting.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ addf (get .Values.settings "drain-seconds") (get .Values.settings "shutdown-seconds") 5 | ceil | int }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- range $key := list "imagePullSecrets" "serviceAccountName" "runtimeClassName" "nodeSelector" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      tolerations: {{ include "jitney.tolerations" . }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ set (deepCopy .) "labelSelector" (.labelSelector | default (dict "matchLabels" $selector)) | toJson }}
        {{- end }}
      {{- end }}
      containers:
        - name: jitney
          {{- include "jitney.image" . | nindent 10 }}
          args:
            {{- include "jitney.serve" . | nindent 12 }}
            - "--"
            {{- range .Values.models | default (ternary list (list "/models") (empty .Values.modelVolume)) }}
            - {{ include "jitney.literal" . }}
            {{- end }}
          env:
            - {name: JITNEY_PORT, value: "8000"}
            {{- if .Values.grpc.enabled }}
            - {name: JITNEY_GRPC_PORT, value: "8001"}
            {{- end }}
            {{- if .Values.apiKeySecret.name }}
            - {name: JITNEY_API_KEY_FILE, value: /secrets/api-key}
            {{- end }}
            {{- if .Values.adminKeySecret.name }}
            - {name: JITNEY_ADMIN_KEY_FILE, value: /secrets/admin-key}
            {{- end }}
            {{- if .Values.tlsSecret.name }}
            - {name: JITNEY_TLS_CERT_FILE, value: /secrets/tls.crt}
            - {name: JITNEY_TLS_KEY_FILE, value: /secrets/tls.key}
            {{- end }}
            {{- include "jitney.threads" . | trim | nindent 12 }}
            {{- include "jitney.env" . | trim | nindent 12 }}
          {{- with .Values.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            {{- if .Values.grpc.enabled }}
            - {name: grpc, containerPort: 8001}
            {{- end }}
          # On readiness, so that a pod whose download failed is restarted and tries again.
          startupProbe:
            httpGet: {path: /v2/health/ready, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ div (add1 .Values.startupSeconds) 2 }}
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 3
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ include "jitney.resources" . }}
          volumeMounts:
            {{- include "jitney.cacheMounts" . | nindent 12 }}
            {{- if .Values.modelVolume }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
            {{- if $secrets }}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            {{- end }}
      volumes:
        {{- include "jitney.cacheVolume" . | nindent 8 }}
        {{- with .Values.modelVolume }}
        - {{ set (deepCopy .) "name" "models" | toJson }}
        {{- end }}
        {{- if $secrets }}
        - name: secrets
          projected:
            sources:
              {{- range $path, $secret := dict "api-key" .Values.apiKeySecret "admin-key" .Values.adminKeySecret }}
              {{- if $secret.name }}
              - secret:
                  name: {{ toJson $secret.name }}
                  items: [{key: {{ toJson $secret.key }}, path: {{ $path }}}]
              {{- end }}
              {{- end }}
              {{- with .Values.tlsSecret.name }}
              - secret:
                  name: {{ toJson . }}
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
              {{- end }}
        {{- end }}
