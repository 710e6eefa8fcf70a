//! Tells other processes of changes to rows, without making commits wait for each other.
//!
//! A transaction that has called `NOTIFY` holds one lock of the whole server until its commit is
//! synced, so no two of them share a sync. Only one change at a time therefore announces itself.
//! The topics of the others follow together, in a statement that writes nothing.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio_postgres::types::Type;

use super::listen::CHANNEL;
use super::patience::Connections;

/// How long the topics of a busy store are gathered.
const GATHER: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Notifier {
    turn: tokio::sync::Mutex<()>,
    unsent: Mutex<BTreeSet<String>>,
}

impl Notifier {
    /// The right to announce topics in a change's own transaction, if no other change has it.
    pub fn try_turn(&self) -> Option<impl Send + '_> {
        self.turn.try_lock().ok()
    }

    /// For a change that is committed. Whoever waits also polls, so a failure costs only time.
    pub fn announce_soon(self: &Arc<Self>, topics: &[String], connections: &Connections) {
        let mut unsent = self.unsent();
        let is_first = unsent.is_empty() && !topics.is_empty();
        unsent.extend(topics.iter().cloned());
        if is_first {
            tokio::spawn(self.clone().announce(connections.clone()));
        }
    }

    async fn announce(self: Arc<Self>, connections: Connections) {
        tokio::time::sleep(GATHER).await;
        let topics = Vec::from_iter(std::mem::take(&mut *self.unsent()));
        let announced = connections.try_once(&topics, |client, topics| {
            Box::pin(async move {
                let sql = "SELECT count(pg_notify($1, topic)) FROM unnest($2) AS topic";
                client.query_typed(sql, &[(&CHANNEL, Type::TEXT), (topics, Type::TEXT_ARRAY)]).await
            })
        });
        announced.await;
    }

    fn unsent(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.unsent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
