# The bus. Its ConfigMap and Secret are made from deploy/nats: see docs/deploy.md.
apiVersion: v1
kind: Service
metadata:
  name: nats
spec:
  clusterIP: None
  # No server is ready until it has found the others.
  publishNotReadyAddresses: true
  selector: { app: nats }
  ports:
    - { name: client, port: 4222 }
    - { name: cluster, port: 6222 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
spec:
  serviceName: nats
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: nats }
  template:
    metadata:
      labels: { app: nats }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app: nats }
      containers:
        - name: nats
          image: nats:2.15-alpine
          command: [nats-server, --config, nats.conf]
          workingDir: /etc/nats
          env:
            - name: NATS_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - { name: NATS_LISTEN, value: '0.0.0.0:4222' }
            - { name: NATS_CLUSTER_LISTEN, value: '0.0.0.0:6222' }
            - { name: NATS_MONITOR, value: '0.0.0.0:8222' }
            - { name: NATS_STORE, value: /data }
            - name: NATS_ROUTES
              value: '["nats://nats-0.nats:6222", "nats://nats-1.nats:6222", "nats://nats-2.nats:6222"]'
          ports:
            - { name: client, containerPort: 4222 }
            - { name: cluster, containerPort: 6222 }
            - { name: monitor, containerPort: 8222 }
          # A rolling update goes on only when this server's streams have caught up.
          startupProbe:
            httpGet: { path: /healthz, port: monitor }
            timeoutSeconds: 5
            failureThreshold: 90
          readinessProbe:
            httpGet: { path: '/healthz?js-server-only=true', port: monitor }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: '/healthz?js-enabled-only=true', port: monitor }
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec:
                command: [nats-server, --signal, ldm=1]
          resources:
            requests: { cpu: '1', memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/nats, readOnly: true }
            - { name: data, mountPath: /data }
      volumes:
        - name: config
          projected:
            sources:
              - configMap: { name: nats }
              - secret: { name: nats }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nats
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: nats }
---
# The monitoring port has no authentication. The kubelet's probes pass any policy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nats
spec:
  podSelector:
    matchLabels: { app: nats }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 4222 }]
    - ports: [{ port: 6222 }]
      from:
        - podSelector:
            matchLabels: { app: nats }
