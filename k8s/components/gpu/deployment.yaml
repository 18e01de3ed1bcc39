apiVersion: apps/v1
kind: Deployment
metadata:
  name: probserve
spec:
  strategy:
    # An extra pod would wait for ever where no GPU is spare.
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    spec:
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      containers:
        - name: probserve
          resources:
            requests: {memory: 4Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
