# For docker-compose.yml. `emsrisk up --prometheus` generates its own file, with the same rules.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: web
    static_configs:
      - targets: ["web:8000"]

  # The DNS name resolves to one address per replica.
  - job_name: worker
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9100
        refresh_interval: 15s
