global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts*.yml

scrape_configs:
  - job_name: collector
    # Keep the agent's service name in `job`, and its process in `instance`.
    honor_labels: true
    static_configs:
      - targets: ["collector:8889"]
