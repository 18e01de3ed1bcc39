apiVersion: batch/v1
kind: Job
metadata:
  name: probserve-fit
spec:
  completionMode: Indexed
  # Both are the number of workers in TF_CONFIG.
  completions: 2
  parallelism: 2
  # The workers move in step, so one that started again could not rejoin the others.
  backoffLimit: 0
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels:
        app.kubernetes.io/name: probserve-fit
    spec:
      restartPolicy: Never
      subdomain: probserve-fit
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: probserve
          image: probserve:local
          args:
            - fit
            - mixture
            - $(DATA)
            - --to=/models/$(NAME)
            - --components=$(COMPONENTS)
            - --seed=$(SEED)
          envFrom:
            - configMapRef:
                name: probserve-fit
          env:
            - name: INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: TF_CONFIG
              value: >-
                {"cluster": {"worker": [
                "probserve-fit-0.probserve-fit:2222",
                "probserve-fit-1.probserve-fit:2222"]},
                "task": {"type": "worker", "index": $(INDEX)}}
          ports:
            - name: workers
              containerPort: 2222
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: models, mountPath: /models}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: probserve-data, readOnly: true}
        - name: models
          persistentVolumeClaim: {claimName: probserve-models}
        - name: tmp
          emptyDir: {}
