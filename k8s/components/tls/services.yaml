# A proxy or a mesh that reads appProtocol must not take the HTTP port for plain text.
apiVersion: v1
kind: Service
metadata:
  name: probserve
spec:
  ports:
    - {port: 8000, appProtocol: https}
---
apiVersion: v1
kind: Service
metadata:
  name: probserve-headless
spec:
  ports:
    - {port: 8000, appProtocol: https}
