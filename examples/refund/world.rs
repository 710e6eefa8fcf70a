//! Stand-ins for a model and a bank. They keep their memory in a folder, so it outlasts a process.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

pub struct World {
    pub folder: PathBuf,
    pub second_draft: u64,
}

impl World {
    pub fn new(folder: impl Into<PathBuf>) -> io::Result<Self> {
        let folder = folder.into();
        std::fs::create_dir_all(&folder).map(|()| Self { folder, second_draft: 72_000 })
    }

    /// Whether this is the first time that anyone has made this mark.
    fn is_first(&self, mark: &str) -> io::Result<bool> {
        match std::fs::File::create_new(self.folder.join(mark)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            made => made.map(|_| true),
        }
    }

    /// The model says 24000 cents the first time that it is asked about a case, and 72000 ever after.
    pub fn draft(&self, case: &str) -> io::Result<u64> {
        Ok(if self.is_first(&format!("drafted {case}"))? { 24_000 } else { self.second_draft })
    }

    /// The bank pays once for each key. `BANK_DELAY_MS` makes it slow to say so.
    pub async fn pay(&self, cents: u64, key: &str) -> io::Result<u64> {
        self.is_first(&format!("paid {cents} {key}"))?;
        let delay = std::env::var("BANK_DELAY_MS").ok().and_then(|ms| ms.parse().ok());
        tokio::time::sleep(Duration::from_millis(delay.unwrap_or(0))).await;
        Ok(cents)
    }
}
