# A Prometheus rule file. The chart narrows the job selector to its own release.
groups:
  - name: jitney
    rules:
      - alert: JitneyDown
        expr: max by (namespace, job) (up{job="jitney"}) == 0 or absent(up{job="jitney"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} can be scraped.

      - alert: JitneyRestarting
        expr: changes(process_start_time_seconds{job="jitney"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. Read the log of its last run."

      # The server restarts its own children, and neither its start time nor the pod's restart count shows that.
      - alert: JitneyCrashing
        expr: increase(jitney_process_deaths_total{job="jitney"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.role }} processes keep dying on {{ $labels.instance }}. Its log names the signal and the model."

      - alert: JitneyModelUnavailable
        expr: max by (namespace, job, model) (jitney_model_state{job="jitney", state="unavailable"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is unavailable on a replica. Its log has the cause."

      # A replica that cannot reload a model keeps serving the old one, and stays ready.
      - alert: JitneyLoadFailed
        expr: sum by (namespace, job, model) (increase(jitney_model_loads_total{job="jitney", outcome="failure"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} failed to load, so an older one may still be serving. The log has the cause."

      - alert: JitneyErrors
        expr: |
          sum by (namespace, job, model) (rate(jitney_requests_total{job="jitney", outcome="error"}[5m]))
            / sum by (namespace, job, model) (rate(jitney_requests_total{job="jitney"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} fails {{ $value | humanizePercentage }} of its requests. The log has the causes."

      - alert: JitneyOverloaded
        expr: |
          sum by (namespace, job, model) (rate(jitney_requests_total{job="jitney", outcome=~"overloaded|expired"}[5m]))
            / sum by (namespace, job, model) (rate(jitney_requests_total{job="jitney"}[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} turns away {{ $value | humanizePercentage }} of its requests. Add replicas."

      - alert: JitneyQueueSlow
        expr: |
          histogram_quantile(0.99,
            sum by (namespace, job, model, le) (rate(jitney_queue_duration_seconds_bucket{job="jitney"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of requests to {{ $labels.model }} wait more than a second to run. Add replicas.

      - alert: JitneyGpuMemoryFull
        expr: jitney_gpu_memory_used_bytes{job="jitney"} / jitney_gpu_memory_total_bytes{job="jitney"} > 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gpu_uuid }} has {{ $value | humanizePercentage }} of its memory in use."
