global:
  scrape_interval: 10s
  scrape_timeout: 8s # A scrape probes the stores, and waits for one that hangs.

rule_files: [alerts.yml]

scrape_configs:
  - job_name: intentlog # The rules select by this name.
    static_configs:
      - targets: ["api:8420", "worker-1:8420", "worker-2:8420", "background:8420", "sealer:8420"]
