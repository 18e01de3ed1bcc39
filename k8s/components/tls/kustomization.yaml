# TLS and bearer tokens, from the Secrets probserve-tls and probserve-tokens, which you make.
# They apply to gRPC and HTTP alike, and the server follows changes to them without a restart.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: probserve-settings
    behavior: merge
    literals:
      - PROBSERVE_TLS_CERT=/secrets/tls/tls.crt
      - PROBSERVE_TLS_KEY=/secrets/tls/tls.key
      - PROBSERVE_TOKENS=/secrets/tokens/tokens
patches:
  - path: deployment.yaml
  - path: services.yaml
