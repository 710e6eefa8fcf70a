//! Connection strings, networks and permissions, as real deployments have them.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use state_store::deadpool_postgres::tokio_postgres::{self, Client, NoTls};
use state_store::{Access, Postgres};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::kit::*;
use crate::support::process::{child, child_task, service};
use crate::{counting, fresh, open};

pub async fn admin() -> Client {
    let (client, connection) =
        tokio_postgres::connect(&service("TEST_POSTGRES"), NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

fn address() -> String {
    service("TEST_POSTGRES").split(['@', '/']).nth(3).unwrap().into()
}

const WHO: &str = "SELECT 'as ' || usename || CASE WHEN ssl THEN ' tls' WHEN client_port = -1 THEN ' socket' ELSE ' plain' END
    FROM pg_stat_activity JOIN pg_stat_ssl USING (pid) WHERE application_name = ";

#[tokio::test]
#[ignore = "a child process of another test"]
async fn child_connects() {
    let Ok(_threads) = state_store::open(&child_task(), Access::Create).await else { return };
    let sql = format!("{WHO} '{}'", std::env::var("PGAPPNAME").unwrap());
    println!("\n{}", admin().await.query_one(&sql, &[]).await.unwrap().get::<_, &str>(0));
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn a_connection_string_means_what_it_means_to_psql() {
    let roles = r"DROP ROLE IF EXISTS certified, plain, odd; CREATE ROLE certified SUPERUSER LOGIN;
        CREATE ROLE plain SUPERUSER LOGIN PASSWORD 'p'; CREATE ROLE odd SUPERUSER LOGIN PASSWORD 'a b:c?#''\'";
    admin().await.batch_execute(roles).await.unwrap();
    open(&service("TEST_POSTGRES")).await;
    let (home, dir) = (tempfile::tempdir().unwrap(), service("TEST_POSTGRES_DIR"));
    let port = address().split_once(':').unwrap().1.to_owned();
    let fill = |text: &str| {
        let text = text.replace("URL", "postgres://postgres:test-secret@127.0.0.1:PORT_/postgres");
        let text = text.replace("COPY", &service("TEST_READ_ONLY_PORT")).replace("PORT_", &port);
        text.replace("DIR", &dir).replace("%SOCKET", &dir.replace('/', "%2F"))
    };
    let own = |name: &str, text: &str| {
        std::fs::write(home.path().join(name), text).unwrap();
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o600);
        std::fs::set_permissions(home.path().join(name), private).unwrap();
    };
    own(".pgpass", "# mine\r\n*:1:*:odd:no\r\n127.0.0.1:*:postgres:odd:a b\\:c?#'\\\\\r\n");
    own(
        ".pg_service.conf",
        &fill("[other]\nport=1\n[app]\nhost=127.0.0.1\nport=PORT_\nuser=odd\n"),
    );
    own("client.key", &std::fs::read_to_string(fill("DIR/client.key")).unwrap());
    let cases = [
        ("URL", "", "as postgres tls"),
        ("URL?sslmode=allow", "", "as postgres plain"),
        ("URL", "PGSSLMODE=disable", "as postgres plain"),
        (
            "URL?sslmode=prefer&gssencmode=disable&sslcompression=0",
            "PGSSLMODE=disable",
            "as postgres tls",
        ),
        ("postgres://plain:p@127.0.0.1:PORT_/postgres", "", "as plain plain"),
        (
            "postgres://plain:p@127.0.0.1:PORT_/postgres",
            "PGSSLMODE=require PGSSLROOTCERT=DIR/ca.crt",
            "",
        ),
        (
            "URL?host=localhost&hostaddr=127.0.0.1&sslmode=verify-ca&sslrootcert=DIR/ca.crt",
            "",
            "as postgres tls",
        ),
        (
            "URL?host=localhost&hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=DIR/ca.crt",
            "",
            "",
        ),
        ("URL?sslmode=verify-ca&sslrootcert=DIR/client.crt", "", ""),
        ("URL?user=certified&sslcert=DIR/client.crt&sslkey=client.key", "", "as certified tls"),
        ("URL?user=certified", "", ""),
        (
            "postgresql://postgres@%SOCKET:PORT_?sslmode=require",
            "PGPASSWORD=test-secret",
            "as postgres socket",
        ),
        ("postgres:///postgres?host=DIR&user=plain&password=p", "PGPORT=PORT_", "as plain socket"),
        (
            "postgres://",
            "PGHOST=127.0.0.1 PGPORT=PORT_ PGUSER=odd PGDATABASE=postgres",
            "as odd tls",
        ),
        (r"postgres://odd:a%20b:c?#'\@127.0.0.1:PORT_/postgres?passfile=none", "", "as odd tls"),
        (
            r"hostaddr = 127.0.0.1 port=PORT_ dbname=postgres user='odd' password='a b:c?#\'\\'",
            "",
            "as odd tls",
        ),
        ("service=app dbname=postgres", "PGPORT=1", "as odd tls"),
        (
            "URL?host=127.0.0.1,127.0.0.1&port=COPY,PORT_&target_session_attrs=read-write",
            "",
            "as postgres tls",
        ),
        ("postgres://plain:p@%SOCKET:1,%SOCKET:PORT_/postgres", "", "as plain socket"),
        ("URL?target_session_attrs=prefer-standby", "", "as postgres tls"),
        ("URL?target_session_attrs=read-only", "", ""),
    ];
    for (at, (string, variables, expected)) in cases.into_iter().enumerate() {
        let (string, variables) = (fill(string), fill(variables));
        let mut psql = Command::new("psql");
        psql.args([
            "-XAtw",
            "-d",
            &string,
            "-c",
            &format!("{WHO} current_setting('application_name')"),
        ]);
        for (who, mut command) in
            [("psql", psql), ("store", child("deployed::child_connects", &string))]
        {
            command.envs(variables.split_whitespace().map(|pair| pair.split_once('=').unwrap()));
            command.env("HOME", home.path()).env("PGAPPNAME", format!("{who}{at}"));
            let output = command.current_dir(&home).stdout(Stdio::piped()).output().unwrap();
            let output = String::from_utf8(output.stdout).unwrap();
            let seen = output.lines().find(|line| line.starts_with("as ")).unwrap_or_default();
            assert_eq!(seen, expected, "{who}: {variables} {string}");
        }
    }
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn a_self_signed_certificate_is_taken_unverified_or_as_its_own_root() {
    let (admin, dir) = (admin().await, service("TEST_POSTGRES_DIR"));
    let show = async |name: &str| {
        for (setting, suffix) in [("ssl_cert_file", "crt"), ("ssl_key_file", "key")] {
            let sql = format!("ALTER SYSTEM SET {setting} = '{dir}/{name}.{suffix}'");
            admin.batch_execute(&sql).await.unwrap();
        }
        admin.batch_execute("SELECT pg_reload_conf(), pg_sleep(1)").await.unwrap();
    };
    show("ca").await;
    let mut connected = Vec::new();
    for mode in [
        "prefer",
        "no-verify",
        "verify-ca&sslrootcert=DIR/ca.crt",
        "verify-ca&sslrootcert=DIR/client.crt",
        "verify-full&sslrootcert=DIR/ca.crt",
        "require",
    ] {
        let url = fresh("TEST_POSTGRES").replace("disable", &mode.replace("DIR", &dir));
        connected.push(Postgres::connect(&url).await.is_ok());
    }
    show("db").await;
    assert_eq!(connected, [true, true, true, false, false, false]);
}

/// A proxy that swallows all of each connection whose number is below the one that it yields.
async fn unreliable_network() -> (String, Arc<AtomicUsize>, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (made, silent) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let network = (listener.local_addr().unwrap().to_string(), made.clone(), silent.clone());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let number = made.fetch_add(1, SeqCst);
            let (server, client) =
                (TcpStream::connect(address()).await.unwrap().into_split(), client.into_split());
            for (mut from, mut to) in [(client.0, server.1), (server.0, client.1)] {
                let (silent, mut buffer) = (silent.clone(), vec![0; 1 << 16]);
                tokio::spawn(async move {
                    while let Ok(read @ 1..) = from.read(&mut buffer).await {
                        if number >= silent.load(SeqCst) {
                            let _ = to.write_all(&buffer[..read]).await;
                        }
                    }
                });
            }
        }
    });
    network
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn a_silent_connection_is_replaced_and_a_silent_server_stops_the_run() {
    let (proxy, made, silent) = unreliable_network().await;
    let url = fresh("TEST_POSTGRES") + "&patience=3";
    let threads = open(&url.replace(&address(), &proxy)).await;
    let graph = counting(9, move |turn| match turn {
        2 => silent.store(made.load(SeqCst), SeqCst),
        5 => silent.store(usize::MAX, SeqCst),
        _ => {}
    });
    refused!(graph.thread(&threads, "t").run(()).await, Store; "has not answered", "patience");
    refused!(Postgres::connect(&url.replace(&address(), &proxy)).await; "has not answered");

    let both = url.replace(&address(), &format!("{proxy},{}", address())) + "&connect_timeout=1";
    let thread = counting(9, drop).thread(&open(&both).await, "t");
    assert_eq!(thread.state().await.unwrap().turns, [0, 1, 2, 3, 4]);
    assert_eq!(done(thread.resume().take_over().await).turns, Vec::from_iter(0..9));
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn a_connection_that_only_reads_leaves_the_pool() {
    let (admin, url) = (admin().await, fresh("TEST_POSTGRES") + "&patience=3");
    open(&url).await;
    // A session keeps the setting that it began with, as one to a demoted server stays with that.
    admin
        .batch_execute("ALTER ROLE postgres SET default_transaction_read_only = on")
        .await
        .unwrap();
    let threads = state_store::open(&url, Access::Write).await;
    admin.batch_execute("ALTER ROLE postgres RESET default_transaction_read_only").await.unwrap();
    assert_eq!(done(counting(2, drop).thread(&threads.unwrap(), "t").run(()).await).turns, [0, 1]);
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn the_roles_of_an_http_api_see_no_thread_and_other_roles_still_do() {
    let (admin, [new, old]) = (admin().await, [(); 2].map(|()| fresh("TEST_POSTGRES")));
    let schema = |url: &str| url.rsplit('=').next().unwrap().to_owned();
    let as_supabase = |schema: &str| {
        format!(
            "GRANT USAGE ON SCHEMA {schema} TO anon, app;
        ALTER DEFAULT PRIVILEGES IN SCHEMA {schema} GRANT ALL ON TABLES TO anon, app;
        GRANT ALL ON ALL TABLES IN SCHEMA {schema} TO anon, app;"
        )
    };
    let count = async |role: &str, url: &str| {
        admin.batch_execute(&format!("SET ROLE {role}")).await.unwrap();
        let found = admin.query(&format!("SELECT FROM {}.state_records", schema(url)), &[]).await;
        admin.batch_execute("RESET ROLE").await.unwrap();
        found.ok().map(|rows| rows.len())
    };
    done(counting(1, drop).thread(&open(&old).await, "t").run(()).await);
    let (n, o) = (schema(&new), schema(&old));
    let set_up = format!(
        "CREATE ROLE anon; CREATE ROLE app LOGIN PASSWORD 'app'; CREATE SCHEMA {n}; {} {}
        UPDATE {o}.state_format SET version = 1; DROP TABLE {o}.state_cache, {o}.state_rows",
        as_supabase(&n),
        as_supabase(&o),
    );
    admin.batch_execute(&set_up).await.unwrap();
    let mut seen = vec![count("anon", &old).await];
    for url in [&new, &old] {
        open(url).await;
        let as_app = open(&url.replace("postgres:test-secret", "app:app")).await;
        done(counting(1, drop).thread(&as_app, "u").run(()).await);
        seen.extend([count("anon", url).await, count("app", url).await]);
    }
    admin.batch_execute(&as_supabase(&n)).await.unwrap();
    seen.push(count("anon", &new).await);
    admin.batch_execute("DROP OWNED BY anon, app; DROP ROLE anon, app").await.unwrap();
    assert_eq!(seen, [Some(2), None, Some(2), Some(0), Some(4), Some(0)]);
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn a_late_attempt_is_refused_if_the_one_after_it_was() {
    let (admin, url) = (admin().await, fresh("TEST_POSTGRES"));
    open(&url).await;
    let schema = url.rsplit('=').next().unwrap();
    let call = async |receipt: &str, op: &str| -> String {
        let sql = format!(
            "SELECT {schema}.state_change('{schema}', '{receipt}', 't', true, NULL, '{{{op}}}', '{{k}}', NULL, NULL, '{{v}}')"
        );
        admin.query_one(&sql, &[]).await.unwrap().get(0)
    };
    assert_eq!(call("a", "expect_row").await, "stale");
    assert_eq!(call("b", "put_row").await, "done");
    assert_eq!([call("a", "expect_row").await, call("c", "expect_row").await], ["stale", "done"]);
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn it_is_set_up_in_a_database_that_publishes_all_its_tables() {
    let admin = admin().await;
    admin.batch_execute("CREATE PUBLICATION everything FOR ALL TABLES").await.unwrap();
    let checked = async {
        let store = Postgres::connect(&fresh("TEST_POSTGRES")).await.map_err(|e| e.to_string())?;
        state_core::testing::check_store(&store).await.map_err(|fault| fault.to_string())
    };
    let checked = checked.await;
    admin.batch_execute("DROP PUBLICATION everything").await.unwrap();
    checked.unwrap();
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn a_receipt_lasts_for_as_long_as_its_change_may_be_sent_again() {
    let url = fresh("TEST_POSTGRES");
    let threads = open(&format!("{url}&patience=3600")).await;
    threads.journal("t").signal("paid", "1", 12).await.unwrap();
    // The function deletes the receipts that are dated more than ten minutes ago.
    let sql = format!(
        "SELECT bool_and(at > now() + interval '1 hour') FROM {}.state_receipts",
        url.rsplit('=').next().unwrap()
    );
    assert!(admin().await.query_one(&sql, &[]).await.unwrap().get::<_, bool>(0));
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn a_nul_in_a_query_is_the_clients_mistake() {
    use tower::ServiceExt;
    let threads = open(&fresh("TEST_POSTGRES")).await;
    let (routes, _) = state_server::Server::new(&threads).graph("g", counting(1, drop)).mount();
    for (path, status) in [
        ("/console/api/inbox?after=a%00", 422),
        ("/console/api/inbox?search=a%00&graph=%00", 200),
        ("/console/api/threads?search=a%00", 200),
        ("/console/api/threads?search=a%00=%00", 200),
        ("/threads/a%00/state", 422),
        ("/store/items?namespace=a%00&key=%00", 200),
    ] {
        let request = axum::http::Request::get(path).body(axum::body::Body::empty()).unwrap();
        assert_eq!(routes.clone().oneshot(request).await.unwrap().status(), status, "{path}");
    }
    let refused = threads.search(serde_json::json!({ "a": 1 }), Some("\0"), 1).await;
    assert!(matches!(refused, Err(Error::Invalid(_))));
    assert!(matches!(threads.list(None, Some("\0"), 1).await, Err(Error::Invalid(_))));
}
