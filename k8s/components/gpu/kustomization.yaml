# One NVIDIA GPU for each replica. Needs the device plugin, and the image's `gpu` target.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - name: probserve
    newTag: local-gpu
configMapGenerator:
  - name: probserve-settings
    behavior: merge
    literals:
      # Without this, a pod that cannot reach its GPU would quietly serve from the CPU.
      - PROBSERVE_DEVICE=gpu
patches:
  - path: deployment.yaml
