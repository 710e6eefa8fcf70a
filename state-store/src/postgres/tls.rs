//! What each `sslmode` asks of the server.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::options::Options;

const MODES: &[&str] =
    &["prefer", "disable", "allow", "no-verify", "require", "verify-ca", "verify-full"];

/// What to add to the error of a certificate that did not pass.
pub const ADVICE: &str = "name the server's CA with `sslrootcert`, or set `sslmode=no-verify` to \
    encrypt without verifying, as libpq's `require` does";

pub struct Tls {
    /// How to ask a server, and how to ask again if it refuses that.
    pub modes: (SslMode, Option<SslMode>),
    pub connector: MakeRustlsConnect,
}

impl Tls {
    pub fn new(options: &Options) -> Result<Self, String> {
        let mode = match (options.get("sslmode"), options.get("sslrootcert")) {
            (None, Some("system")) => "verify-full",
            _ => options.choice("sslmode", MODES)?,
        };
        let modes = match mode {
            "disable" => (SslMode::Disable, None),
            "allow" => (SslMode::Disable, Some(SslMode::Require)),
            "prefer" => (SslMode::Prefer, Some(SslMode::Disable)),
            _ => (SslMode::Require, None),
        };
        let provider = provider();
        let verifies = matches!(mode, "require" | "verify-ca" | "verify-full");
        let trust = verifies.then(|| Trust::new(options, mode, &provider)).transpose()?;
        let versions = match options.get("ssl_min_protocol_version") {
            Some("TLSv1.3") => &[&rustls::version::TLS13],
            _ => rustls::DEFAULT_VERSIONS,
        };
        let config = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(versions)
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { trust, provider }));
        let shows_one = options.choice("sslcertmode", &["allow", "disable"])? == "allow";
        let own = options.file("sslcert", ".postgresql/postgresql.crt");
        let mut config = match own.filter(|_| shows_one && mode != "disable") {
            Some(file) => config
                .with_client_auth_cert(read_all("sslcert", &file)?, key(options)?)
                .map_err(|error| format!("cannot use sslcert {file:?} with its sslkey: {error}"))?,
            None => config.with_no_client_auth(),
        };
        config.enable_sni = options.get("sslsni") != Some("0");
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(Self { modes, connector: MakeRustlsConnect::new(config) })
    }
}

/// Naming the provider avoids a panic in programs that also link aws-lc.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    let fallback = || Arc::new(rustls::crypto::ring::default_provider());
    CryptoProvider::get_default().cloned().unwrap_or_else(fallback)
}

fn read_all<T: PemObject>(option: &str, file: &Path) -> Result<Vec<T>, String> {
    let all = T::pem_file_iter(file).and_then(Iterator::collect);
    all.map_err(|error| format!("cannot read {option} {file:?}: {error}"))
}

fn key(options: &Options) -> Result<PrivateKeyDer<'static>, String> {
    let file = options.file("sslkey", ".postgresql/postgresql.key");
    let file = file.ok_or("it has an `sslcert`, so it needs an `sslkey`")?;
    PrivateKeyDer::from_pem_file(&file).map_err(|error| {
        format!("cannot read sslkey {file:?}, which must be PEM with no passphrase: {error}")
    })
}

#[derive(Debug)]
struct Trust {
    chains: Arc<WebPkiServerVerifier>,
    named_roots: Vec<CertificateDer<'static>>,
    checks_name: bool,
}

impl Trust {
    fn new(options: &Options, mode: &str, provider: &Arc<CryptoProvider>) -> Result<Self, String> {
        let file = options.file("sslrootcert", ".postgresql/root.crt");
        let file = file.filter(|file| file != Path::new("system"));
        let named_roots = file.map_or(Ok(Vec::new()), |file| read_all("sslrootcert", &file))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(named_roots.iter().cloned());
        // Anyone can get a certificate under the system's roots, so there only its name means anything.
        let mut checks_name = mode != "verify-ca";
        if matches!(options.get("sslrootcert"), Some("system"))
            || options.get("sslrootcert").is_none() && (checks_name || named_roots.is_empty())
        {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            checks_name = true;
        }
        let revoked = options.file("sslcrl", ".postgresql/root.crl");
        let revoked = revoked.map_or(Ok(Vec::new()), |file| read_all("sslcrl", &file))?;
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        let chains = chains.with_crls(revoked).build();
        let chains = chains.map_err(|error| format!("cannot verify servers: {error}; {ADVICE}"))?;
        Ok(Self { chains, named_roots, checks_name })
    }
}

/// With no trust it takes any certificate, and only checks that the server holds its key.
#[derive(Debug)]
struct Verifier {
    trust: Option<Trust>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let verified = match trust.chains.verify_server_cert(own, intermediates, name, ocsp, now) {
            // `openssl req -x509` marks a self-signed certificate as a CA's. rustls refuses that of
            // a server, after it has checked the dates, and libpq does not.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if trust.named_roots.contains(own) =>
            {
                rustls::client::verify_server_name(&own.try_into()?, name)
            }
            verified => verified.map(drop),
        };
        match verified {
            // The name is checked last, so the chain has passed.
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !trust.checks_name => {}
            verified => verified?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls12_signature(message, own, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls13_signature(message, own, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
