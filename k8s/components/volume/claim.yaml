apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: probserve-models
spec:
  # Replicas on several nodes read it while a trainer writes to it.
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
