//! Posts the end of a run to its `webhook`, at least once.
//!
//! A delivery is a row of the thread, on a list by when it is next due. It is stored before its run is, so
//! no crash leaves a run without it, and it finds the run by the request's key.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;
use state_core::extra_row::{self, ExtraRow, Filed};
use state_core::{Error, Segment};

use super::runs::Run;
use super::wait;
use crate::access::identity::{Action, Identity};
use crate::api_error::{ApiError, Result, if_found};
use crate::app::{App, Caller};
use crate::follow::Watcher;
use crate::ids;
use crate::thread::Thread;
use crate::webhooks::Webhooks;

const LIST: &str = "webhooks";
const EVERY: Duration = Duration::from_millis(500);
const AT_ONCE: usize = 32;

/// How long a delivery waits for its run to be stored. This and the next are in milliseconds.
const STORED_WITHIN: u64 = 600_000;

/// The wait after the first try. It outlasts the try, so that no other server makes one beside it.
const FIRST_RETRY: u64 = 20_000;

/// Each wait is twice the last, so these take two days.
const TRIES: u32 = 14;

#[derive(Clone, Serialize, Deserialize)]
struct Delivery {
    /// The name of its row, and its `webhook-id`.
    id: String,
    url: String,
    /// Whoever asked for it. It has what they may see.
    caller: Identity,
    /// The request's key and fingerprint.
    key: (String, String),
    /// The run and its segment, once they have been found. A key does not last as long as a run can.
    segment: Option<(u64, u32)>,
    created_at: u64,
    due_at: u64,
    tries: u32,
}

impl Thread {
    /// Has the end of the run that this key is about to start posted to the URL.
    pub async fn expect_delivery(&self, url: &str, key: (String, String)) -> Result<()> {
        let (id, now) = (ids::derived(&json!([self.journal.id(), key])), self.caller.app.now());
        let row = ExtraRow::read(&self.journal, &id).await?;
        let delivery = Delivery {
            id,
            url: url.into(),
            caller: self.caller.identity.clone(),
            key,
            segment: None,
            created_at: now,
            due_at: now,
            tries: 0,
        };
        // Whoever has come first has stored the same.
        row.replace(&delivery, Filed::On(LIST, now)).await?;
        Ok(())
    }
}

pub async fn deliver_all(app: &Arc<App>) {
    let Some(webhooks) = &app.webhooks else { return std::future::pending().await };
    let mut after = (0, String::new());
    loop {
        let listed =
            extra_row::listed::<Delivery>(&app.threads, LIST, Some((after.0, &after.1)), AT_ONCE)
                .await;
        let listed = listed.inspect_err(|error| tracing::warn!(%error, "webhooks were not listed"));
        let due = Vec::from_iter(
            listed.into_iter().flatten().take_while(|(due_at, ..)| *due_at <= app.now()),
        );
        let is_last = due.len() < AT_ONCE;
        after = due
            .last()
            .filter(|_| !is_last)
            .map(|(rank, thread, _)| (*rank, thread.clone()))
            .unwrap_or_default();
        let tried = due
            .into_iter()
            .filter_map(|(_, thread, delivery)| Some(try_one(app, webhooks, thread, delivery?.id)));
        for ApiError { detail, .. } in join_all(tried).await.into_iter().filter_map(Result::err) {
            tracing::warn!(detail, "a webhook was not delivered");
        }
        if is_last {
            tokio::time::sleep(EVERY).await;
        }
    }
}

async fn try_one(app: &Arc<App>, webhooks: &Webhooks, stored_id: String, id: String) -> Result<()> {
    let (journal, now) = (app.threads.journal(&stored_id), app.now());
    let row = ExtraRow::<Delivery>::read(&journal, &id).await?;
    let Some(mut delivery) = row.value.clone().filter(|delivery| delivery.due_at <= now) else {
        return Ok(());
    };
    let segment = match delivery.segment {
        Some((run, number)) => {
            if_found(journal.run_handle(run).info().await)?.and_then(|run| run.segment(number))
        }
        None => match journal.segment_with_key(&delivery.key.0, &delivery.key.1).await {
            Err(Error::KeyReused { .. }) => None,
            found => found?,
        },
    };
    let age = now.saturating_sub(delivery.created_at);
    if segment.is_none() && age > STORED_WITHIN {
        return Ok(row.remove().await?);
    } else if delivery.tries == TRIES {
        tracing::error!(
            thread = stored_id,
            id,
            "a webhook has failed {TRIES} times, and is given up"
        );
        return Ok(row.remove().await?);
    }
    delivery.segment = segment.as_ref().map(|segment| (segment.run.id, segment.number));
    let ended = segment.filter(Segment::has_ended);
    // The longer a run has taken, the more seldom it is looked at.
    delivery.due_at =
        now + if ended.is_some() { FIRST_RETRY << delivery.tries } else { (age / 8).min(60_000) };
    delivery.tries += u32::from(ended.is_some());
    let is_claimed = row.replace(&delivery, Filed::On(LIST, delivery.due_at)).await?;
    let Some(segment) = ended.filter(|_| is_claimed) else { return Ok(()) };

    let url = webhooks
        .admit(&delivery.url)
        .ok_or_else(|| ApiError::invalid("its address is no longer allowed"))?;
    let caller = Caller::without_request(app, delivery.caller);
    let thread = caller.open(caller.id_of(&stored_id).unwrap_or_default(), Action::Read).await?;
    let mut body = json!(Run::of(&thread, &segment).await);
    body["values"] = wait::result(&mut Watcher::new(&thread, segment).await?, true).await?;
    webhooks.post(url, &id, now, body.to_string()).await.map_err(ApiError::invalid)?;
    Ok(row.remove().await?)
}
