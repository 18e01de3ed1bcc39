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
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
            - {name: tokens, mountPath: /secrets/tokens, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: probserve-tls}
        - name: tokens
          secret: {secretName: probserve-tokens}
