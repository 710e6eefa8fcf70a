//! The statements that read the rows around a thread.

use std::ops::Range;

use state_core::store::{ListQuery, Row};
use tokio_postgres::GenericClient;

use super::statement::{Db, Result, clamp, number, query};

const ROWS: &str = "SELECT thread, key, list, rank, body FROM @.state_rows";

/// A list's rows in order, from rank `$2` to rank `$3`, and no more than `$4` of them.
///
/// The subqueries hide the numbers from the planner, which then walks the index. If it expected few
/// rows it would choose a bitmap scan, and fetch at each poll every row deleted since the last vacuum.
const IN_ORDER: &str = "list = $1 AND rank BETWEEN (SELECT $2) AND (SELECT $3) ORDER BY rank, thread LIMIT (SELECT $4)";

/// The longest vector that pgvector takes.
const MAX_DIMENSIONS: usize = 16_000;

fn row(stored: &tokio_postgres::Row) -> Result<Row> {
    let mut row = Row::default();
    (row.thread, row.key, row.body) = (stored.try_get(0)?, stored.try_get(1)?, stored.try_get(4)?);
    let rank = stored.try_get::<_, Option<i64>>(3)?.map(i64::unsigned_abs);
    row.list = stored.try_get::<_, Option<String>>(2)?.zip(rank);
    Ok(row)
}

impl<C: GenericClient + Sync> Db<'_, C> {
    pub async fn rows(
        &self,
        thread: &str,
        keys: &Range<String>,
        limit: &usize,
    ) -> Result<Vec<Row>> {
        let sql =
            format!("{ROWS} WHERE thread = $1 AND key >= $2 AND key < $3 ORDER BY key LIMIT $4");
        let found = query!(self, sql, thread => TEXT, keys.start => TEXT, keys.end => TEXT, clamp(*limit) => INT8);
        found.iter().map(row).collect()
    }

    pub async fn last_rows(
        &self,
        thread: &str,
        keys: &Range<String>,
        limit: &usize,
    ) -> Result<Vec<Row>> {
        let sql = format!(
            "{ROWS} WHERE thread = $1 AND key >= $2 AND key < $3 ORDER BY key DESC LIMIT $4"
        );
        let found = query!(self, sql, thread => TEXT, keys.start => TEXT, keys.end => TEXT, clamp(*limit) => INT8);
        found.iter().map(row).collect()
    }

    pub async fn rows_of_each(
        &self,
        wanted: &[(String, Range<String>, usize)],
    ) -> Result<Vec<Vec<Row>>> {
        if let [(thread, keys, limit)] = wanted {
            return Ok(vec![self.rows(thread, keys, limit).await?]);
        }
        let (threads, starts, ends, limits): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = wanted
            .iter()
            .map(|(thread, keys, limit)| (thread, &keys.start, &keys.end, clamp(*limit)))
            .collect();
        let sql = format!(
            "SELECT found.*, place - 1 FROM unnest($1, $2, $3, $4) WITH ORDINALITY AS wanted (id, first, beyond, most, place),
            LATERAL ({ROWS} WHERE thread = id AND key >= first AND key < beyond ORDER BY key LIMIT most) AS found"
        );
        let mut found = vec![Vec::new(); wanted.len()];
        for stored in query!(self, sql, threads => TEXT_ARRAY, starts => TEXT_ARRAY, ends => TEXT_ARRAY, limits => INT8_ARRAY)
        {
            found[number(&stored, 5)? as usize].push(row(&stored)?);
        }
        Ok(found)
    }

    pub async fn listed(&self, query: &ListQuery) -> Result<Vec<Row>> {
        let ListQuery { list, after: (rank, thread), until, limit, .. } = query;
        let sql = format!("{ROWS} WHERE (rank, thread) > ($2, $5) AND {IN_ORDER}");
        let found = query!(self, sql, list => TEXT, clamp(*rank) => INT8, clamp(*until) => INT8, clamp(*limit) => INT8, thread => TEXT);
        found.iter().map(row).collect()
    }

    pub async fn nearest(
        &self,
        thread: &str,
        target: &[f32],
        limit: &usize,
    ) -> Result<Option<Vec<Row>>> {
        let sql = "SELECT extnamespace::regnamespace::text FROM pg_extension
            WHERE extname = 'vector' AND has_schema_privilege(extnamespace, 'USAGE')";
        let Some(installed) = query!(self, sql).pop().filter(|_| target.len() <= MAX_DIMENSIONS)
        else {
            return Ok(None);
        };
        // The server has quoted this name.
        let home: &str = installed.try_get(0)?;
        let sql = format!(
            "{ROWS} WHERE thread = $1 AND embedding IS NOT NULL ORDER BY
            CASE WHEN cardinality(embedding) <> cardinality($2) THEN -1
            ELSE embedding::{home}.vector OPERATOR({home}.<=>) (SELECT $2::{home}.vector) END LIMIT $3"
        );
        let found =
            query!(self, sql, thread => TEXT, target => FLOAT4_ARRAY, clamp(*limit) => INT8);
        found.iter().map(row).collect::<Result<_>>().map(Some)
    }

    pub async fn count(&self, list: &str, limit: &usize) -> Result<usize> {
        let sql = format!(
            "SELECT count(*) FROM (SELECT FROM @.state_rows WHERE {IN_ORDER}) AS some_rows"
        );
        let counted =
            query!(self, sql, list => TEXT, 0_i64 => INT8, i64::MAX => INT8, clamp(*limit) => INT8);
        counted.first().map_or(Ok(0), |row| Ok(number(row, 0)? as usize))
    }

    pub async fn owners(&self, after: &str, limit: &usize) -> Result<Vec<String>> {
        let sql =
            "SELECT DISTINCT thread FROM @.state_rows WHERE thread > $1 ORDER BY thread LIMIT $2";
        query!(self, sql, after => TEXT, clamp(*limit) => INT8)
            .iter()
            .map(|row| row.try_get(0))
            .collect()
    }
}
