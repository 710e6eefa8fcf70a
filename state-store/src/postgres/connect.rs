//! From options to a connection, trying each server in turn.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Connect, Manager, Pool, QueueMode};
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Connection, Error, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::options::Options;
use super::tls::Tls;

const CONNECTIONS: usize = 10;

/// Where Debian's and Red Hat's servers put their sockets. Others use `/tmp`.
const SOCKETS: &str = "/var/run/postgresql";

type Connected =
    (Client, Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>);

/// The servers of a connection string.
#[derive(Clone)]
pub struct Servers {
    /// Each is tried in turn, and then `last`.
    first: Arc<[Config]>,
    last: Arc<Config>,
    /// How long to wait for one before trying the next.
    timeout: Duration,
    is_balanced: bool,
    tls: Arc<Tls>,
}

impl Servers {
    pub fn new(options: &Options) -> Result<Self, String> {
        // Going on without a check that was asked for would be worse than not connecting.
        let unsupported = ["require_auth", "requirepeer", "sslcrldir"];
        if let Some(key) = unsupported.into_iter().find(|key| options.get(key).is_some()) {
            return Err(format!("`{key}` is not supported; connect with `Postgres::with_pool`"));
        }
        options.choice("gssencmode", &["prefer", "disable"])?;
        let (hosts, addresses, ports) =
            (options.list("host"), options.list("hostaddr"), options.list("port"));
        let count = hosts.len().max(addresses.len()).max(1);
        if [&hosts, &addresses].iter().any(|list| ![0, count].contains(&list.len()))
            || ![0, 1, count].contains(&ports.len())
        {
            return Err("it must have as many of `hostaddr` and of `port` as of `host`".into());
        }
        let mut all = Vec::new();
        for &role in roles(options)? {
            for index in 0..count {
                let [host, address] =
                    [&hosts, &addresses].map(|list| *list.get(index).unwrap_or(&""));
                let port = ports.get(index).or(ports.first()).unwrap_or(&"");
                let mut config = server(options, host, address, port)?;
                config.target_session_attrs(role);
                all.push(config);
            }
        }
        let timeout = options.number("connect_timeout")?.filter(|&seconds| seconds > 0);
        Ok(Self {
            last: Arc::new(all.pop().unwrap_or_default()),
            is_balanced: options.choice("load_balance_hosts", &["disable", "random"])? == "random"
                && all.len() < count,
            first: all.into(),
            timeout: Duration::from_secs(timeout.unwrap_or(5).into()),
            tls: Arc::new(Tls::new(options)?),
        })
    }

    pub fn pool(&self) -> Result<Pool, String> {
        let manager = Manager::from_connect(Config::new(), self.clone(), Default::default());
        // The server process that was used last is still in the processor's caches.
        let pool = Pool::builder(manager).max_size(CONNECTIONS).queue_mode(QueueMode::Lifo);
        pool.build().map_err(|error| error.to_string())
    }

    /// The caller bounds the wait for the last server.
    pub async fn dial(&self) -> Result<Connected, Error> {
        let mut prepared = Vec::from_iter(self.first.iter().chain([&*self.last]));
        if self.is_balanced {
            prepared.sort_by_cached_key(|_| getrandom::u32().unwrap_or(0));
        }
        let (last, mut refusal) = (prepared.pop().unwrap_or(&self.last), None);
        for server in prepared {
            match tokio::time::timeout(self.timeout, self.dial_one(server)).await {
                Ok(Ok(connected)) => return Ok(connected),
                // A wrong password says more than that a later server is down.
                Ok(Err(error)) if has_class(&error, "28") => refusal = Some(error),
                _ => {}
            }
        }
        self.dial_one(last).await.map_err(|error| refusal.unwrap_or(error))
    }

    async fn dial_one(&self, server: &Config) -> Result<Connected, Error> {
        let ask =
            async |mode| server.clone().ssl_mode(mode).connect(self.tls.connector.clone()).await;
        // libpq never uses TLS on a Unix socket, whatever the mode.
        if !matches!(server.get_hosts(), [Host::Tcp(_)]) {
            return ask(SslMode::Disable).await;
        }
        let (mode, fallback) = self.tls.modes;
        match (ask(mode).await, fallback) {
            (Err(error), Some(fallback)) if may_be_about_tls(&error) => ask(fallback)
                .await
                .map_err(|again| if has_class(&again, "28P") { again } else { error }),
            (connected, _) => connected,
        }
    }
}

fn has_class(error: &Error, class: &str) -> bool {
    error.code().is_some_and(|state| state.code().starts_with(class))
}

/// A failed handshake, or no line in `pg_hba.conf` for this kind of connection.
fn may_be_about_tls(error: &Error) -> bool {
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        || error.to_string().contains("TLS handshake")
}

impl Connect for Servers {
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), Error>> {
        Box::pin(async {
            let (client, connection) = self.dial().await?;
            // A failure reaches whoever uses the client.
            Ok((client, tokio::spawn(async { _ = connection.await })))
        })
    }
}

/// What a server must be, in each pass over the servers.
fn roles(options: &Options) -> Result<&'static [TargetSessionAttrs], String> {
    use TargetSessionAttrs::{Any, ReadOnly, ReadWrite};
    let choices = ["any", "read-write", "primary", "read-only", "standby", "prefer-standby"];
    Ok(match options.choice("target_session_attrs", &choices)? {
        "any" => &[Any],
        "read-write" | "primary" => &[ReadWrite],
        "prefer-standby" => &[ReadOnly, Any],
        _ => &[ReadOnly],
    })
}

fn server(options: &Options, host: &str, address: &str, port: &str) -> Result<Config, String> {
    let negotiation = options.choice("sslnegotiation", &["postgres", "direct"])?;
    let binding = options.choice("channel_binding", &["prefer", "disable", "require"])?;
    let choices = format!("sslnegotiation={negotiation} channel_binding={binding}");
    let mut config: Config = choices.parse().map_err(|error: Error| error.to_string())?;
    let port = if port.is_empty() { "5432" } else { port };
    config.port(port.parse().map_err(|_| "its `port` must be a number up to 65535")?);
    if !address.is_empty() {
        config.hostaddr(address.parse().map_err(|_| "its `hostaddr` must be an IP address")?);
    }
    let name = [host, address].into_iter().find(|name| !name.is_empty());
    config.host(name.unwrap_or(match Path::new(SOCKETS).exists() {
        true => SOCKETS,
        false if cfg!(unix) => "/tmp",
        false => "localhost",
    }));
    let user = options.get("user").map_or_else(whoami::username, |user| Ok(user.into()));
    let user = user.map_err(|_| "it needs a `user`")?;
    let dbname = options.get("dbname").unwrap_or(&user);
    let name = name.filter(|&name| name != SOCKETS).unwrap_or("localhost");
    if let Some(password) = options.password([name, port, dbname, &user]) {
        config.password(password);
    }
    config.user(&user).dbname(dbname);
    if let Some(settings) = options.get("options") {
        config.options(settings);
    }
    if let Some(name) = options.get("application_name").or(options.get("fallback_application_name"))
    {
        config.application_name(name);
    }
    keep_alive(options, &mut config)?;
    Ok(config)
}

/// By default a dead peer is noticed in 30 seconds. The system's default is over two hours.
fn keep_alive(options: &Options, config: &mut Config) -> Result<(), String> {
    let number = |key, default| {
        Ok::<_, String>(options.number(key)?.filter(|&number| number > 0).unwrap_or(default))
    };
    config
        .keepalives(options.number("keepalives")? != Some(0))
        .keepalives_idle(Duration::from_secs(number("keepalives_idle", 15)?.into()))
        .keepalives_interval(Duration::from_secs(number("keepalives_interval", 5)?.into()))
        .keepalives_retries(number("keepalives_count", 3)?)
        .tcp_user_timeout(Duration::from_millis(number("tcp_user_timeout", 0)?.into()));
    if let Some(seconds @ 1..) = options.number("connect_timeout")? {
        config.connect_timeout(Duration::from_secs(seconds.into()));
    }
    Ok(())
}
