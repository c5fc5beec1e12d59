global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  # The alert rules select this job by its name.
  - job_name: jitney
    static_configs:
      - targets: ["jitney:8000"]
