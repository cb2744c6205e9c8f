# A cluster on one Docker host. In this folder, put a certificate and its key in wisk.pem, readable
# by HAProxy's user (99), and POSTGRES_PASSWORD=… (letters and digits) in .env. Then:
#
#   docker compose run --rm launcher tenant create NAME    # workers want a token to exist
#   docker compose up --detach
name: wisk

x-wisk: &wisk
  image: wisk:0.2.0
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  environment:
    WISK_DATABASE_URL: postgres://wisk:${POSTGRES_PASSWORD:?set it in .env}@postgres/wisk
    WISK_PROXY: unix:///var/lib/haproxy/admin.sock
  # HAProxy's group, which may use its socket.
  group_add: ["99"]
  volumes: ["haproxy:/var/lib/haproxy", "data:/data"]
  depends_on:
    postgres: {condition: service_healthy}
    haproxy: {condition: service_started}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: wisk
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, wisk]
      interval: 2s
      retries: 30

  haproxy:
    image: haproxy:3.2
    restart: unless-stopped
    ports: ["443:443"]
    sysctls: {net.ipv4.ip_unprivileged_port_start: 0}
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
      - ./wisk.pem:/etc/haproxy/wisk.pem:ro
      - haproxy:/var/lib/haproxy

  worker:
    <<: *wisk
    command: [worker]
    stop_grace_period: 40s
    deploy: {replicas: 2}

  launcher:
    <<: *wisk
    command: [launcher, --manager, external]

volumes:
  data:
  haproxy:
  postgres:
