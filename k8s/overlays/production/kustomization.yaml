apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: probserve
resources:
  - ../../base
components:
  - ../../components/s3
  - ../../components/tls
  - ../../components/monitoring
