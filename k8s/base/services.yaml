# One address. Each connection goes to one replica, so this suits many small clients.
apiVersion: v1
kind: Service
metadata:
  name: probserve
  labels:
    app.kubernetes.io/name: probserve
spec:
  selector:
    app.kubernetes.io/name: probserve
  ports:
    - name: grpc
      port: 50051
      targetPort: grpc
      appProtocol: grpc
    - name: http
      port: 8000
      targetPort: http
      appProtocol: http
---
# An address for each ready replica. The shipped clients spread their calls over all of them.
apiVersion: v1
kind: Service
metadata:
  name: probserve-headless
  labels:
    app.kubernetes.io/name: probserve
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: probserve
  ports:
    - name: grpc
      port: 50051
      targetPort: grpc
      appProtocol: grpc
    - name: http
      port: 8000
      targetPort: http
      appProtocol: http
    - name: ops
      port: 9464
      targetPort: ops
      appProtocol: http
