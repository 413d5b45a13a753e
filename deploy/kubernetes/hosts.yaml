# The hosts. A host's identity and cache are in its data folder, so each keeps its volume.
apiVersion: v1
kind: Service
metadata:
  name: torpor-host
spec:
  clusterIP: None
  selector: { app: torpor-host }
  ports:
    - { name: metrics, port: 9464 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: torpor-host
spec:
  serviceName: torpor-host
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: torpor-host }
  template:
    metadata:
      labels: { app: torpor-host }
      annotations:
        prometheus.io/scrape: 'true'
        prometheus.io/port: '9464'
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The VMs end with the container, so the drain must have time.
      terminationGracePeriodSeconds: 600
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app: torpor-host }
      containers:
        - name: host
          # Build deploy/docker/Dockerfile, and name your registry here.
          image: registry.example.com/torpor:0.1.0
          args:
            - host
            - --data-dir=/var/lib/torpor/host
            - --store=$(STORE)
            - --listen=0.0.0.0:9464
            # Less than the container's limit, which must also hold the worker and the VMMs.
            - --memory-mib=12288
            - --cache-mib=51200
          env:
            - name: NATS_URL
              value: tls://nats-0.nats:4222,tls://nats-1.nats:4222,tls://nats-2.nats:4222
            - { name: NATS_CA, value: /etc/torpor/ca.pem }
          # NATS_USER, NATS_PASSWORD, STORE and the AWS_ variables.
          envFrom:
            - secretRef: { name: torpor-host }
            - secretRef: { name: torpor-store }
          ports:
            - { name: metrics, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 5
          # Slow to act, as a restart ends the VMs.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 10
            periodSeconds: 20
            failureThreshold: 6
          resources:
            requests: { cpu: '4', memory: 16Gi }
            limits: { memory: 16Gi }
          securityContext:
            # For /dev/kvm, the VMs' namespaces, and building the guest's image.
            privileged: true
          volumeMounts:
            - { name: data, mountPath: /var/lib/torpor }
            - { name: authority, mountPath: /etc/torpor, readOnly: true }
      volumes:
        - name: authority
          secret:
            secretName: nats
            items: [{ key: ca.pem, path: ca.pem }]
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: torpor-host
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: torpor-host }
