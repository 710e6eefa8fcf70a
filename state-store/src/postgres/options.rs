//! Connection strings, read as libpq reads them.
//!
//! The driver has a parser, but it knows no environment, no files and few of the TLS options, and
//! its errors quote the text. None here does, since any part of it may be a piece of a password.

use std::collections::BTreeMap;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

const MALFORMED: &str = "its URL is malformed or has an unknown option; write it as \
    postgres://USER:PASSWORD@HOST:PORT/DATABASE and percent-encode the password, \
    or as `host=HOST user=USER password='PASSWORD'`";

/// Each option, and the variable that gives its default. Those at the end ask for nothing that
/// matters to a store, and are only accepted.
const KNOWN: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("service", "PGSERVICE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("fallback_application_name", ""),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_count", ""),
    ("tcp_user_timeout", ""),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("gssencmode", "PGGSSENCMODE"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("schema", ""),
    ("listen", ""),
    ("patience", ""),
    ("client_encoding", ""),
    ("gssdelegation", ""),
    ("gsslib", ""),
    ("krbsrvname", ""),
    ("ssl_max_protocol_version", ""),
    ("sslcompression", ""),
    ("sslpassword", ""),
];

type Pairs = Vec<(String, String)>;

/// What a connection string, its service and the environment say, in that order of precedence.
pub struct Options(BTreeMap<&'static str, String>);

impl Options {
    pub fn read(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let pairs = match text.split_once("://") {
            Some(("postgres" | "postgresql", rest)) => url_pairs(rest),
            _ => keyword_pairs(text),
        };
        let mut options = Self(BTreeMap::new());
        options.add_defaults(pairs.ok_or(MALFORMED)?).ok_or(MALFORMED)?;
        if let Some(name) = options.get("service").map(String::from).or(variable("PGSERVICE")) {
            let unknown = "its service has an unknown option";
            options.add_defaults(service(&name)?).ok_or(unknown)?;
        }
        for (key, name) in KNOWN {
            if let Some(value) = variable(name) {
                options.0.entry(key).or_insert(value);
            }
        }
        Ok(options)
    }

    /// The last pair for a key counts. Fails if a key is unknown.
    fn add_defaults(&mut self, pairs: Pairs) -> Option<()> {
        for (key, value) in pairs.into_iter().rev() {
            let (key, value) = match (&*key, &*value) {
                ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require".into()),
                ("requiressl", _) => ("sslmode", "prefer".into()),
                ("keepalives_retries", _) => ("keepalives_count", value),
                _ => (known(&key)?, value),
            };
            self.0.entry(key).or_insert(value);
        }
        Some(())
    }

    /// An empty value stands for the built-in default.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn list(&self, key: &str) -> Vec<&str> {
        self.get(key).map_or(Vec::new(), |items| items.split(',').map(str::trim).collect())
    }

    pub fn number(&self, key: &str) -> Result<Option<u32>, String> {
        let number = self.get(key).map(|text| text.trim().parse()).transpose();
        number.map_err(|_| format!("its `{key}` must be a whole number"))
    }

    /// The option's value, which is one of `choices`, and by default the first.
    pub fn choice(&self, key: &str, choices: &[&'static str]) -> Result<&'static str, String> {
        let found = choices.iter().find(|&&choice| self.get(key).is_none_or(|own| own == choice));
        found.copied().ok_or_else(|| format!("its `{key}` must be one of {}", choices.join(", ")))
    }

    /// The file that the option names, or else the user's own, if there is one.
    pub fn file(&self, key: &str, in_home: &str) -> Option<PathBuf> {
        let own = || Some(std::env::home_dir()?.join(in_home)).filter(|file| file.exists());
        self.get(key).map(PathBuf::from).or_else(own)
    }

    /// The password, from the password file unless one is given. `wanted` is the host, the port,
    /// the database and the user.
    pub fn password(&self, wanted: [&str; 4]) -> Option<String> {
        if let Some(password) = self.get("password") {
            return Some(password.into());
        }
        let file = self.file("passfile", ".pgpass")?;
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&file.metadata().ok()?) & 0o077 != 0 {
            return None;
        }
        let lines = std::fs::read_to_string(file).ok()?;
        let fits = |fields: &Vec<String>| {
            fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted)
        };
        lines.lines().map(password_fields).filter(fits).find_map(|line| line.into_iter().nth(4))
    }
}

fn known(key: &str) -> Option<&'static str> {
    KNOWN.iter().map(|(known, _)| *known).find(|known| *known == key)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether the text begins as `host=...` does.
pub fn has_keywords(text: &str) -> bool {
    text.split_once('=').is_some_and(|(key, _)| known(key.trim()).is_some())
}

fn url_pairs(url: &str) -> Option<Pairs> {
    let decode = |text: &str| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    // A password may hold a `?`, and an option an `@`.
    let query = url.match_indices('?').map(|(at, _)| at).find(|&at| has_keywords(&url[at + 1..]));
    let authority = url[..query.unwrap_or(url.len())].split('/').next()?;
    let (login, rest) = authority.rfind('@').map_or(("", url), |at| (&url[..at], &url[at + 1..]));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    // An unencoded `/` in a password pushes its end past the host.
    if dbname.contains('@') {
        return None;
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) =
        servers.split(',').map(host_and_port).collect::<Option<_>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", dbname),
    ];
    let mut pairs = Vec::new();
    for (key, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
        pairs.push((key.into(), decode(value)?));
    }
    for option in query.split('&').filter(|option| !option.is_empty()) {
        let (key, value) = option.split_once('=')?;
        // Stores exist whose schema was named with `+` for a space.
        let value = if key == "schema" { value.replace('+', " ") } else { value.into() };
        pairs.push((decode(key)?, decode(&value)?));
    }
    Some(pairs)
}

fn host_and_port(server: &str) -> Option<(&str, &str)> {
    let (host, port) = match server.strip_prefix('[') {
        Some(address) => address.split_once(']')?,
        None => server.split_at(server.find(':').unwrap_or(server.len())),
    };
    let port = if port.is_empty() { port } else { port.strip_prefix(':')? };
    port.bytes().all(|byte| byte.is_ascii_digit()).then_some((host, port))
}

fn keyword_pairs(mut text: &str) -> Option<Pairs> {
    let mut pairs = Vec::new();
    while !text.trim().is_empty() {
        let (key, rest) = text.split_once('=')?;
        let mut rest = rest.trim_start().chars();
        let is_quoted = rest.as_str().starts_with('\'') && rest.next().is_some();
        let mut value = String::new();
        loop {
            match rest.next() {
                Some('\\') => value.extend(rest.next()),
                Some('\'') if is_quoted => break,
                Some(letter) if is_quoted || !letter.is_whitespace() => value.push(letter),
                None if is_quoted => return None,
                _ => break,
            }
        }
        pairs.push((key.trim().into(), value));
        text = rest.as_str();
    }
    Some(pairs)
}

fn password_fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut letters) = (Vec::new(), String::new(), line.chars());
    while let Some(letter) = letters.next() {
        match letter {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(letters.next()),
            _ => field.push(letter),
        }
    }
    fields.push(field);
    fields
}

/// The options of a section in the user's service file, or else in the system's.
fn service(name: &str) -> Result<Pairs, String> {
    let own = variable("PGSERVICEFILE").map(PathBuf::from);
    let own = own.or_else(|| Some(std::env::home_dir()?.join(".pg_service.conf")));
    let system = variable("PGSYSCONFDIR").map(|dir| PathBuf::from(dir).join("pg_service.conf"));
    for text in own.into_iter().chain(system).filter_map(|file| std::fs::read_to_string(file).ok())
    {
        let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        if lines.any(|line| line == format!("[{name}]")) {
            let section = lines.take_while(|line| !line.starts_with('['));
            let pairs = section
                .filter(|line| !line.starts_with('#'))
                .filter_map(|line| line.split_once('='));
            return Ok(pairs
                .map(|(key, value)| (key.trim().into(), value.trim().into()))
                .collect());
        }
    }
    Err("its `service` is not in ~/.pg_service.conf, or in the file that PGSERVICEFILE names"
        .into())
}
