//! The bytes of everything stored: `FORMAT:CHECKSUM:JSON`.

use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::error::Error;
use crate::schema::json::hex;

/// The version of the stored format. Earlier ones are read too.
pub(crate) const FORMAT: u32 = 3;

/// The most that one record or note may take. Both SQLite and Postgres hold a gigabyte.
pub(crate) const MAX_BYTES: usize = 512 << 20;

const CHECKSUM_DIGITS: usize = 8;

/// Three kinds of frame have a word in place of the checksum.
const RAW: &[u8] = b"2:raw:";
/// Begins a ciphertext, and is followed by the id of its key.
pub const ENCRYPTED: &[u8] = b"2:encrypted:";
/// What a reader gets in place of an item that did not decrypt, followed by why.
pub const REFUSED: &[u8] = b"2:refused:";

/// The length of a key's id.
pub const KEY_ID_DIGITS: usize = 8;

/// Covers the `place` too, so that bytes that are sound but in the wrong row do not pass.
fn checksum(place: &str, json: &[u8]) -> String {
    let digest = Sha256::new().chain_update(place).chain_update(":").chain_update(json).finalize();
    hex(&digest[..CHECKSUM_DIGITS / 2])
}

pub(crate) fn seal(place: &str, value: &impl Serialize) -> Result<Vec<u8>, Error> {
    let refuse = |reason: String| Error::unstorable("the step", reason);
    let mut bytes = format!("{FORMAT}:{:CHECKSUM_DIGITS$}:", "").into_bytes();
    let json = bytes.len();
    serde_json::to_writer(&mut bytes, value).map_err(|error| refuse(error.to_string()))?;
    if bytes.len() > MAX_BYTES {
        return Err(refuse(format!(
            "its record is over {} MiB; write less at once",
            MAX_BYTES >> 20
        )));
    }
    let checksum = checksum(place, &bytes[json..]);
    bytes[json - 1 - CHECKSUM_DIGITS..json - 1].copy_from_slice(checksum.as_bytes());
    Ok(bytes)
}

pub(crate) fn format_of(bytes: &[u8]) -> Option<u32> {
    str::from_utf8(bytes.split(|&byte| byte == b':').next()?).ok()?.parse().ok()
}

/// `what` names the bytes in an error.
pub(crate) fn unseal<T: DeserializeOwned>(
    place: &str,
    bytes: &[u8],
    what: impl Display,
) -> Result<T, Error> {
    check_opened(bytes, &what)?;
    let mut parts = bytes.splitn(3, |&byte| byte == b':').skip(1);
    match (format_of(bytes), parts.next(), parts.next()) {
        (Some(found), ..) if found > FORMAT => {
            Err(Error::NewerFormat { what: what.to_string(), found })
        }
        (Some(1..), Some(stated), Some(json)) if stated == checksum(place, json).as_bytes() => {
            serde_json::from_slice(json).map_err(|error| Error::damaged(what, error))
        }
        _ => Err(Error::damaged(what, "its checksum does not match")),
    }
}

/// Frames bytes that are no JSON. Their reader checks them.
pub(crate) fn raw(bytes: &[u8]) -> Vec<u8> {
    [RAW, bytes].concat()
}

pub(crate) fn unraw(mut bytes: Vec<u8>, what: &str) -> Result<Vec<u8>, Error> {
    check_opened(&bytes, what)?;
    if !bytes.starts_with(RAW) {
        return Err(Error::damaged(what, "it is not framed as bytes"));
    }
    bytes.drain(..RAW.len());
    Ok(bytes)
}

/// Refuses what is still encrypted, or could not be decrypted.
pub(crate) fn check_opened(bytes: &[u8], what: impl Display) -> Result<(), Error> {
    if let Some(reason) = bytes.strip_prefix(REFUSED) {
        return Err(Error::damaged(what, String::from_utf8_lossy(reason)));
    }
    let Some(rest) = bytes.strip_prefix(ENCRYPTED) else { return Ok(()) };
    let key = rest[..KEY_ID_DIGITS.min(rest.len())].escape_ascii();
    let reason = format!(
        "{what} is encrypted with the key whose id is {key}; give that key to `Threads::encrypted`, \
         or to the command line in STATE_KEY"
    );
    Err(Error::store(MissingKey(reason).into()))
}

#[derive(Debug)]
struct MissingKey(String);

impl Display for MissingKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for MissingKey {}

impl Error {
    /// Whether this process cannot read something that is stored, though the store itself works.
    pub fn is_unreadable(&self) -> bool {
        match self {
            Self::Store(cause) => cause.downcast_ref::<MissingKey>().is_some(),
            error => matches!(error, Self::Damaged { .. } | Self::NewerFormat { .. }),
        }
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
