//! The statements for the rows around a thread.

use std::ops::Range;

use rusqlite::{Connection, Result};
use state_core::store::{ListQuery, Row, RowChanges};

use super::statement::{all, body, clamp, execute, one};

const ROWS: &str = "SELECT thread, key, list, rank, body FROM state_rows";

fn row(stored: &rusqlite::Row<'_>) -> Result<Row> {
    let mut row = Row::default();
    (row.thread, row.key, row.body) = (stored.get(0)?, stored.get(1)?, body(stored, 4)?);
    let rank = stored.get::<_, Option<i64>>(3)?.map(i64::unsigned_abs);
    row.list = stored.get::<_, Option<String>>(2)?.zip(rank);
    Ok(row)
}

/// `order` is `ASC` or `DESC`.
pub fn range(
    db: &Connection,
    thread: &str,
    keys: &Range<String>,
    order: &str,
    limit: usize,
) -> Result<Vec<Row>> {
    let sql = format!(
        "{ROWS} WHERE thread = ?1 AND key >= ?2 AND key < ?3 ORDER BY key {order} LIMIT ?4"
    );
    all(db, &sql, (thread, &keys.start, &keys.end, clamp(limit)), row)
}

pub fn listed(db: &Connection, query: &ListQuery) -> Result<Vec<Row>> {
    let ListQuery { list, after: (rank, thread), until, limit, .. } = query;
    let sql = format!(
        "{ROWS} WHERE list = ?1 AND (rank, thread) > (?2, ?3) AND rank <= ?4 ORDER BY rank, thread LIMIT ?5"
    );
    all(db, &sql, (list, clamp(*rank), thread, clamp(*until), clamp(*limit)), row)
}

pub fn count(db: &Connection, list: &str, limit: usize) -> Result<usize> {
    let sql = "SELECT count(*) FROM (SELECT 1 FROM state_rows WHERE list = ?1 LIMIT ?2)";
    let count = one(db, sql, (list, clamp(limit)), |row| row.get::<_, u32>(0))?;
    Ok(count.unwrap_or(0) as usize)
}

pub fn owners(db: &Connection, after: &str, limit: usize) -> Result<Vec<String>> {
    let sql = "SELECT DISTINCT thread FROM state_rows WHERE thread > ?1 ORDER BY thread LIMIT ?2";
    all(db, sql, (after, clamp(limit)), |row| row.get(0))
}

pub fn are_as_expected(db: &Connection, thread: &str, changes: &RowChanges) -> Result<bool> {
    for (key, expected) in &changes.expect {
        let sql = "SELECT body FROM state_rows WHERE thread = ?1 AND key = ?2";
        if one(db, sql, (thread, key), |row| body(row, 0))? != *expected {
            return Ok(false);
        }
    }
    Ok(true)
}

pub fn apply(db: &Connection, thread: &str, changes: &RowChanges) -> Result<()> {
    for keys in &changes.remove {
        let sql = "DELETE FROM state_rows WHERE thread = ?1 AND key >= ?2 AND key < ?3";
        execute(db, sql, (thread, &keys.start, &keys.end))?;
    }
    let insert = |sql: &str, row: &Row| {
        let (list, rank) = row.list.as_ref().map(|(list, rank)| (list, clamp(*rank))).unzip();
        execute(db, sql, (thread, &row.key, list, rank, &row.body)).map(drop)
    };
    // A REPLACE would delete the row and add another, which writes more pages.
    let put = "INSERT INTO state_rows VALUES (?1, ?2, ?3, ?4, ?5)
        ON CONFLICT (thread, key) DO UPDATE SET list = ?3, rank = ?4, body = ?5";
    changes.put.iter().try_for_each(|row| insert(put, row))?;
    let append = "INSERT INTO state_rows
        SELECT ?1, ?2 || printf('%010d', coalesce(substr(max(key), -10) + 1, 0)), ?3, ?4, ?5
        FROM state_rows WHERE thread = ?1 AND key >= ?2 AND key < ?2 || char(127)";
    changes.append.iter().try_for_each(|row| insert(append, row))
}
