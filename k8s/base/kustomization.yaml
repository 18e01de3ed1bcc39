# Two or more replicas that serve the demo models. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: probserve
resources:
  - namespace.yaml
  - deployment.yaml
  - services.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
  - network-policy.yaml
configMapGenerator:
  # Any flag of `probserve serve`. A change here rolls the pods.
  - name: probserve-settings
    literals:
      - PROBSERVE_HTTP_PORT=8000
      # Every connection ages out during the delay, so that no client meets a refusal.
      - PROBSERVE_MAX_CONNECTION_AGE=10
      # Together, these two must leave a few seconds of terminationGracePeriodSeconds.
      - PROBSERVE_DRAIN_DELAY=15
      - PROBSERVE_DRAIN_TIMEOUT=20
