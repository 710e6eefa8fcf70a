# Installs and starts the servers that tests need, on loopback. Source it; they stop on exit.
# It needs Debian or Ubuntu, micromamba, Python and Node.js. Downloads are kept in $STATE_TOOLS.

tools=${STATE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/state-core-tests}
scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
scratch=$(mktemp -d)
started=()
mkdir -p "$tools"
chmod 755 "$scratch"

stop_services() {
    for server in data read_only; do
        [[ -f $scratch/pg/$server/postmaster.pid ]] && "$scratch/pg_ctl" -D "$server" -m immediate stop >/dev/null
    done
    ((${#started[@]})) && kill "${started[@]}" 2>/dev/null
    wait
    rm -rf "$scratch"
}
trap 'status=$?; set +e; stop_services; exit $status' EXIT

debian() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    local sudo=()
    ((EUID)) && sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "$@"
}

conda() { # PROGRAM PACKAGE
    [[ -x $tools/$1/bin/$1 ]] || micromamba create -q -y -p "$tools/$1" -c conda-forge "$2"
}

free_port() {
    python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

serve() { # NAME COMMAND...
    "${@:2}" >"$scratch/$1.log" 2>&1 &
    started+=($!)
}

await() { # NAME COMMAND...
    for _ in {1..240}; do
        "${@:2}" >/dev/null 2>&1 && return
        sleep 0.5
    done
    echo "$1 did not start:" >&2
    cat "$scratch/$1.log" >&2
    return 1
}

# Postgres with a password and TLS, a read-only copy of it, and PgBouncer in transaction mode.
start_postgres() {
    debian postgresql pgbouncer openssl
    local bin dir=$scratch/pg port copy pooler unprivileged=
    bin=$(dirname "$(ls /usr/lib/postgresql/*/bin/initdb | sort -V | tail -1)")
    port=$(free_port) copy=$(free_port) pooler=$(free_port)
    mkdir "$dir"
    echo test-secret >"$dir/password"
    echo '"postgres" "test-secret"' >"$dir/users"
    local key=(openssl req -x509 -newkey rsa:2048 -nodes -days 2)
    "${key[@]}" -subj /CN=test-ca -keyout "$dir/ca.key" -out "$dir/ca.crt" 2>/dev/null
    "${key[@]}" -subj /CN=db -keyout "$dir/db.key" -out "$dir/db.crt" -CA "$dir/ca.crt" -CAkey "$dir/ca.key" \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2>/dev/null
    "${key[@]}" -subj /CN=certified -keyout "$dir/client.key" -out "$dir/client.crt" -CA "$dir/ca.crt" -CAkey "$dir/ca.key" \
        -addext basicConstraints=CA:FALSE 2>/dev/null
    printf '%s\n' '[databases]' "postgres = host=127.0.0.1 port=$port" '[pgbouncer]' \
        'listen_addr = 127.0.0.1' "listen_port = $pooler" 'unix_socket_dir =' 'pool_mode = transaction' \
        'default_pool_size = 3' 'auth_type = scram-sha-256' "auth_file = $dir/users" >"$dir/pgbouncer.ini"
    if ((EUID == 0)); then
        chown -R nobody "$dir"
        unprivileged="setpriv --reuid=nobody --regid=nogroup --clear-groups"
    fi
    (cd "$dir" && $unprivileged "$bin/initdb" -D data -U postgres --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync >/dev/null)
    printf '%s\n' "listen_addresses = '127.0.0.1'" "port = $port" "unix_socket_directories = '$dir'" 'max_connections = 200' \
        'ssl = on' "ssl_cert_file = '$dir/db.crt'" "ssl_key_file = '$dir/db.key'" "ssl_ca_file = '$dir/ca.crt'" \
        >>"$dir/data/postgresql.conf"
    printf '%s\n' 'hostssl all certified all cert' 'hostssl all plain all reject' 'host all all all scram-sha-256' \
        'local all all scram-sha-256' >"$dir/data/pg_hba.conf"
    cp -a "$dir/data" "$dir/read_only"
    printf '%s\n' "port = $copy" 'default_transaction_read_only = on' >>"$dir/read_only/postgresql.conf"
    printf '#!/bin/sh\ncd %s && exec %s %s/pg_ctl -D data -l log -w "$@"\n' "$dir" "$unprivileged" "$bin" >"$scratch/pg_ctl"
    chmod +x "$scratch/pg_ctl"
    "$scratch/pg_ctl" start >/dev/null
    "$scratch/pg_ctl" -D read_only start >/dev/null
    serve pgbouncer $unprivileged /usr/sbin/pgbouncer "$dir/pgbouncer.ini"
    await pgbouncer "$bin/pg_isready" -h 127.0.0.1 -p "$pooler"
    export TEST_POSTGRES="postgres://postgres:test-secret@127.0.0.1:$port/postgres?sslmode=disable"
    export TEST_PGBOUNCER="postgres://postgres:test-secret@127.0.0.1:$pooler/postgres?sslmode=disable"
    export TEST_POSTGRES_DIR=$dir TEST_READ_ONLY_PORT=$copy TEST_PG_CTL=$scratch/pg_ctl
}

# A second Postgres, since Debian's has no pgvector. It is put where an unprivileged user can read it.
start_pgvector() {
    local dir=$scratch/pgvector port unprivileged=
    micromamba create -q -y -p "$dir" -c conda-forge postgresql pgvector
    port=$(free_port)
    mkdir "$dir/data"
    if ((EUID == 0)); then
        chown nobody "$dir/data"
        unprivileged="setpriv --reuid=nobody --regid=nogroup --clear-groups"
    fi
    (cd "$dir" && $unprivileged bin/initdb -D data -U postgres -A trust -E UTF8 --no-locale --no-sync >/dev/null)
    serve pgvector env -C "$dir" $unprivileged bin/postgres -D data -h 127.0.0.1 -p "$port" -k "" -F
    await pgvector "$dir/bin/psql" -h 127.0.0.1 -p "$port" -U postgres \
        -c 'CREATE SCHEMA extensions; CREATE EXTENSION vector SCHEMA extensions'
    export TEST_PGVECTOR="postgres://postgres@127.0.0.1:$port/postgres?sslmode=disable"
}

start_temporal() {
    conda temporal temporalio-cli
    local temporal=$tools/temporal/bin/temporal port
    port=$(free_port)
    serve temporal env TEMPORAL_VERSION_CHECK_DISABLED=1 "$temporal" server start-dev --headless --ip 127.0.0.1 \
        --port "$port" --dynamic-config-value frontend.enableServerVersionCheck=false
    await temporal "$temporal" operator namespace describe -n default --address "127.0.0.1:$port"
    export TEST_TEMPORAL=http://127.0.0.1:$port
}

# A proxy before Temporal that wants a client certificate and an API key. Postgres's certificates serve.
guard_temporal() {
    conda nginx nginx
    local dir=$TEST_POSTGRES_DIR port
    port=$(free_port)
    cat >"$scratch/nginx.conf" <<CONF
daemon off;
master_process off;
user nobody nogroup;
pid $scratch/nginx.pid;
events {}
http {
    access_log off;
    $(for kind in client_body proxy fastcgi uwsgi scgi; do echo "${kind}_temp_path $scratch/$kind;"; done)
    server {
        listen 127.0.0.1:$port ssl;
        http2 on;
        ssl_certificate $dir/db.crt;
        ssl_certificate_key $dir/db.key;
        ssl_client_certificate $dir/ca.crt;
        ssl_verify_client on;
        if (\$http_authorization != "Bearer test-key") { return 401; }
        location / { grpc_pass ${TEST_TEMPORAL#http://}; grpc_read_timeout 120s; }
    }
}
CONF
    serve nginx "$tools/nginx/bin/nginx" -e stderr -c "$scratch/nginx.conf"
    await nginx curl -ks --noproxy '*' "https://127.0.0.1:$port"
    export TEST_TEMPORAL_GUARDED=127.0.0.1:$port
}

start_model() {
    conda llama-server llama.cpp
    if [[ ! -f $tools/model.gguf ]]; then
        python3 -m venv "$tools/python"
        "$tools/python/bin/pip" install -q gguf huggingface_hub ml_dtypes safetensors
        "$tools/python/bin/hf" download HuggingFaceTB/SmolLM2-135M-Instruct --local-dir "$scratch/model" \
            config.json model.safetensors tokenizer.json tokenizer_config.json
        "$tools/python/bin/python" "$scripts/to_gguf.py" "$scratch/model" "$scratch/model.gguf"
        mv "$scratch/model.gguf" "$tools/model.gguf"
    fi
    local port
    port=$(free_port)
    serve model "$tools/llama-server/bin/llama-server" -m "$tools/model.gguf" --host 127.0.0.1 --port "$port" \
        --offline --no-ui -c 2048 -np 1 -t 1
    await model curl -fsS "http://127.0.0.1:$port/health"
    export TEST_MODEL=http://127.0.0.1:$port/v1
}

# The reference MCP servers, and one of them over HTTP.
start_mcp() {
    [[ -d $tools/mcp/node_modules/@modelcontextprotocol/server-everything ]] ||
        npm install --silent --prefix "$tools/mcp" @modelcontextprotocol/server-{everything,filesystem}@2026.8.31
    export TEST_MCP=$tools/mcp/node_modules/.bin
    local port
    port=$(free_port)
    # It has no option for its address, and would listen on all of them.
    cat >"$scratch/loopback.cjs" <<'JS'
const server = require("node:net").Server.prototype, listen = server.listen;
server.listen = function (port, ...rest) { return listen.call(this, port, "127.0.0.1", ...rest); };
JS
    serve mcp env PORT="$port" node --require "$scratch/loopback.cjs" "$TEST_MCP/mcp-server-everything" streamableHttp
    await mcp curl -s --noproxy '*' "http://127.0.0.1:$port"
    export TEST_MCP_HTTP=http://127.0.0.1:$port/mcp
}

# The official SDK of A2A.
install_a2a() {
    [[ -d $tools/a2a/node_modules/express ]] || npm install --silent --prefix "$tools/a2a" @a2a-js/sdk@1.3.0 express@5
    export TEST_A2A_SDK=$tools/a2a/node_modules
}

# The clients that the ready-made front ends are built on. agent-chat-ui and agent-inbox each have an older SDK.
install_apps() {
    [[ -d $tools/apps/node_modules/@assistant-ui/tap ]] || npm install --silent --legacy-peer-deps --prefix "$tools/apps" \
        chat-ui-sdk@npm:@langchain/langgraph-sdk@1.8.10 inbox-sdk@npm:@langchain/langgraph-sdk@1.9.28 \
        @langchain/langgraph-sdk@1.17.0 @langchain/core@1 @assistant-ui/react-langgraph@0.14.24 @assistant-ui/tap@0.9 \
        @copilotkit/core@1.85.0 @ag-ui/client@1.0.5 @ag-ui/core@1.0.5 @ag-ui/langgraph@0.0.44 ai@6.0.347 zod@4 \
        react@19.2.5 react-dom@19.2.5 react-test-renderer@19.2.5
    export TEST_APPS=$tools/apps
}

install_browser() {
    command -v chromium >/dev/null || debian chromium
    debian graphviz
    [[ -d $tools/node/node_modules/json-schema-to-typescript ]] || npm install --silent --prefix "$tools/node" \
        playwright-core@1 mermaid@11 typescript@7 eslint@10 @eslint/js@10 globals esbuild react@19 react-dom@19 \
        @langchain/langgraph-sdk@1.17.0 @langchain/react@1.1.0 @langchain/core@1 @ag-ui/client@1.0.5 \
        json-schema-to-typescript@15
    TEST_CHROMIUM=$(command -v chromium)
    export TEST_CHROMIUM NODE_PATH=$tools/node/node_modules
}

install_python_clients() {
    [[ -x $tools/python-clients/bin/schemathesis ]] && return
    python3 -m venv "$tools/python-clients"
    "$tools/python-clients/bin/pip" install -q langgraph-sdk==0.4.17 langgraph==1.3.6 schemathesis==4.32.5
}
