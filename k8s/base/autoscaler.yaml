apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: probserve
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: probserve
  minReplicas: 2
  maxReplicas: 10
  metrics:
    # Of the request, one core: that is all that the event loop can use.
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 70
  behavior:
    scaleUp:
      # Loading a version keeps a core busy, and is no reason to add replicas.
      stabilizationWindowSeconds: 60
