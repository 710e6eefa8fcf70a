//! Keys, and the encryption of one item.

use std::fmt;
use std::str::FromStr;

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use sha2::{Digest, Sha256};
use state_core::__private::{Cipher, ENCRYPTED, KEY_ID_DIGITS, Place, REFUSED, hex};
use state_core::{BoxError, Error};

/// Long enough to be drawn at random for any number of writes.
const NONCE_BYTES: usize = 24;

/// The keys of an [encrypted](state_core::Threads::encrypted) store. The first encrypts, and all decrypt.
///
/// As text, each is 64 hex digits, such as `openssl rand -hex 32` prints, with commas or white space
/// between them. `Debug` shows only their ids.
///
/// ```
/// # use state_core::Threads;
/// # use state_store::Keys;
/// # #[tokio::main] async fn main() -> Result<(), state_core::Error> {
/// # let (secret, old, new) = ("7f".repeat(32), [0x7f; 32], [0x80; 32]);
/// let plain = Threads::in_memory();
///
/// // Convert a store that was not encrypted.
/// let converting = plain.clone().encrypted(secret.parse::<Keys>()?.accept_plain());
/// assert!(converting.reencrypt().await?.is_empty());
///
/// // Later, change its key.
/// let rotating = plain.encrypted(Keys::new(new).and(old));
/// assert!(rotating.reencrypt().await?.is_empty());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Keys {
    /// Each cipher with the bytes that begin what it encrypts. There is at least one.
    ciphers: Vec<(Vec<u8>, XChaCha20Poly1305)>,
    accepts_plain: bool,
}

impl Keys {
    /// One key, which must be random.
    pub fn new(key: [u8; 32]) -> Self {
        Self { ciphers: Vec::new(), accepts_plain: false }.and(key)
    }

    /// Adds a key that only decrypts.
    #[must_use]
    pub fn and(mut self, key: [u8; 32]) -> Self {
        let id = hex(&Sha256::new().chain_update("key id:").chain_update(key).finalize());
        let header = [ENCRYPTED, &id.as_bytes()[..KEY_ID_DIGITS], b":"].concat();
        self.ciphers.push((header, XChaCha20Poly1305::new(&key.into())));
        self
    }

    /// Also reads what is not encrypted, while a store is being converted. Meanwhile, whoever can
    /// write to the database can forge anything.
    #[must_use]
    pub fn accept_plain(self) -> Self {
        Self { accepts_plain: true, ..self }
    }
}

impl Cipher for Keys {
    fn encrypt(&self, place: Place<'_>, plain: &mut Vec<u8>) -> Result<(), BoxError> {
        let ((header, cipher), mut nonce) = (&self.ciphers[0], [0; NONCE_BYTES]);
        getrandom::fill(&mut nonce).map_err(|error| error.to_string())?;
        let payload = Payload { msg: plain, aad: &serde_json::to_vec(&place)? };
        let secret = cipher.encrypt(&nonce.into(), payload).map_err(|error| error.to_string())?;
        *plain = [header, &nonce[..], &secret].concat();
        Ok(())
    }

    fn decrypt(&self, place: Place<'_>, stored: &mut Vec<u8>) {
        let known = self.ciphers.iter().find(|(header, _)| stored.starts_with(header));
        let opened = match known {
            Some((header, cipher)) => open(cipher, place, &stored[header.len()..])
                .ok_or("it does not decrypt, so it was changed or belongs in another place"),
            None if self.accepts_plain || stored.starts_with(ENCRYPTED) => return,
            None => Err("it is not encrypted; if the store is being converted, add \
                `Keys::accept_plain` until `Threads::reencrypt` or `state-cli encrypt --from-plain` is done"),
        };
        *stored = opened.unwrap_or_else(|reason| [REFUSED, reason.as_bytes()].concat());
    }
}

fn open(cipher: &XChaCha20Poly1305, place: Place<'_>, bytes: &[u8]) -> Option<Vec<u8>> {
    let (nonce, msg) = bytes.split_first_chunk::<NONCE_BYTES>()?;
    cipher
        .decrypt(&XNonce::from(*nonce), Payload { msg, aad: &serde_json::to_vec(&place).ok()? })
        .ok()
}

fn parse_key(text: &str) -> Option<[u8; 32]> {
    let digits: Vec<u32> = text.chars().map(|digit| digit.to_digit(16)).collect::<Option<_>>()?;
    let digits: [u32; 64] = digits.try_into().ok()?;
    Some(std::array::from_fn(|at| (digits[2 * at] * 16 + digits[2 * at + 1]) as u8))
}

impl FromStr for Keys {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let words = text.split(|c: char| c.is_whitespace() || c == ',' || c == '\u{feff}');
        let keys: Option<Vec<_>> = words.filter(|word| !word.is_empty()).map(parse_key).collect();
        match keys.as_deref() {
            Some([first, rest @ ..]) => Ok(rest.iter().copied().fold(Self::new(*first), Self::and)),
            _ => Err(Error::Invalid(
                "a key must be 64 hex digits, as `openssl rand -hex 32` prints, with commas between several".into(),
            )),
        }
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids = self.ciphers.iter().map(|(header, _)| {
            String::from_utf8_lossy(&header[ENCRYPTED.len()..][..KEY_ID_DIGITS])
        });
        f.debug_tuple("Keys").field(&Vec::from_iter(ids)).finish()
    }
}
