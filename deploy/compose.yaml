# PostgreSQL, a Ray cluster and the service on one host. Run make-secrets.sh first.
#
# SMARTCAL_DATA is the folder that every Ray node sees as /data (default: deploy/data).
# WORKER_CPUS is each worker's cores (default: 2). `up --scale ray-worker=N` sets the number of workers.
# x-object-store is Ray's shared memory on each node. Raise shm_size with it, or Ray moves it to disk.
# The workers hold the database's password and see the data, because a build reads and writes on them.
name: smartcal

x-smartcal: &smartcal
  image: smartcal:0.3.0
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-knowledge-base: &knowledge-base
  SMARTCAL_KB: postgresql://smartcal@postgres/smartcal
  PGPASSWORD_FILE: /run/secrets/smartcal_password

x-object-store: &object-store --object-store-memory=1800000000

x-after-schema: &after-schema
  schema: {condition: service_completed_successfully}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 512mb
    environment:
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres_password
      SMARTCAL_PASSWORD_FILE: /run/secrets/smartcal_password
    secrets: [postgres_password, smartcal_password]
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./postgres/database.sql:/docker-entrypoint-initdb.d/database.sql:ro
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      # Over TCP, since the server that runs the set-up script listens on a socket only.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 5s
      retries: 24

  schema:
    <<: *smartcal
    command: [smartcal, kb, upgrade]
    environment: *knowledge-base
    secrets: [smartcal_password]
    depends_on:
      postgres: {condition: service_healthy}

  analyst-role:
    image: postgres:17
    user: postgres
    entrypoint: [sh, /with-secrets.sh]
    command: [psql, "postgresql://postgres@postgres/smartcal", --file=/analyst.sql]
    environment:
      PGPASSWORD_FILE: /run/secrets/postgres_password
      ANALYST_PASSWORD_FILE: /run/secrets/analyst_password
    secrets: [postgres_password, analyst_password]
    volumes:
      - ./with-secrets.sh:/with-secrets.sh:ro
      - ./postgres/analyst.sql:/analyst.sql:ro
    depends_on: *after-schema

  # A build's driver runs here. Ray puts its object store on disk unless it fits into shm_size.
  ray-head:
    <<: *smartcal
    restart: unless-stopped
    shm_size: 2gb
    command: [ray, start, --head, --block, --num-cpus=0, *object-store, --disable-usage-stats]
    environment:
      <<: *knowledge-base
      RAY_AUTH_TOKEN_PATH: /run/secrets/ray_token
    secrets: [smartcal_password, ray_token]
    volumes: ["${SMARTCAL_DATA:-./data}:/data:ro"]
    healthcheck:
      test: [CMD, ray, health-check, "--address=127.0.0.1:6379"]
      interval: 15s
      retries: 8
    depends_on: *after-schema

  ray-worker:
    <<: *smartcal
    restart: unless-stopped
    shm_size: 2gb
    command: [ray, start, "--address=ray-head:6379", --block, "--num-cpus=${WORKER_CPUS:-2}", *object-store]
    environment:
      <<: *knowledge-base
      RAY_AUTH_TOKEN_PATH: /run/secrets/ray_token
    secrets: [smartcal_password, ray_token]
    volumes: ["${SMARTCAL_DATA:-./data}:/data:ro"]
    deploy: {replicas: 2}
    depends_on:
      ray-head: {condition: service_healthy}

  service:
    <<: *smartcal
    restart: unless-stopped
    command: [smartcal, serve, --host, 0.0.0.0]
    environment:
      <<: *knowledge-base
      SMARTCAL_TOKEN_FILE: /run/secrets/service_token
    secrets: [smartcal_password, service_token]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:8000/healthz"]
      interval: 10s
      start_period: 30s
    depends_on: *after-schema

volumes:
  postgres:

secrets:
  postgres_password: {file: ./secrets/postgres_password}
  smartcal_password: {file: ./secrets/smartcal_password}
  analyst_password: {file: ./secrets/analyst_password}
  ray_token: {file: ./secrets/ray_token}
  service_token: {file: ./secrets/service_token}
