//! Setting up and cleaning a file, and saying why a call on it failed.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

/// How long to wait for another process's transaction.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn configured(connection: Connection) -> rusqlite::Result<Connection> {
    // rusqlite's own `busy_timeout` does not link with a SQLite before 3.44, such as Debian 12's.
    connection.pragma_update(None, "busy_timeout", PATIENCE.as_millis() as i64)?;
    connection.set_prepared_statement_cache_capacity(64);
    // SQLite would otherwise parse and plan a statement again each time that a `LIMIT` is bound.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(connection)
}

pub fn writable(path: &Path, may_create: bool) -> Result<Connection, String> {
    let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    flags.set(OpenFlags::SQLITE_OPEN_CREATE, may_create);
    let connection =
        Connection::open_with_flags(path, flags).and_then(configured).map_err(explain)?;
    // Before any statement, which would leave a log that belongs to this user.
    if connection.is_readonly(rusqlite::MAIN_DB).map_err(explain)? {
        return Err(
            "the file is read-only; make it writable, or open it with `Access::Read`".into()
        );
    }
    // On macOS, without `fullfsync`, a sync leaves the data in the drive's cache.
    let settings = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON";
    connection.execute_batch(settings).map_err(explain)?;
    Ok(connection)
}

/// Changing the journal mode can fail as busy without waiting, when two processes start at once.
pub fn use_wal(connection: &Connection) -> rusqlite::Result<()> {
    let started = Instant::now();
    loop {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && started.elapsed() < PATIENCE =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return result,
        }
    }
}

/// Deleted text stays in free space and in the log until both are written afresh.
pub fn scrub(db: &Connection) -> Result<(), String> {
    db.execute_batch("PRAGMA synchronous = FULL; DELETE FROM state_cache; VACUUM")
        .map_err(explain)?;
    let is_held = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
    match is_held.map_err(explain)? {
        false => Ok(()),
        true => Err("another process has kept its log in use for 30 seconds, so deleted text is \
            still there; scrub again once that is done"
            .into()),
    }
}

pub fn explain(error: rusqlite::Error) -> String {
    let advice = match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => "; check the path",
        Some(ErrorCode::CannotOpen) => "; check that its folder exists and may be written",
        Some(ErrorCode::ReadOnly) => "; make the file and its folder writable",
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            "; check that the disk has room, then resume"
        }
        Some(ErrorCode::DatabaseCorrupt) => "; restore it from a backup",
        Some(ErrorCode::DatabaseBusy) => "; another process has held it for 30 seconds",
        _ => "",
    };
    format!("{error}{advice}")
}
