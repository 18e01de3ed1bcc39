apiVersion: v1
kind: Namespace
metadata:
  name: probserve
  labels:
    pod-security.kubernetes.io/enforce: restricted
    # `enforce` looks only at pods. This reports a bad Deployment or Job when it is applied.
    pod-security.kubernetes.io/warn: restricted
