apiVersion: 1
providers:
  - name: probserve
    type: file
    options:
      path: /etc/grafana/dashboards
