global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: nextpick
    # Compose gives the name one address for each replica.
    dns_sd_configs:
      - {names: [service], type: A, port: 8000, refresh_interval: 10s}
