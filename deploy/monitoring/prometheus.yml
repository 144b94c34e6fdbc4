# Scrapes one machine that has `[metrics] listen = 127.0.0.1:9470`. See docs/monitoring.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: cubicle
    # For other machines, with the content of their metrics.token:
    # authorization:
    #   credentials_file: /etc/prometheus/cubicle.token
    static_configs:
      - {targets: ["127.0.0.1:9470"], labels: {daemon: api}}
      - {targets: ["127.0.0.1:9471"], labels: {daemon: proxy}}
      - {targets: ["127.0.0.1:9472"], labels: {daemon: scheduler}}
      - {targets: ["127.0.0.1:9473"], labels: {daemon: nodelet}}
      - {targets: ["127.0.0.1:9474"], labels: {daemon: vswitch}}
