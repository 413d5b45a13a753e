# Brings the bus to the version of this image. On a bus that is current it changes nothing. See docs/deploy.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: torpor-migrate
spec:
  # It is refused, and tried again, for as long as a host of the earlier release runs.
  backoffLimit: 10
  # A Job cannot be changed, so it must be gone before the next release is applied.
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: migrate
          # The same as in hosts.yaml.
          image: registry.example.com/torpor:0.1.0
          args: [migrate]
          env:
            - name: NATS_URL
              value: tls://nats-0.nats:4222,tls://nats-1.nats:4222,tls://nats-2.nats:4222
            - { name: NATS_CA, value: /etc/torpor/ca.pem }
          # NATS_USER and NATS_PASSWORD.
          envFrom:
            - secretRef: { name: torpor-migrator }
          volumeMounts:
            - { name: authority, mountPath: /etc/torpor, readOnly: true }
      volumes:
        - name: authority
          secret:
            secretName: nats
            items: [{ key: ca.pem, path: ca.pem }]
