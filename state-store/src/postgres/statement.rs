//! Running one statement, in which `@` stands for the schema.
//!
//! All are sent with their parameters' types and are never prepared, since a transaction pooler
//! may hand each one to another server connection.

use std::time::Duration;

use tokio_postgres::{Client, Error, IsolationLevel, Row, Transaction};

pub type Result<T> = std::result::Result<T, Error>;

pub struct Db<'a, C> {
    pub client: &'a C,
    pub schema: &'a str,
}

macro_rules! query {
    ($db:expr, $sql:expr $(, $value:expr => $ty:ident)* $(,)?) => {
        $db.client.query_typed(&$sql.replace('@', $db.schema), &[$((&$value as &(dyn tokio_postgres::types::ToSql + Sync), tokio_postgres::types::Type::$ty)),*]).await?
    };
}
pub(super) use query;

/// Each statement must see what the transaction that it waited for has committed.
pub async fn begin(client: &mut Client) -> Result<Transaction<'_>> {
    client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await
}

pub fn seconds(duration: Option<Duration>) -> Option<f64> {
    duration.map(|duration| duration.as_secs_f64().min(1e10))
}

pub fn clamp(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub fn number(row: &Row, column: usize) -> Result<u64> {
    row.try_get(column).map(i64::unsigned_abs)
}
