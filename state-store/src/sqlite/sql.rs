//! The statements behind each method of the store.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, Error, Result, Row};
use state_core::store::{Acquire, Acquired, Batch, QuestionRow, RowChanges, Written};
use state_core::{Status, ThreadInfo};

use super::rows;
use super::statement::{all, body, clamp, execute, one};

/// Each with its step.
type Records = Vec<(u64, Vec<u8>)>;

/// How many slots each thread has.
const SLOTS: i64 = 1 << 32;

/// The largest record that goes out with a lease. Every other write waits while it is read.
const SMALL: usize = 64 << 10;

/// `end_step` comes through the `*`, since a reader may have a file of format 1, which lacks it.
const INFO: &str = "SELECT id, uid, status, base, updated_at, token IS NOT NULL, expires_at,
    (SELECT min(slot) FROM state_records WHERE slot >= key << 32 AND slot < (key + 1) << 32),
    (SELECT max(slot) FROM state_records WHERE slot >= key << 32 AND slot < (key + 1) << 32),
    * FROM state_threads";

fn now() -> i64 {
    clamp(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis())
}

fn after(duration: Duration) -> i64 {
    now().saturating_add(clamp(duration.as_millis()))
}

fn step_of(slot: i64) -> u64 {
    (slot % SLOTS).unsigned_abs()
}

pub fn version(db: &Connection) -> Result<Option<i64>> {
    match one(db, "SELECT 1 FROM sqlite_master WHERE name = 'state_format'", [], |_| Ok(()))? {
        Some(()) => one(db, "SELECT version FROM state_format", [], |row| row.get(0)),
        None => Ok(None),
    }
}

/// Where a thread's steps end. Its newest records may be lost, and then its row knows better. A
/// process of format 1 that still has the file open adds records and leaves the row behind.
fn end_of_steps(stated: i64, last_slot: Option<i64>) -> u64 {
    last_slot.map_or(0, |last| step_of(last) + 1).max(stated.unsigned_abs())
}

fn info(row: &Row<'_>) -> Result<ThreadInfo> {
    let mut info = ThreadInfo::default();
    (info.id, info.uid) = (row.get(0)?, row.get(1)?);
    // One damaged row must not fail the list of all threads.
    info.status = row
        .get_ref(2)?
        .as_str()
        .ok()
        .and_then(|status| status.parse().ok())
        .unwrap_or(Status::Stopped);
    (info.base, info.updated_at) =
        (row.get::<_, i64>(3)?.unsigned_abs(), row.get::<_, i64>(4)?.unsigned_abs());
    info.held = row.get(5)? && row.get::<_, Option<i64>>(6)?.is_none_or(|expires| now() < expires);
    let stated_end = match row.get("end_step") {
        Err(Error::InvalidColumnName(_)) => 0,
        stated => stated?,
    };
    let first = row.get::<_, Option<i64>>(7)?.map_or(info.base, step_of);
    info.steps = first..end_of_steps(stated_end, row.get(8)?);
    Ok(info)
}

pub fn thread(db: &Connection, id: &str) -> Result<Option<ThreadInfo>> {
    one(db, &format!("{INFO} WHERE id = ?1"), [id], info)
}

pub fn threads(
    db: &Connection,
    after: &str,
    status: Option<Status>,
    limit: usize,
) -> Result<Vec<ThreadInfo>> {
    let sql = format!("{INFO} WHERE id > ?1 AND (?2 IS NULL OR status = ?2) ORDER BY id LIMIT ?3");
    all(db, &sql, (after, status.map(|status| status.to_string()), clamp(limit)), info)
}

pub fn records(
    db: &Connection,
    thread: &str,
    steps: &Range<u64>,
    max_bytes: usize,
) -> Result<Records> {
    let sql = "SELECT slot, body FROM state_threads CROSS JOIN state_records
        WHERE id = ?1 AND slot >= (key << 32) + ?2 AND slot < (key << 32) + ?3 AND length(body) <= ?4
        ORDER BY slot";
    let [start, end] = [steps.start, steps.end].map(|step| clamp(step).min(SLOTS));
    all(db, sql, (thread, start, end, clamp(max_bytes)), |row| {
        Ok((step_of(row.get(0)?), body(row, 1)?))
    })
}

pub fn small_records(
    db: &Connection,
    wanted: &[(String, Range<u64>)],
    max_bytes: usize,
) -> Result<Vec<Records>> {
    // Locking once for all of them is most of the gain.
    let _snapshot = db.unchecked_transaction()?;
    wanted.iter().map(|(thread, steps)| records(db, thread, steps, max_bytes)).collect()
}

pub fn notes(db: &Connection, thread: &str, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
    let sql = "SELECT key, body FROM state_notes WHERE thread = ?1 AND key >= ?2 AND key < ?2 || char(127)";
    all(db, sql, (thread, prefix), |row| Ok((row.get(0)?, body(row, 1)?)))
}

/// `filter` is one of this crate's own conditions, never a user's text.
pub fn questions(
    db: &Connection,
    filter: &'static str,
    thread: &str,
    id: &str,
    limit: usize,
) -> Result<Vec<QuestionRow>> {
    let sql = format!(
        "SELECT thread, id, digest, open, body, answer IS NOT NULL, answer FROM state_questions WHERE {filter} ORDER BY thread, id LIMIT ?3"
    );
    all(db, &sql, (thread, id, clamp(limit)), |row| {
        let mut question = QuestionRow::default();
        (question.thread, question.id, question.digest) = (row.get(0)?, row.get(1)?, row.get(2)?);
        (question.open, question.body) = (row.get(3)?, body(row, 4)?);
        question.answer = row.get::<_, bool>(5)?.then(|| body(row, 6)).transpose()?;
        Ok(question)
    })
}

pub fn graph(db: &Connection, digest: &str) -> Result<Option<Vec<u8>>> {
    one(db, "SELECT body FROM state_graphs WHERE digest = ?1", [digest], |row| body(row, 0))
}

pub fn acquire(db: &Connection, request: &Acquire) -> Result<Acquired> {
    if let Some(uid) = &request.create {
        let sql = "INSERT INTO state_threads (id, uid, updated_at) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
        execute(db, sql, (&request.thread, uid, now()))?;
    }
    let sql = "UPDATE state_threads SET token = ?2, expires_at = ?3
        WHERE id = ?1 AND (token IS NULL OR expires_at <= ?4 OR token IN (?2, ?5) OR ?6)";
    let Acquire { thread: id, token, duration, replaces, take_over, .. } = request;
    let granted =
        execute(db, sql, (id, token, duration.map(after), now(), replaces, take_over))? == 1;
    Ok(match thread(db, id)? {
        Some(mut info) if granted => {
            if request.wants_last_record && !info.steps.is_empty() {
                let last = info.steps.end - 1..info.steps.end;
                info.last_record = records(db, id, &last, SMALL)?.pop().map(|(_, body)| body);
            }
            Acquired::Granted(info)
        }
        Some(_) => Acquired::Busy,
        None => Acquired::NoThread,
    })
}

pub fn write(db: &Connection, batch: &Batch) -> Result<Written> {
    let sql = "SELECT key, end_step, (SELECT max(slot) FROM state_records WHERE slot >= key << 32 AND slot < (key + 1) << 32)
        FROM state_threads WHERE id = ?1 AND token = ?2";
    let held = one(db, sql, (&batch.thread, &batch.token), |row| {
        Ok((row.get::<_, i64>(0)?, end_of_steps(row.get(1)?, row.get(2)?)))
    })?;
    let Some((key, end)) = held else { return Ok(Written::LeaseLost) };
    if batch.expect_end.is_some_and(|expected| expected != end)
        || !rows::are_as_expected(db, &batch.thread, &batch.rows)?
    {
        return Ok(Written::Stale);
    }
    for (note, expected) in &batch.expect_notes {
        let sql = "SELECT body FROM state_notes WHERE thread = ?1 AND key = ?2";
        if one(db, sql, (&batch.thread, note), |row| body(row, 0))? != *expected {
            return Ok(Written::Stale);
        }
    }
    rows::apply(db, &batch.thread, &batch.rows)?;
    if batch.rows.deletes_thread {
        delete(db, &batch.thread)?;
    } else if batch.release && end == 0 && batch.records.is_empty() {
        delete_journal(db, &batch.thread)?;
    } else {
        write_records(db, key, batch)?;
        write_open_step(db, batch)?;
        write_summary(db, key, batch)?;
    }
    Ok(Written::Done)
}

fn write_records(db: &Connection, key: i64, batch: &Batch) -> Result<()> {
    let slot = |step: u64| {
        let slot = key
            .checked_mul(SLOTS)
            .zip(u32::try_from(step).ok())
            .map(|(first, step)| first + i64::from(step));
        slot.ok_or_else(|| Error::ToSqlConversionFailure("a thread has at most 2^32 steps".into()))
    };
    for (digest, body) in &batch.graphs {
        execute(
            db,
            "INSERT INTO state_graphs VALUES (?1, ?2) ON CONFLICT DO NOTHING",
            (digest, body),
        )?;
    }
    for (step, body) in &batch.records {
        execute(db, "INSERT OR REPLACE INTO state_records VALUES (?1, ?2)", (slot(*step)?, body))?;
    }
    if let Some(step) = batch.prune_before {
        execute(
            db,
            "DELETE FROM state_records WHERE slot >= ?1 AND slot < ?2",
            (slot(0)?, slot(step)?),
        )?;
    }
    Ok(())
}

fn write_open_step(db: &Connection, batch: &Batch) -> Result<()> {
    let thread = &batch.thread;
    for QuestionRow { id, digest, open, body, answer, keeps_answer, .. } in &batch.questions {
        let sql = "INSERT INTO state_questions VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (thread, id) DO UPDATE
            SET digest = ?3, open = ?4, body = ?5, answer = coalesce(CASE WHEN ?7 THEN answer END, ?6)";
        execute(db, sql, (thread, id, digest, open, body, answer, keeps_answer))?;
    }
    if batch.close_step {
        execute(db, "DELETE FROM state_notes WHERE thread = ?1", [thread])?;
        execute(db, "UPDATE state_questions SET open = 0 WHERE thread = ?1 AND open", [thread])?;
    }
    for (key, body) in &batch.notes {
        match body {
            Some(body) => execute(
                db,
                "INSERT OR REPLACE INTO state_notes VALUES (?1, ?2, ?3)",
                (thread, key, body),
            )?,
            None => execute(
                db,
                "DELETE FROM state_notes WHERE thread = ?1 AND key = ?2",
                (thread, key),
            )?,
        };
    }
    Ok(())
}

fn write_summary(db: &Connection, key: i64, batch: &Batch) -> Result<()> {
    if let Some(last) = batch.records.iter().map(|(step, _)| *step).max() {
        let sql = "UPDATE state_threads SET end_step = max(end_step, ?2 + 1) WHERE key = ?1";
        execute(db, sql, (key, clamp(last)))?;
    }
    if batch.base.is_some() || batch.status.is_some() || batch.renew.is_some() || batch.release {
        let sql = "UPDATE state_threads SET base = coalesce(?2, base), status = coalesce(?3, status),
            updated_at = CASE WHEN ?3 IS NULL THEN updated_at ELSE ?4 END,
            expires_at = coalesce(?5, expires_at), token = CASE WHEN ?6 THEN NULL ELSE token END WHERE key = ?1";
        let status = batch.status.map(|status| status.to_string());
        execute(
            db,
            sql,
            (key, batch.base.map(clamp), status, now(), batch.renew.map(after), batch.release),
        )?;
    }
    Ok(())
}

pub fn change_rows(db: &Connection, thread: &str, changes: &RowChanges) -> Result<bool> {
    if !rows::are_as_expected(db, thread, changes)? {
        return Ok(false);
    }
    for QuestionRow { id, digest, .. } in &changes.answers {
        let sql = "SELECT 1 FROM state_questions WHERE thread = ?1 AND id = ?2 AND digest = ?3 AND open AND answer IS NULL";
        if one(db, sql, (thread, id, digest), |_| Ok(()))?.is_none() {
            return Ok(false);
        }
    }
    for QuestionRow { id, answer, .. } in &changes.answers {
        execute(
            db,
            "UPDATE state_questions SET answer = ?3 WHERE thread = ?1 AND id = ?2",
            (thread, id, answer),
        )?;
    }
    rows::apply(db, thread, changes)?;
    Ok(!changes.deletes_thread || delete(db, thread)?)
}

fn delete(db: &Connection, thread: &str) -> Result<bool> {
    let rows = execute(db, "DELETE FROM state_rows WHERE thread = ?1", [thread])?;
    Ok(delete_journal(db, thread)? || rows > 0)
}

fn delete_journal(db: &Connection, thread: &str) -> Result<bool> {
    let key = one(db, "DELETE FROM state_threads WHERE id = ?1 RETURNING key", [thread], |row| {
        row.get::<_, i64>(0)
    })?;
    execute(
        db,
        "DELETE FROM state_records WHERE slot >= ?1 << 32 AND slot < (?1 + 1) << 32",
        [key],
    )?;
    execute(db, "DELETE FROM state_notes WHERE thread = ?1", [thread])?;
    execute(db, "DELETE FROM state_questions WHERE thread = ?1", [thread])?;
    Ok(key.is_some())
}

pub fn cached(db: &Connection, key: &str) -> Result<Option<Vec<u8>>> {
    one(db, "SELECT body FROM state_cache WHERE key = ?1", [key], |row| body(row, 0))
}

/// Each new result clears away a few that have expired.
pub fn put_cached(db: &Connection, key: &str, result: &[u8], keep_for: Duration) -> Result<()> {
    let sql = "DELETE FROM state_cache WHERE key IN (SELECT key FROM state_cache WHERE expires_at < ?1 LIMIT 16)";
    execute(db, sql, [now()])?;
    let expiry = now().saturating_add(clamp(keep_for.as_millis()));
    execute(db, "INSERT OR REPLACE INTO state_cache VALUES (?1, ?2, ?3)", (key, result, expiry))
        .map(drop)
}
