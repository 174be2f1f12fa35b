#!/bin/sh
# Starts one of the site's servers: seaweedfs, s3, mlflow or prefect. Both compose.yaml and
# `make test-services` use this script. It reads these variables, besides the secrets:
#   BIND, PORT  the address and port to listen on
#   DATA        the folder for the server's files
#   POSTGRES    the database's host:port
#   SOCKET      the Unix socket on which seaweedfs serves S3, and to which s3 relays
set -eu
BIND=${BIND:-127.0.0.1}

# Creates the named database if it doesn't exist, and prints its URL without the scheme.
database() {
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
seaweedfs)
    # Cameras can only write to the inbox.
    identity='{"name": "%s", "credentials": [{"accessKey": "%s", "secretKey": "%s"}], "actions": [%s]}'
    (umask 077 && printf "{\"identities\": [$identity, $identity]}" \
        site "${AWS_ACCESS_KEY_ID:?}" "${AWS_SECRET_ACCESS_KEY:?}" '"Admin", "Read", "Write", "List"' \
        camera "${CAMERA_KEY_ID:?}" "${CAMERA_SECRET_KEY:?}" '"Write:captures"' >"$DATA/keys.json")
    # Only the S3 port needs a key. Exposing it would also expose a gRPC port that hands out keys,
    # so every port stays on loopback, whatever BIND says.
    # The garbage threshold is low so that what `forget` deletes soon leaves the disk. By default,
    # it would stay there until 30% of a volume is garbage.
    exec weed server -dir="$DATA" -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
        -master.port=$((PORT + 1)) -volume.port=$((PORT + 2)) -filer.port=$((PORT + 3)) \
        -volume.max=0 -master.volumeSizeLimitMB=1024 -master.garbageThreshold=0.000001 \
        -s3 -s3.config="$DATA/keys.json" -s3.localSocket="${SOCKET:?}" \
        -s3.port="$PORT" -s3.port.iceberg=0
    ;;
s3)
    exec socat -b 262144 "TCP-LISTEN:$PORT,bind=$BIND,fork,reuseaddr,nodelay,backlog=1024" \
        "UNIX-CONNECT:${SOCKET:?}"
    ;;
mlflow)
    store=postgresql+psycopg2:$(database mlflow)
    # This is a variable because `ps` would show the password in an argument.
    export MLFLOW_BACKEND_STORE_URI="$store"
    export MLFLOW_AUTH_ADMIN_PASSWORD="${MLFLOW_TRACKING_PASSWORD:?}"
    export MLFLOW_FLASK_SERVER_SECRET_KEY="${MLFLOW_SECRET_KEY:?}"
    export MLFLOW_AUTH_CONFIG_PATH="$DATA/auth.ini"
    export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
    export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_ENABLE_AI_GATEWAY=false
    printf '%s\n' '[mlflow]' 'default_permission = NO_PERMISSIONS' 'admin_username = admin' \
        "database_uri = sqlite:///$DATA/auth.db" 'auth_cache_ttl_seconds = 60' \
        'authorization_function = mlflow.server.auth:authenticate_request_basic_auth' \
        >"$MLFLOW_AUTH_CONFIG_PATH"
    # MLflow answers 403 for any host name that it wasn't given, so it needs the proxy's name.
    page=${BIORESTORE_MLFLOW_PAGE:-http://127.0.0.1:$PORT}
    case $page in
    http://?* | https://?*) ;;
    *) echo "BIORESTORE_MLFLOW_PAGE is $page: begin it with https:// or http://." >&2 && exit 1 ;;
    esac
    # Write the origin as a browser sends it: in lower case, with no path and no default port.
    origin=$(echo "$page" | cut -d/ -f1-3 | tr A-Z a-z | sed -E 's/^(https:.*):443$|^(http:.*):80$/\1\2/')
    host=${origin#*://}
    exec mlflow server --app-name basic-auth --host "$BIND" --port "$PORT" --workers 1 \
        --artifacts-destination "$DATA/artifacts" --cors-allowed-origins "$origin" \
        --allowed-hosts "mlflow:$PORT,localhost:*,127.0.0.1:*,${host%:*},${host%:*}:*"
    ;;
prefect)
    store=postgresql+asyncpg:$(database prefect)
    export PREFECT_SERVER_DATABASE_CONNECTION_URL="$store" PREFECT_HOME="$DATA"
    export PREFECT_SERVER_API_AUTH_STRING="${PREFECT_API_AUTH_STRING:?}" PREFECT_SERVER_UI_API_URL=/api
    export PREFECT_SERVER_ANALYTICS_ENABLED=false DO_NOT_TRACK=1
    # By default, Prefect unpacks its web page inside its package, where only root may write.
    export PREFECT_UI_STATIC_DIRECTORY="$DATA/ui"
    # A retraining holds a lease so that only one runs at a time. If leases were kept in memory,
    # restarting the server would lose that lease and crash the run.
    export PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE=prefect.server.concurrency.lease_storage.filesystem
    exec prefect server start --host "$BIND" --port "$PORT"
    ;;
*)
    echo "There is no server $1: name seaweedfs, s3, mlflow or prefect." >&2
    exit 1
    ;;
esac
