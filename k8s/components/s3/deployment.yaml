apiVersion: apps/v1
kind: Deployment
metadata:
  name: probserve
spec:
  template:
    spec:
      containers:
        - name: probserve
          envFrom:
            - configMapRef: {name: probserve-settings}
            - secretRef: {name: probserve-s3}
          env:
            # By name, so that a Secret without it stops the pod instead of serving the demo.
            - name: PROBSERVE_MODELS
              valueFrom:
                secretKeyRef: {name: probserve-s3, key: PROBSERVE_MODELS}
