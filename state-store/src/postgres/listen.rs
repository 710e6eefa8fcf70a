//! Hears of the changes that other processes make to rows.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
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
                bell.upgrade().inspect(|bell| bell.set_hears_all(false));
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
        let is_listening = AtomicBool::new(false);
        let hear = async {
            while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let (AsyncMessage::Notification(news), Some(bell)) = (message?, bell.upgrade()) {
                    bell.ring(news.payload());
                    // A pooler accepts `LISTEN` and then passes nothing on, so only news proves that it works.
                    bell.set_hears_all(is_listening.load(Relaxed));
                }
            }
            Ok(())
        };
        let begin = async {
            client.batch_execute(&format!("LISTEN {CHANNEL}")).await?;
            is_listening.store(true, Relaxed);
            Ok(())
        };
        try_join(hear, begin).await.map(drop)
    }
}
