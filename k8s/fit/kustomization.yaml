# `probserve fit mixture` on two workers. It reads the claim probserve-data, which you make, and
# publishes to the claim that components/volume serves.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: probserve
resources:
  - job.yaml
  - service.yaml
  - network-policy.yaml
configMapGenerator:
  - name: probserve-fit
    literals:
      - DATA=/data/rows.csv
      - NAME=fitted
      - COMPONENTS=3
      - SEED=0
