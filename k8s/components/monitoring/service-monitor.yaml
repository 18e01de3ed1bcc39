apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: probserve
spec:
  # The alerts and the dashboard look for job="probserve".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: probserve
  endpoints:
    # Only the headless Service has this port, so each pod is scraped once.
    - port: ops
      interval: 15s
