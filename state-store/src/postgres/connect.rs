//! From a URL to a pool, without ever showing its password.

use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Manager, Pool, Runtime};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::Url;

use super::listen::Listener;

const CONNECTIONS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Parsers quote what they cannot read, and that may be part of a password.
const MALFORMED: &str = "its URL is malformed or has an unknown option; \
    write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode the password";

/// The pool, the schema that the URL names, and a listener unless it turns that off.
pub(super) fn pool(url: &str) -> Result<(Pool, String, Option<Listener>), String> {
    let mut url = Url::parse(url).map_err(|_| MALFORMED)?;
    // An unencoded `/`, `?` or `#` in a password pushes its end past the host.
    if url.fragment().is_some() || url.path().contains('@') {
        return Err(MALFORMED.into());
    }
    let (mut schema, mut root_file, mut options) = ("public".to_owned(), None, Vec::new());
    let mut listens = true;
    for (raw, (key, value)) in url
        .query()
        .unwrap_or_default()
        .split('&')
        .filter(|raw| !raw.is_empty())
        .zip(url.query_pairs())
    {
        match (&*key, &*value) {
            ("schema", _) => schema = value.into(),
            ("listen", "on" | "off") => listens = value == "on",
            ("sslrootcert", _) => {
                root_file = Some(value.into_owned()).filter(|file| file != "system")
            }
            // The driver knows neither, but rustls always verifies the certificate and the name.
            ("sslmode", "verify-ca" | "verify-full") => options.push("sslmode=require"),
            _ => options.push(raw),
        }
    }
    let options = options.join("&");
    url.set_query(Some(options.as_str()).filter(|options| !options.is_empty()));
    let config: tokio_postgres::Config = url.as_str().parse().map_err(|_| MALFORMED)?;
    let tls = tls(root_file)?;
    let listener = listens.then(|| Listener(config.clone(), tls.clone()));
    let pool = Pool::builder(Manager::new(config, tls));
    let pool =
        pool.max_size(CONNECTIONS).runtime(Runtime::Tokio1).create_timeout(Some(CONNECT_TIMEOUT));
    Ok((pool.build().map_err(|error| error.to_string())?, schema, listener))
}

fn tls(root_file: Option<String>) -> Result<MakeRustlsConnect, String> {
    let certificates = match &root_file {
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .map_err(|error| format!("cannot read sslrootcert {file:?}: {error}"))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    // Naming the provider avoids a panic in programs that also link aws-lc.
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
    )]
    let fallback = || Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(
        CryptoProvider::get_default().cloned().unwrap_or_else(fallback),
    );
    let config = config.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    Ok(MakeRustlsConnect::new(config.with_root_certificates(roots).with_no_client_auth()))
}
