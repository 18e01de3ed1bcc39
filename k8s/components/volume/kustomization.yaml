# Models from a shared volume, in place of the demo. Pods are ready once it holds one.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - claim.yaml
patches:
  - path: deployment.yaml
