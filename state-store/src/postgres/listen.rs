//! Hears of the changes that other processes make to rows.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{select, try_join};
use state_core::store::Bell;
use tokio_postgres::{AsyncMessage, Error};

use super::connect::Servers;
use super::patience::DEFAULT_PATIENCE;

/// Where the topics of changes go. All schemas share it, since a needless ring does no harm.
pub const CHANNEL: &str = "state_rows";

const PAUSE: Duration = Duration::from_secs(1);

/// How to open a connection outside the pool.
pub struct Listener(pub Servers);

impl Listener {
    /// Rings the bell for as long as its store lives.
    pub async fn ring(self: Arc<Self>, bell: Weak<Bell>) {
        let listen = async {
            loop {
                // Whoever waits also polls, so a lost connection costs only time.
                let _ = self.listen(&bell).await;
                tokio::time::sleep(PAUSE).await;
            }
        };
        let store_is_gone = async {
            while bell.strong_count() > 0 {
                tokio::time::sleep(PAUSE).await;
            }
        };
        select(pin!(listen), pin!(store_is_gone)).await;
    }

    async fn listen(&self, bell: &Weak<Bell>) -> Result<(), Error> {
        let Ok(connected) = tokio::time::timeout(DEFAULT_PATIENCE, self.0.dial()).await else {
            return Ok(());
        };
        let (client, mut connection) = connected?;
        let hear = async {
            while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let (AsyncMessage::Notification(news), Some(bell)) = (message?, bell.upgrade()) {
                    bell.ring(news.payload());
                }
            }
            Ok(())
        };
        try_join(hear, client.batch_execute(&format!("LISTEN {CHANNEL}"))).await.map(drop)
    }
}
