# Gives each worker the name that TF_CONFIG uses.
apiVersion: v1
kind: Service
metadata:
  name: probserve-fit
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: probserve-fit
  ports:
    - name: workers
      port: 2222
