# For the Prometheus Operator and Grafana's dashboard sidecar, in a namespace called `monitoring`.
# `python -m deploy.monitoring` writes rules.yaml and dashboard.json.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - service-monitor.yaml
  - rules.yaml
  - network-policy.yaml
configMapGenerator:
  - name: probserve-dashboard
    files:
      - probserve.json=dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
