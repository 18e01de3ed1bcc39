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
      # The `gpu` image sets this too. Here it also stops a pod that was given another image.
      - PROBSERVE_DEVICE=gpu
patches:
  - path: deployment.yaml
