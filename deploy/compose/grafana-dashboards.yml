apiVersion: 1
providers:
  - name: intentlog
    type: file
    options:
      path: /etc/grafana/dashboards
