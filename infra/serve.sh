#!/bin/sh
# Starts one of the site's servers: s3, mlflow or prefect. compose.yaml and `make test-services`
# both use it. BIND, PORT and DATA say where; POSTGRES is the database's host:port.
set -eu
BIND=${BIND:-127.0.0.1}

database() {  # Creates the database if there is none, and prints its address less the scheme.
    python - "$1" <<'PYTHON'
import os, sys, urllib.parse
import psycopg2

password = urllib.parse.quote(os.environ["POSTGRES_PASSWORD"], safe="")
server, name = f"//postgres:{password}@{os.environ['POSTGRES']}", sys.argv[1]
connection = psycopg2.connect(f"postgresql:{server}/postgres")
connection.autocommit = True
cursor = connection.cursor()
cursor.execute("SELECT FROM pg_database WHERE datname = %s", [name])
if not cursor.rowcount:
    cursor.execute(f"CREATE DATABASE {name}")
print(f"{server}/{name}")
PYTHON
}

case $1 in
s3)
    # Cameras can only write to the inbox. SeaweedFS's other ports ask for no key: loopback.
    identity='{"name": "%s", "credentials": [{"accessKey": "%s", "secretKey": "%s"}], "actions": [%s]}'
    (umask 077 && printf "{\"identities\": [$identity, $identity]}" \
        site "${AWS_ACCESS_KEY_ID:?}" "${AWS_SECRET_ACCESS_KEY:?}" '"Admin", "Read", "Write", "List"' \
        camera "${CAMERA_KEY_ID:?}" "${CAMERA_SECRET_KEY:?}" '"Write:captures"' >"$DATA/keys.json")
    # By default, what `forget` deletes would stay on disk until a volume is 30% garbage.
    exec weed server -dir="$DATA" -ip=127.0.0.1 -master.telemetry=false \
        -master.port=$((PORT + 1)) -volume.port=$((PORT + 2)) -filer.port=$((PORT + 3)) \
        -volume.max=0 -master.volumeSizeLimitMB=1024 -master.garbageThreshold=0.000001 \
        -s3 -s3.config="$DATA/keys.json" -s3.ip.bind="$BIND" -s3.port="$PORT" -s3.port.iceberg=0
    ;;
mlflow)
    store=postgresql+psycopg2:$(database mlflow)
    export MLFLOW_BACKEND_STORE_URI="$store"  # As an argument, its password would show in `ps`.
    export MLFLOW_AUTH_ADMIN_PASSWORD="${MLFLOW_TRACKING_PASSWORD:?}"
    export MLFLOW_FLASK_SERVER_SECRET_KEY="${MLFLOW_SECRET_KEY:?}"
    export MLFLOW_AUTH_CONFIG_PATH="$DATA/auth.ini"
    export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
    export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_ENABLE_AI_GATEWAY=false
    printf '%s\n' '[mlflow]' 'default_permission = NO_PERMISSIONS' 'admin_username = admin' \
        "database_uri = sqlite:///$DATA/auth.db" 'auth_cache_ttl_seconds = 60' \
        'authorization_function = mlflow.server.auth:authenticate_request_basic_auth' \
        >"$MLFLOW_AUTH_CONFIG_PATH"
    exec mlflow server --app-name basic-auth --host "$BIND" --port "$PORT" --workers 1 \
        --artifacts-destination "$DATA/artifacts" \
        --allowed-hosts "mlflow:$PORT,localhost:*,127.0.0.1:*"
    ;;
prefect)
    store=postgresql+asyncpg:$(database prefect)
    export PREFECT_SERVER_DATABASE_CONNECTION_URL="$store" PREFECT_HOME="$DATA"
    export PREFECT_SERVER_API_AUTH_STRING="${PREFECT_API_AUTH_STRING:?}" PREFECT_SERVER_UI_API_URL=/api
    export PREFECT_SERVER_ANALYTICS_ENABLED=false DO_NOT_TRACK=1
    # In memory, a restart would lose the lease of the one retraining, and crash it.
    export PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE=prefect.server.concurrency.lease_storage.filesystem
    exec prefect server start --host "$BIND" --port "$PORT"
    ;;
*)
    echo "There is no server $1: name s3, mlflow or prefect." >&2
    exit 1
    ;;
esac
