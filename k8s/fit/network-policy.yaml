# TensorFlow's workers trust whoever reaches their port, so only they may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: probserve-fit
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: probserve-fit
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: probserve-fit
  egress:
    - to:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: probserve-fit
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
