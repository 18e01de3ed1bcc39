apiVersion: apps/v1
kind: Deployment
metadata:
  name: probserve
  labels:
    app.kubernetes.io/name: probserve
spec:
  # No `replicas`: the autoscaler sets them, and each apply would set them back.
  selector:
    matchLabels:
      app.kubernetes.io/name: probserve
  # Cluster DNS keeps an answer for 30 s. Clients must learn of a new pod before an old one goes.
  minReadySeconds: 30
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: probserve
    spec:
      automountServiceAccountToken: false
      # The Service would set PROBSERVE_PORT=tcp://..., which the server reads as its --port.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: probserve
      containers:
        - name: probserve
          image: probserve:local
          args: [serve]
          envFrom:
            - configMapRef:
                name: probserve-settings
          ports:
            - name: grpc
              containerPort: 50051
            - name: http
              containerPort: 8000
            - name: ops
              containerPort: 9464
          # All three use the ops port, so TLS changes none of them. Only readiness waits for
          # models: a restart would not help one that is slow, absent or broken.
          startupProbe:
            httpGet: {path: /livez, port: ops}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: ops}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # For the demo. docs/deployment.md says how to size them for other models.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
