# Calls come from this namespace, or from one labelled probserve-client=true. Nothing goes out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: probserve
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: probserve
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              probserve-client: "true"
      ports:
        - port: grpc
        - port: http
