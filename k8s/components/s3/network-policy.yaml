# DNS and HTTPS. Add your store's port if it has another.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: probserve-s3
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: probserve
  policyTypes: [Egress]
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        - {port: 443, protocol: TCP}
