# A whole site on one host: every server, and one worker for each pool.
# docs/operator/site.md explains how to start it.
name: biorestore

x-secrets:
  s3: &s3-keys
    AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?set it in infra/.env}
    AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?set it in infra/.env}
  postgres: &postgres-password
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
  mlflow: &mlflow-password
    MLFLOW_TRACKING_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?set it in infra/.env}
  prefect: &prefect-password
    PREFECT_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?set it in infra/.env}

x-mlflow-page: &mlflow-page
  BIORESTORE_MLFLOW_PAGE: ${BIORESTORE_MLFLOW_PAGE:-http://127.0.0.1:5000}

x-biorestore: &biorestore
  build: {context: .., dockerfile: infra/Dockerfile}
  restart: unless-stopped
  init: true

x-worker: &worker
  <<: *biorestore
  shm_size: 8gb  # The data loaders pass their batches through shared memory.
  depends_on:
    s3: {condition: service_started}
    mlflow: {condition: service_healthy}
    prefect: {condition: service_healthy}
  environment:
    <<: [*s3-keys, *mlflow-password, *prefect-password, *mlflow-page]
    AWS_ENDPOINT_URL: http://s3:8333
    MLFLOW_TRACKING_URI: http://mlflow:5000
    MLFLOW_TRACKING_USERNAME: admin
    PREFECT_API_URL: http://prefect:4200/api

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment: *postgres-password
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 5s
      retries: 30

  # Most of SeaweedFS's ports need no key, so this container has no network. The service `s3`
  # relays requests to its S3 socket, and to nothing else.
  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    network_mode: none
    entrypoint: [sh, /serve.sh, seaweedfs]
    environment:
      <<: *s3-keys
      CAMERA_KEY_ID: ${CAMERA_KEY_ID:?set it in infra/.env}
      CAMERA_SECRET_KEY: ${CAMERA_SECRET_KEY:?set it in infra/.env}
      PORT: 8333
      DATA: /data
      SOCKET: /socket/s3
    volumes: [s3:/data, s3-socket:/socket, ./serve.sh:/serve.sh:ro]

  s3:
    <<: *biorestore
    command: [serve.sh, s3]
    depends_on: [seaweedfs]
    user: root  # Root owns the socket. The next line drops all of root's capabilities.
    cap_drop: [ALL]
    working_dir: /
    environment:
      BIND: 0.0.0.0
      PORT: 8333
      SOCKET: /socket/s3
    volumes: [s3-socket:/socket]
    ports: [127.0.0.1:8333:8333]

  mlflow:
    <<: *biorestore
    command: [serve.sh, mlflow]
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      <<: [*postgres-password, *mlflow-password, *mlflow-page]
      MLFLOW_SECRET_KEY: ${MLFLOW_SECRET_KEY:?set it in infra/.env}
      POSTGRES: postgres:5432
      BIND: 0.0.0.0
      PORT: 5000
      DATA: /data
    volumes: [mlflow:/data]
    ports: [127.0.0.1:5000:5000]
    healthcheck:
      test: [CMD, curl, --fail, --silent, http://127.0.0.1:5000/health]
      interval: 10s
      retries: 30

  prefect:
    <<: *biorestore
    command: [serve.sh, prefect]
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      <<: [*postgres-password, *prefect-password]
      POSTGRES: postgres:5432
      BIND: 0.0.0.0
      PORT: 4200
      DATA: /data
    volumes: [prefect:/data]
    ports: [127.0.0.1:4200:4200]
    healthcheck:
      test: [CMD, curl, --fail, --silent, http://127.0.0.1:4200/api/health]
      interval: 10s
      retries: 30

  # It answers 503 until the first champion is promoted.
  restore:
    <<: *biorestore
    profiles: [restore]
    command: [biorestore, serve, --host, 0.0.0.0]
    depends_on:
      mlflow: {condition: service_healthy}
    environment:
      <<: *mlflow-password
      BIORESTORE_TOKEN: ${BIORESTORE_TOKEN:-}  # Without one, it refuses to start.
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
    ports: [127.0.0.1:8000:8000]

  cpu-worker:
    <<: *worker
    command: [biorestore, worker, cpu, --home, /data/worker]
    volumes: [cpu-worker:/data]

  gpu-worker:
    <<: *worker
    command: [biorestore, worker, gpu, --home, /data/worker]
    volumes: [gpu-worker:/data]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  postgres:
  s3:
  s3-socket:
  mlflow:
  prefect:
  cpu-worker:
  gpu-worker:
