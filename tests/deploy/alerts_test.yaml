# For `promtool test rules`. Each alert has a series that sets it off and one that must not.
rule_files: [../../helm/jitney/files/alerts.yaml]

tests:
  - name: one replica of two is down, and then both
    interval: 1m
    input_series:
      - {series: 'up{job="jitney", instance="a"}', values: 0x20}
      - {series: 'up{job="jitney", instance="b"}', values: 1x9 0x10}
    alert_rule_test:
      - {alertname: JitneyDown, eval_time: 11m, exp_alerts: []}
      - alertname: JitneyDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: jitney, severity: critical}
            exp_annotations: {summary: No replica of jitney can be scraped.}

  - name: there is no replica at all
    interval: 1m
    input_series:
      - {series: 'up{job="other", instance="a"}', values: 1x5}
    alert_rule_test:
      - alertname: JitneyDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: jitney, severity: critical}
            exp_annotations: {summary: No replica of jitney can be scraped.}

  - name: three restarts, and one
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="jitney", instance="a"}', values: 1x4 2x4 3x4 4x4}
      - {series: 'process_start_time_seconds{job="jitney", instance="b"}', values: 1x9 2x9}
    alert_rule_test:
      - alertname: JitneyRestarting
        eval_time: 18m
        exp_alerts:
          - exp_labels: {job: jitney, instance: a, severity: warning}
            exp_annotations: {summary: a keeps restarting. Read the log of its last run.}

  - name: an engine dies again and again, and a front once
    interval: 1m
    input_series:
      - {series: 'jitney_process_deaths_total{job="jitney", instance="a", role="engine"}', values: 0x4 1x4 2x4 3x4}
      - {series: 'jitney_process_deaths_total{job="jitney", instance="a", role="front"}', values: 0x9 1x9}
    alert_rule_test:
      - alertname: JitneyCrashing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {job: jitney, instance: a, role: engine, severity: warning}
            exp_annotations: {summary: engine processes keep dying on a. Its log names the signal and the model.}

  - name: a model fails on one replica, and another only loads slowly
    interval: 1m
    input_series:
      - {series: 'jitney_model_state{job="jitney", instance="a", model="bad", state="unavailable"}', values: 1x10}
      - {series: 'jitney_model_state{job="jitney", instance="b", model="bad", state="unavailable"}', values: 0x10}
      - {series: 'jitney_model_state{job="jitney", instance="a", model="slow", state="unavailable"}', values: 0x10}
      - {series: 'jitney_model_state{job="jitney", instance="a", model="slow", state="loading"}', values: 1x10}
    alert_rule_test:
      - {alertname: JitneyModelUnavailable, eval_time: 4m, exp_alerts: []}
      - alertname: JitneyModelUnavailable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: jitney, model: bad, severity: warning}
            exp_annotations: {summary: bad is unavailable on a replica. Its log has the cause.}

  - name: one model's reload fails, and another's succeeds
    interval: 1m
    input_series:
      - {series: 'jitney_model_loads_total{job="jitney", model="bad", outcome="failure"}', values: 0x4 1x25}
      - {series: 'jitney_model_loads_total{job="jitney", model="good", outcome="failure"}', values: 0x30}
      - {series: 'jitney_model_loads_total{job="jitney", model="good", outcome="success"}', values: 1x4 2x25}
    alert_rule_test:
      - alertname: JitneyLoadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: jitney, model: bad, severity: warning}
            exp_annotations:
              summary: bad failed to load, so an older one may still be serving. The log has the cause.
      - {alertname: JitneyLoadFailed, eval_time: 25m, exp_alerts: []}

  - name: the server's failures count, and callers' mistakes do not
    interval: 1m
    input_series:
      - {series: 'jitney_requests_total{job="jitney", model="bad", outcome="success"}', values: 0+950x10}
      - {series: 'jitney_requests_total{job="jitney", model="bad", outcome="error"}', values: 0+50x10}
      - {series: 'jitney_requests_total{job="jitney", model="full", outcome="success"}', values: 0+800x10}
      - {series: 'jitney_requests_total{job="jitney", model="full", outcome="overloaded"}', values: 0+100x10}
      - {series: 'jitney_requests_total{job="jitney", model="full", outcome="expired"}', values: 0+100x10}
      - {series: 'jitney_requests_total{job="jitney", model="good", outcome="invalid"}', values: 0+990x10}
      - {series: 'jitney_requests_total{job="jitney", model="good", outcome="error"}', values: 0+5x10}
      - {series: 'jitney_requests_total{job="jitney", model="good", outcome="overloaded"}', values: 0+5x10}
      - {series: 'jitney_requests_total{job="jitney", model="idle", outcome="error"}', values: 7x10}
    alert_rule_test:
      - alertname: JitneyErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: jitney, model: bad, severity: critical}
            exp_annotations: {summary: bad fails 5% of its requests. The log has the causes.}
      - alertname: JitneyOverloaded
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: jitney, model: full, severity: warning}
            exp_annotations: {summary: full turns away 20% of its requests. Add replicas.}

  - name: 5% of one model's requests wait over a second, and 0.5% of another's
    interval: 1m
    input_series:
      - {series: 'jitney_queue_duration_seconds_bucket{job="jitney", model="slow", le="1.0"}', values: 0+950x15}
      - {series: 'jitney_queue_duration_seconds_bucket{job="jitney", model="slow", le="2.5"}', values: 0+1000x15}
      - {series: 'jitney_queue_duration_seconds_bucket{job="jitney", model="slow", le="+Inf"}', values: 0+1000x15}
      - {series: 'jitney_queue_duration_seconds_bucket{job="jitney", model="good", le="1.0"}', values: 0+995x15}
      - {series: 'jitney_queue_duration_seconds_bucket{job="jitney", model="good", le="2.5"}', values: 0+1000x15}
      - {series: 'jitney_queue_duration_seconds_bucket{job="jitney", model="good", le="+Inf"}', values: 0+1000x15}
    alert_rule_test:
      - alertname: JitneyQueueSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: jitney, model: slow, severity: warning}
            exp_annotations: {summary: Over 1% of requests to slow wait more than a second to run. Add replicas.}

  - name: one GPU is 97% full, and another 90%
    interval: 1m
    input_series:
      - {series: 'jitney_gpu_memory_used_bytes{job="jitney", gpu_uuid="GPU-a"}', values: 97x20}
      - {series: 'jitney_gpu_memory_total_bytes{job="jitney", gpu_uuid="GPU-a"}', values: 100x20}
      - {series: 'jitney_gpu_memory_used_bytes{job="jitney", gpu_uuid="GPU-b"}', values: 90x20}
      - {series: 'jitney_gpu_memory_total_bytes{job="jitney", gpu_uuid="GPU-b"}', values: 100x20}
    alert_rule_test:
      - alertname: JitneyGpuMemoryFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: jitney, gpu_uuid: GPU-a, severity: warning}
            exp_annotations: {summary: GPU-a has 97% of its memory in use.}
