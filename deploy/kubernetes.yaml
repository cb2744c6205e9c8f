# Workers whose count Kubernetes keeps, and a launcher that prunes dead ones from HAProxy.
# HAProxy must be able to reach pods' addresses. Set the image and WISK_DATA, then:
#
#   kubectl create secret generic wisk --from-env-file=secrets.env
#   kubectl apply -f deploy/kubernetes.yaml
#
# secrets.env sets WISK_DATABASE_URL, WISK_PROXY and the AWS_* variables for the data root.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wisk-worker
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  # Time for a new worker to be in HAProxy before an old one leaves.
  minReadySeconds: 10
  selector:
    matchLabels: &worker {app.kubernetes.io/name: wisk, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: *worker
    spec:
      # WISK_GRACE_SECS, and time to hand back what has not finished.
      terminationGracePeriodSeconds: 75
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: wisk:0.2.0
          args: [worker]
          ports:
            - {name: http, containerPort: 8080}
            - {name: internal, containerPort: 8081}
          envFrom:
            - secretRef: {name: wisk}
          env:
            - {name: WISK_DATA, value: "s3://wisk-data"}
            - {name: WISK_LISTEN, value: "0.0.0.0:8080"}
            - {name: WISK_INTERNAL_LISTEN, value: "0.0.0.0:8081"}
            - name: WISK_ADVERTISE_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: WISK_SLOTS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
            # For sandboxes. The rest of the limit is for blocks and the worker itself.
            - {name: WISK_TOTAL_MEMORY, value: "6144"}
            - {name: WISK_CACHE_DIR, value: /var/lib/wisk/cache}
            - {name: WISK_GRACE_SECS, value: "60"}
            - {name: WISK_LOG_FORMAT, value: json}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
          # /healthz stays 200 while Postgres is away, so an outage restarts nothing.
          startupProbe:
            httpGet: &health {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: *health
            periodSeconds: 2
          livenessProbe:
            httpGet: *health
            timeoutSeconds: 5
            failureThreshold: 9
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /var/lib/wisk}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wisk-launcher
spec:
  selector:
    matchLabels: &launcher {app.kubernetes.io/name: wisk, app.kubernetes.io/component: launcher}
  template:
    metadata:
      labels: *launcher
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: launcher
          image: wisk:0.2.0
          args: [launcher, --manager, external, --log-format, json]
          envFrom:
            - secretRef: {name: wisk}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wisk-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: wisk, app.kubernetes.io/component: worker}
---
# Only workers reach a worker's internal port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: wisk-worker
spec:
  podSelector: &workers
    matchLabels: {app.kubernetes.io/name: wisk, app.kubernetes.io/component: worker}
  ingress:
    - ports: [{port: http}]
    - ports: [{port: internal}]
      from: [{podSelector: *workers}]
