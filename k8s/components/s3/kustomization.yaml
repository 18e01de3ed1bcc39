# Models from a bucket. The Secret probserve-s3, which you make, holds PROBSERVE_MODELS=s3://...
# and the AWS_* variables.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - network-policy.yaml
configMapGenerator:
  - name: probserve-settings
    behavior: merge
    literals:
      - PROBSERVE_POLL=15
patches:
  - path: deployment.yaml
