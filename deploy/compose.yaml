# The platform on one machine. Copy env.example to .env first. See docs/operations.md.
name: dataset-platform

x-platform: &platform
  image: dataset-platform
  pull_policy: never
  user: ${DSP_RUN_AS:?Set it in deploy/.env}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-dagster: &dagster
  <<: *platform
  environment:
    DAGSTER_POSTGRES_URL: postgresql+psycopg2://dagster:${POSTGRES_PASSWORD:?Set it in deploy/.env}@postgres:5432/dagster
    DSP_REDIS_URL: redis://:${REDIS_PASSWORD:?Set it in deploy/.env}@redis:6379/0
    DSP_CODE_HOST: code
    DSP_CODE_PORT: "4000"
    DSP_PUBLIC_URL: ${DSP_PUBLIC_URL:?Set it in deploy/.env}
  networks: [control]
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

# Every part that touches files sees the same folder, with its dropzones and, unless it is in a bucket, its lake.
x-project: &project
  type: bind
  source: ${DSP_PROJECT_FOLDER:?Set it in deploy/.env}
  target: /project
  bind: {create_host_path: false}

x-health-check-timing: &health-check-timing
  interval: 30s
  timeout: 20s
  retries: 3
  start_period: 120s

services:
  proxy:
    image: caddy:2.11.2-alpine
    restart: unless-stopped
    ports: ["80:80", "443:443"]
    environment:
      DSP_UI_URL: ${DSP_UI_URL:?Set it in deploy/.env}
      DSP_PUBLIC_URL: ${DSP_PUBLIC_URL:?Set it in deploy/.env}
      DSP_TLS: ${DSP_TLS:?Set it in deploy/.env}
      DSP_OPERATORS: ${DSP_OPERATORS:?Set it in deploy/.env}
      DSP_PROXY_SECRET: ${DSP_PROXY_SECRET:-}
    secrets: [users]
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro", "certificates:/data"]
    networks: [ui, api]
    healthcheck:
      <<: *health-check-timing
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:2020"]

  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: dagster
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in deploy/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [control, work]
    healthcheck:
      <<: *health-check-timing
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, dagster]

  redis:
    image: redis:8-alpine
    restart: unless-stopped
    user: redis
    command: [sh, -c, 'exec redis-server --appendonly yes --requirepass "$$REDISCLI_AUTH"']
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Set it in deploy/.env}
    volumes: ["redis:/data"]
    networks: [control, work]
    healthcheck:
      <<: *health-check-timing
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  # Makes or upgrades Dagster's tables before anything else uses them.
  migrate:
    <<: *dagster
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: dagster instance migrate
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  code:
    <<: *dagster
    command: >-
      dagster code-server start --host 0.0.0.0 --port 4000 --location-name datasets
      --module-name dataset_platform.orchestration.definitions
    volumes: [*project]
    healthcheck:
      <<: *health-check-timing
      test: [CMD, dagster, api, grpc-health-check, --port, "4000"]

  daemon:
    <<: *dagster
    command: dagster-daemon run --workspace /opt/dagster/workspace.yaml
    healthcheck:
      <<: *health-check-timing
      test: [CMD, dagster-daemon, liveness-check]

  webserver:
    <<: *dagster
    command: dagster-webserver --host 0.0.0.0 --port 3000 --workspace /opt/dagster/workspace.yaml
    networks: [control, ui]
    healthcheck:
      <<: *health-check-timing
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:3000/server_info')"]

  viewer:
    <<: *dagster
    command: dagster-webserver --read-only --host 0.0.0.0 --port 3001 --workspace /opt/dagster/workspace.yaml
    networks: [control, ui]
    healthcheck:
      <<: *health-check-timing
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:3001/server_info')"]

  worker:
    <<: *dagster
    command: celery --app dataset_platform.orchestration.celery_worker worker --concurrency 2 --loglevel INFO
    deploy: {replicas: 2}
    stop_grace_period: 10m
    volumes: [*project]
    networks: [work]
    healthcheck:
      <<: *health-check-timing
      test: [CMD-SHELL, 'celery --broker "$$DSP_REDIS_URL" inspect ping --timeout 10 --destination "celery@$$(hostname)"']

  # The site and the API.
  api:
    <<: *platform
    command: dsp serve --host 0.0.0.0 --port 8000
    environment:
      DSP_PUBLIC_URL: ${DSP_PUBLIC_URL:?Set it in deploy/.env}
      DSP_DAGSTER_URL: ${DSP_UI_URL:?Set it in deploy/.env}
      DSP_PROXY_SECRET: ${DSP_PROXY_SECRET:-}
    stop_grace_period: 40s
    volumes: [*project]
    networks: [api]
    healthcheck:
      <<: *health-check-timing
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]

# Neither the workers nor the API can reach the web servers, which have no login of their own.
networks:
  ui:
  api:
  control:
  work:

volumes:
  certificates:
  postgres:
  redis:

secrets:
  users:
    file: ${DSP_USERS_FILE:?Set it in deploy/.env}
