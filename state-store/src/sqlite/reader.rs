//! Reading a file without creating or changing any.
//!
//! SQLite makes a WAL database's log and index even for a read-only connection, and if they then
//! belong to another user the application cannot write. So a reader shares the index only if it is
//! there. Otherwise no process has the file open, and the reader takes no locks and checks after
//! each read that none has come.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, Result};

use super::connection::configured;

pub struct Reader {
    /// Only a drop takes it.
    connection: Option<Connection>,
    /// For a connection that takes no locks: its file, and how that was before it was opened.
    unlocked: Option<(PathBuf, Files)>,
}

/// The size of each file that is there, and when it was last written.
#[derive(PartialEq)]
struct Files {
    main: Option<(u64, SystemTime)>,
    log: Option<(u64, SystemTime)>,
    has_index: bool,
}

impl Files {
    fn of(path: &Path) -> Self {
        let stamp = |suffix: &str| {
            let mut name = path.as_os_str().to_owned();
            name.push(suffix);
            let found = std::fs::metadata(name).ok()?;
            Some((found.len(), found.modified().ok()?))
        };
        Self { main: stamp(""), log: stamp("-wal"), has_index: stamp("-shm").is_some() }
    }
}

impl From<Connection> for Reader {
    fn from(connection: Connection) -> Self {
        Self { connection: Some(connection), unlocked: None }
    }
}

impl Reader {
    /// `path` has no symbolic links, since the log lies beside the real file.
    pub fn open(path: &Path) -> Result<Self> {
        let files = Files::of(path);
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        if files.log.is_some() && files.has_index {
            return configured(Connection::open_with_flags(path, flags)?).map(Self::from);
        }
        let has_log = files.log.is_some_and(|(bytes, _)| bytes > 0);
        let option = match has_log {
            false => "immutable=1",
            true if cfg!(windows) => "vfs=win32-none",
            true => "vfs=unix-none",
        };
        let uri = format!("file:{}?{option}", escaped(path));
        let connection = Connection::open_with_flags(uri, flags | OpenFlags::SQLITE_OPEN_URI)?;
        // In this mode the log's index is built in memory.
        connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        Ok(Self { connection: Some(configured(connection)?), unlocked: Some((path.into(), files)) })
    }

    pub fn read<T>(&mut self, query: impl Fn(&Connection) -> Result<T>) -> Result<T> {
        loop {
            let read = self.connection.as_ref().map_or(Err(rusqlite::Error::InvalidQuery), &query);
            match &self.unlocked {
                Some((path, files)) if Files::of(path) != *files => *self = Self::open(path)?,
                _ => return read,
            }
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // Closing a file drops all of a process's locks on it. SQLite guards against that, but not
        // for a `-none` connection, and the writer that has come may be in this process.
        if let Some((path, Files { log: Some((1.., _)), .. })) = &self.unlocked
            && Files::of(path).has_index
        {
            std::mem::forget(self.connection.take());
        }
    }
}

fn escaped(path: &Path) -> String {
    path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02X}")).collect()
}
