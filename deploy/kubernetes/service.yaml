# Two replicas of the service, which share their jobs and meta-models through PostgreSQL.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: smartcal
spec:
  replicas: 2
  selector:
    matchLabels: &labels {app.kubernetes.io/name: smartcal}
  template:
    metadata:
      labels: *labels
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise set SMARTCAL_PORT and others, from the Service's name.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: service
          image: smartcal:0.3.0
          args: [smartcal, serve, --host, 0.0.0.0]
          env:
            - name: SMARTCAL_KB
              valueFrom: {secretKeyRef: {name: smartcal, key: kb-url}}
            # The service does not listen beyond loopback without a token.
            - name: SMARTCAL_TOKEN
              valueFrom: {secretKeyRef: {name: smartcal, key: service-token}}
          ports:
            - {name: http, containerPort: 8000}
          # /healthz answers 200 without the database, so an outage restarts no pod.
          startupProbe:
            httpGet: &health {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe: {httpGet: *health, timeoutSeconds: 5}
          readinessProbe: {httpGet: *health, timeoutSeconds: 5}
          # Enough for the largest requests and one job.
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: smartcal
spec:
  selector: {app.kubernetes.io/name: smartcal}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# Migrates the schema. As an init container this would keep replicas from starting while the database is away.
# A replica that finds an older schema exits, and starts once this Job has run.
apiVersion: batch/v1
kind: Job
metadata:
  name: smartcal-schema
spec:
  # A finished Job cannot be changed, so it goes before the next `kubectl apply`.
  ttlSecondsAfterFinished: 300
  backoffLimit: 10
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: schema
          image: smartcal:0.3.0
          args: [smartcal, kb, upgrade]
          env:
            - name: SMARTCAL_KB
              valueFrom: {secretKeyRef: {name: smartcal, key: kb-url}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
