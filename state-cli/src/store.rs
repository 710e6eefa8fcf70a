//! Opens the store when a command comes to need it, with no more access than that needs.

use std::path::PathBuf;

use anyhow::{Context, Result};
use state_core::{Error, Journal, Threads};
use state_store::{Access, Keys};

use crate::files;

pub struct Store {
    pub location: Option<String>,
    pub key_file: Option<PathBuf>,
}

impl Store {
    pub async fn open(&self, access: Access) -> Result<Threads> {
        let (keys, threads) = (self.keys()?, self.open_as_it_is(access).await?);
        let threads = keys.into_iter().fold(threads, Threads::encrypted);
        // With the wrong key, or none, a command would add what the application cannot read.
        if access != Access::Read
            && let Some(first) = threads.list(None, None, 1).await?.pop()
            && let Err(error @ Error::Store(_)) = threads.journal(first.id).history(0, 1).await
        {
            return Err(error.into());
        }
        Ok(threads)
    }

    pub async fn open_as_it_is(&self, access: Access) -> Result<Threads> {
        let missing = "give the store with --store, or in STATE_STORE";
        Ok(state_store::open(self.location.as_ref().context(missing)?, access).await?)
    }

    pub async fn read(&self, thread: &str) -> Result<Journal> {
        Ok(self.open(Access::Read).await?.journal(thread))
    }

    /// No option takes a key itself, since other users can see a command line.
    pub fn keys(&self) -> Result<Option<Keys>> {
        let text = match &self.key_file {
            Some(file) => Some(files::read_text(file)?),
            None => std::env::var("STATE_KEY").ok().filter(|text| !text.is_empty()),
        };
        Ok(text.map(|text| text.parse()).transpose()?)
    }
}
