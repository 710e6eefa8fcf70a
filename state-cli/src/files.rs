//! The files that commands read and write.

use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use crate::Store;

const MAX_BYTES: u64 = 2 << 30;

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let parsed = serde_json::from_str(&read_text(path)?);
    let parsed = parsed.context("it is not the JSON that this command takes");
    parsed.with_context(|| format!("cannot read {path:?}"))
}

/// Reads a file, or for `-` standard input. A byte order mark is honoured.
pub fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let source: Box<dyn Read> = if path == "-" {
            Box::new(std::io::stdin())
        } else {
            Box::new(std::fs::File::open(path)?)
        };
        let mut bytes = Vec::new();
        source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "it is over 2 GiB");
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!malformed, "it is not valid UTF-8; save it as UTF-8");
        Ok(text.into_owned())
    };
    read().with_context(|| format!("cannot read {path:?}"))
}

/// Replaces a file in one move or, with no path, prints.
pub fn write(path: Option<&Path>, store: &Store, contents: &str) -> Result<()> {
    let Some(path) = path.filter(|&path| path != "-") else {
        return Ok(std::io::stdout().write_all(contents.as_bytes())?);
    };
    let real = |path: &Path| path.canonicalize().ok();
    let is_store = real(path).is_some()
        && real(path) == store.location.as_ref().and_then(|store| real(store.as_ref()));
    ensure!(!is_store, "{path:?} is the store itself; choose another file");
    let write = || {
        if path.exists() && !path.is_file() {
            return Ok(std::fs::write(path, contents)?);
        }
        let mut draft =
            tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
        draft.write_all(contents.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot write {path:?}"))
}
