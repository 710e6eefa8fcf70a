//! Making and upgrading the tables.

use tokio_postgres::GenericClient;

use super::statement::{Db, Result, query};
use crate::Setup;

const UPGRADES: &[&str] = &[include_str!("upgrade_2.sql"), include_str!("upgrade_3.sql")];

const TABLES: &[&str] = &[
    "state_format",
    "state_threads",
    "state_records",
    "state_notes",
    "state_questions",
    "state_graphs",
    "state_receipts",
    "state_cache",
    "state_rows",
];

/// Supabase's HTTP API acts as these, and by default they get all rights to each new table in `public`.
const API_ROLES: &[&str] = &["anon", "authenticated"];

impl<C: GenericClient + Sync> Db<'_, C> {
    pub async fn version(&self, schema: &str) -> Result<Option<i64>> {
        let sql = "SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'state_format'";
        if query!(self, sql, schema => TEXT).is_empty() {
            return Ok(None);
        }
        query!(self, "SELECT version FROM @.state_format")
            .first()
            .map(|row| row.try_get(0))
            .transpose()
    }

    /// Until the transaction ends, so that processes that start together take turns.
    pub async fn lock_migrations(&self) -> Result<()> {
        query!(self, "SELECT pg_advisory_xact_lock(hashtext('state-store'), hashtext($1))::text", self.schema => TEXT);
        Ok(())
    }

    pub async fn create(&self, schema: &str) -> Result<()> {
        // `IF NOT EXISTS` would need the right to create schemas even when this one is there.
        if query!(self, "SELECT FROM pg_namespace WHERE nspname = $1", schema => TEXT).is_empty() {
            query!(self, "CREATE SCHEMA @");
        }
        self.client.batch_execute(&include_str!("schema.sql").replace('@', self.schema)).await?;
        self.upgrade(schema, 1).await?;
        for role in self.api_roles().await? {
            for table in self.own_tables(schema).await? {
                query!(self, format!("REVOKE ALL ON @.{table} FROM {role}"));
            }
        }
        Ok(())
    }

    pub async fn upgrade(&self, schema: &str, from: i64) -> Result<()> {
        // Under a publication of all tables, one with no primary key cannot otherwise be updated.
        query!(self, "ALTER TABLE @.state_format REPLICA IDENTITY FULL");
        for script in Setup::upgrades(from, UPGRADES).iter().chain([&include_str!("change.sql")]) {
            self.client.batch_execute(&script.replace('@', self.schema)).await?;
        }
        if self.api_roles().await?.is_empty() {
            return Ok(());
        }
        // This outlasts a later `GRANT ON ALL TABLES`, and takes nothing from any other role.
        for table in self.own_tables(schema).await? {
            query!(self, format!("ALTER TABLE @.{table} ENABLE ROW LEVEL SECURITY"));
            query!(self, format!("DROP POLICY IF EXISTS state_no_api ON @.{table}"));
            query!(
                self,
                format!(
                    "CREATE POLICY state_no_api ON @.{table} USING (current_user <> ALL ('{{{}}}'))",
                    API_ROLES.join(",")
                )
            );
        }
        Ok(())
    }

    async fn api_roles(&self) -> Result<Vec<String>> {
        let sql = "SELECT rolname::text FROM pg_roles WHERE rolname = ANY($1) AND rolname <> current_user";
        query!(self, sql, API_ROLES => TEXT_ARRAY).iter().map(|row| row.try_get(0)).collect()
    }

    /// Those that this role may alter, and whose rows nobody has guarded in a way of their own.
    async fn own_tables(&self, schema: &str) -> Result<Vec<String>> {
        let sql = "SELECT tablename::text FROM pg_tables AS own
            WHERE schemaname = $1 AND tablename = ANY($2) AND pg_has_role(tableowner, 'USAGE')
            AND (NOT rowsecurity OR EXISTS (SELECT FROM pg_policies
                WHERE (schemaname, tablename, policyname) = ($1, own.tablename, 'state_no_api')))";
        query!(self, sql, schema => TEXT, TABLES => TEXT_ARRAY)
            .iter()
            .map(|row| row.try_get(0))
            .collect()
    }
}
