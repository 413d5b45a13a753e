# A fleet on one machine: three servers of the bus, two hosts and a shared folder. See docs/deploy.md.
name: torpor

x-nats: &nats
  image: nats:2.15-alpine
  command: [nats-server, --config, nats.conf]
  working_dir: /etc/torpor-nats
  configs:
    - { source: nats.conf, target: /etc/torpor-nats/nats.conf }
    - { source: roles.conf, target: /etc/torpor-nats/roles.conf }
  secrets:
    - { source: passwords.conf, target: /etc/torpor-nats/passwords.conf }
    - { source: ca.pem, target: /etc/torpor-nats/ca.pem }
    - { source: server.pem, target: /etc/torpor-nats/server.pem }
    - { source: server.key, target: /etc/torpor-nats/server.key }
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, 'http://127.0.0.1:8222/healthz']
    interval: 5s
    start_period: 60s
  restart: unless-stopped

x-nats-environment: &nats-environment
  NATS_LISTEN: 0.0.0.0:4222
  NATS_CLUSTER_LISTEN: 0.0.0.0:6222
  NATS_MONITOR: 127.0.0.1:8222
  NATS_STORE: /data
  NATS_ROUTES: '["nats://nats-1:6222", "nats://nats-2:6222", "nats://nats-3:6222"]'

x-client: &client
  build: { context: ../.., dockerfile: deploy/docker/Dockerfile }
  environment:
    NATS_URL: tls://nats-1:4222,tls://nats-2:4222,tls://nats-3:4222
    NATS_CA: /run/secrets/ca.pem
  secrets: [ca.pem]
  depends_on: [nats-1, nats-2, nats-3]

x-host: &host
  <<: *client
  command: [host, --data-dir, /var/lib/torpor/host, --store, /var/lib/torpor-store, --listen, '0.0.0.0:9464']
  env_file: secrets/host.env
  # For /dev/kvm, the VMs' namespaces, and building the guest's image.
  privileged: true
  # The VMs end with the container, so the drain must have time.
  stop_grace_period: 10m
  restart: unless-stopped

services:
  nats-1:
    <<: *nats
    environment: { <<: *nats-environment, NATS_NAME: nats-1 }
    volumes: ['nats-1:/data']
  nats-2:
    <<: *nats
    environment: { <<: *nats-environment, NATS_NAME: nats-2 }
    volumes: ['nats-2:/data']
  nats-3:
    <<: *nats
    environment: { <<: *nats-environment, NATS_NAME: nats-3 }
    volumes: ['nats-3:/data']
  host-1:
    <<: *host
    volumes: ['host-1:/var/lib/torpor', 'store:/var/lib/torpor-store']
  host-2:
    <<: *host
    volumes: ['host-2:/var/lib/torpor', 'store:/var/lib/torpor-store']
  # Add TORPOR_GATEWAY_TOKEN to secrets/gateway.env, and then: docker compose --profile gateway up --detach
  gateway:
    <<: *client
    profiles: [gateway]
    command: [gateway, --listen, '0.0.0.0:8787']
    env_file: secrets/gateway.env
    ports: ['127.0.0.1:8787:8787']
    healthcheck:
      test: [CMD, curl, --fail, --silent, --max-time, '5', 'http://127.0.0.1:8787/healthz']
    restart: unless-stopped
  # docker compose run --rm torpor vm ls
  torpor:
    <<: *client
    profiles: [cli]
    env_file: secrets/operator.env
    healthcheck: { disable: true }
  # After an upgrade, with the hosts stopped: docker compose run --rm --build migrate
  migrate:
    <<: *client
    profiles: [cli]
    command: [migrate]
    env_file: secrets/migrator.env
    healthcheck: { disable: true }

configs:
  nats.conf: { file: ../nats/nats.conf }
  roles.conf: { file: ../nats/roles.conf }

secrets:
  passwords.conf: { file: secrets/passwords.conf }
  ca.pem: { file: secrets/ca.pem }
  server.pem: { file: secrets/server.pem }
  server.key: { file: secrets/server.key }

volumes:
  nats-1:
  nats-2:
  nats-3:
  host-1:
  host-2:
  store:
