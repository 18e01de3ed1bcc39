global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - alerts.yaml
scrape_configs:
  # The alerts and the dashboard look for this name.
  - job_name: probserve
    static_configs:
      - targets: ["probserve:9464"]
