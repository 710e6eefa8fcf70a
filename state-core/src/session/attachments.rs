//! Stores a node's attachments, and keeps a step from naming one that its thread lacks.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::writer::{StepWriter, detached, send};
use crate::error::Error;
use crate::journal::attachment::named_in;
use crate::journal::record::{CallStatus, Record};
use crate::journal::row_keys as keys;
use crate::store::contract::Batch;
use crate::store::rows::Row;

impl StepWriter {
    /// Under the lease, so that a thread that has been deleted is left with no rows.
    pub async fn put_rows(self: &Arc<Self>, rows: Vec<Row>) -> Result<(), Error> {
        let Some(lease) = &self.lease else { return Ok(()) };
        let (writer, held, mut batch) = (self.clone(), lease.clone(), Batch::default());
        batch.rows.put = rows;
        let write = async move { send(&mut writer.turn().await, &held, batch, false).await };
        detached(lease, write).await.map(drop)
    }

    /// Only a holder of the lease removes attachments, so what this finds stays.
    pub(super) async fn check_attachments(&self, record: &Record) -> Result<(), Error> {
        let Some(journal) = self.journal() else { return Ok(()) };
        let on_memories = record.calls.iter().filter(|call| call.memory.is_some());
        let kept = on_memories.filter(|call| call.status == CallStatus::Committed);
        let records = kept.flat_map(|call| &call.records).chain([record]);
        let writes = records.flat_map(|record| &record.effects).map(|effect| {
            let what = format!("the write of `{}` to `{}`", effect.by, effect.field);
            (what, serde_json::to_vec(&effect.change))
        });
        let sends = ("the argument of a Send".into(), serde_json::to_vec(&record.next.args));
        let mut found = BTreeSet::new();
        for (what, json) in Vec::from_iter(writes.chain([sends])) {
            for hash in Vec::from_iter(named_in(&json.unwrap_or_default()).map(String::from)) {
                if found.insert(hash.clone())
                    && journal.row(&keys::attachment(&hash)).await?.is_none()
                {
                    let reason = format!(
                        "thread {:?} does not have its attachment {hash}; `attach` the bytes to this thread",
                        journal.id()
                    );
                    return Err(Error::unstorable(what, reason));
                }
            }
        }
        Ok(())
    }
}
