apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: probserve-monitoring
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: probserve
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: ops
