//! Where a server may post, and how it signs what it posts.

use std::io;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::redirect::Policy;
use reqwest::{Client, Url};
use sha2::Sha256;

/// How long a receiver has to answer.
const ANSWER_WITHIN: Duration = Duration::from_secs(15);

const MIN_KEY_BYTES: usize = 16;

/// The addresses that a run's `webhook` may name, and the secret that signs each delivery in the way
/// of [Standard Webhooks](https://www.standardwebhooks.com).
///
/// ```
/// use state_server::{Server, Webhooks};
///
/// # fn main() -> std::io::Result<()> {
/// # let (threads, secret) = (state_core::Threads::in_memory(), "whsec_YSBzZWNyZXQgb2Ygc29tZSBsZW5ndGg=");
/// let server = Server::new(&threads).webhooks(Webhooks::new(secret, ["https://app.example.com/hooks"])?);
/// # Ok(()) }
/// ```
pub struct Webhooks {
    allowed: Vec<Url>,
    signer: Hmac<Sha256>,
    client: Client,
}

impl std::fmt::Debug for Webhooks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Webhooks").field("allowed", &self.allowed).finish_non_exhaustive()
    }
}

impl Webhooks {
    /// Allows these URLs, and the paths below each. The secret is Base64, perhaps after `whsec_`, as
    /// `openssl rand -base64 32` prints it.
    ///
    /// # Errors
    ///
    /// If the secret is not that or is too short, or a URL is none of HTTP.
    pub fn new(secret: &str, allowed: impl IntoIterator<Item: AsRef<str>>) -> io::Result<Self> {
        let invalid = |why: String| io::Error::new(io::ErrorKind::InvalidInput, why);
        let key = BASE64_STANDARD
            .decode(secret.trim().trim_start_matches("whsec_"))
            .ok()
            .filter(|key| key.len() >= MIN_KEY_BYTES);
        let signer = key.and_then(|key| Hmac::new_from_slice(&key).ok()).ok_or_else(|| {
            invalid(format!("a webhook's secret must be {MIN_KEY_BYTES} bytes or more in Base64; `openssl rand -base64 32` makes one"))
        })?;
        let parse = |given: &str| {
            let url =
                Url::parse(given).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
            url.ok_or_else(|| {
                invalid(format!(
                    "{given:?} cannot take webhooks; give a URL that begins with https://"
                ))
            })
        };
        let allowed =
            allowed.into_iter().map(|url| parse(url.as_ref())).collect::<io::Result<_>>()?;
        // A redirect could lead anywhere.
        let client = Client::builder()
            .redirect(Policy::none())
            .timeout(ANSWER_WITHIN)
            .build()
            .map_err(io::Error::other)?;
        Ok(Self { allowed, signer, client })
    }

    pub(crate) fn admit(&self, given: &str) -> Option<Url> {
        let url = Url::parse(given)
            .ok()
            .filter(|url| url.username().is_empty() && url.password().is_none())?;
        let is_below = |allowed: &Url| {
            let rest = url.path().strip_prefix(allowed.path().trim_end_matches('/'));
            // A receiver may read an escaped slash or a `..;` as a way up.
            allowed.origin() == url.origin()
                && rest.is_some_and(|rest| {
                    (rest.is_empty() || rest.starts_with('/')) && !rest.contains("..")
                })
                && !url.path().to_lowercase().contains("%2e")
        };
        self.allowed.iter().any(is_below).then_some(url)
    }

    /// `id` is the same in each try. `now` is in milliseconds.
    pub(crate) async fn post(
        &self,
        url: Url,
        id: &str,
        now: u64,
        body: String,
    ) -> Result<(), String> {
        let seconds = now / 1000;
        let signature = self
            .signer
            .clone()
            .chain_update(format!("{id}.{seconds}."))
            .chain_update(&body)
            .finalize();
        let request = (self.client.post(url))
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds)
            .header(
                "webhook-signature",
                format!("v1,{}", BASE64_STANDARD.encode(signature.into_bytes())),
            );
        // The URL can have a token in its query.
        match request.body(body).send().await.map_err(|why| why.without_url().to_string())?.status()
        {
            status if status.is_success() => Ok(()),
            status => Err(format!("the receiver answered {status}")),
        }
    }
}
