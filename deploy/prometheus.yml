# A whole configuration for a Prometheus on the same machine. The alerts need the job to be called opsd.
global:
  scrape_interval: 30s
  evaluation_interval: 30s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: opsd
    static_configs:
      - targets: ["127.0.0.1:9464"]
