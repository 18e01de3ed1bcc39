apiVersion: apps/v1
kind: Deployment
metadata:
  name: probserve
spec:
  template:
    spec:
      containers:
        - name: probserve
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: probserve-models}
