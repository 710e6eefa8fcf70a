//! Goes through the threads that a caller may read, the newest first.

use std::collections::VecDeque;

use state_core::extra_row::{self, Origin};
use state_core::tenant::prefix_in;

use crate::access::identity::Action;
use crate::api_error::Result;
use crate::app::Caller;
use crate::request::{Object, Page, contains};
use crate::thread::{NEWEST, Thread, ThreadStatus};

const PAGE: usize = 128;

/// Where the next ids come from.
enum Source {
    /// The list of those that servers have made, after this rank and id.
    Made(Option<(u64, String)>),
    /// The store, after this id. These have no time of creation, so they come last.
    Others(String),
    Spent,
}

pub struct Listing<'a> {
    caller: &'a Caller,
    source: Source,
    ids: VecDeque<String>,
    /// What their ids must contain.
    pub text: String,
    pub status: Option<ThreadStatus>,
}

impl<'a> Listing<'a> {
    /// Those that have this metadata and, if any are given, one of these ids.
    pub async fn new(
        caller: &'a Caller,
        metadata: &Object,
        ids: Option<Vec<String>>,
    ) -> Result<Self> {
        let (text, is_tagged) = (String::new(), ids.is_none());
        let ids = match ids {
            None if metadata.is_empty() => {
                return Ok(Self {
                    caller,
                    source: Source::Made(None),
                    ids: VecDeque::new(),
                    text,
                    status: None,
                });
            }
            None => tagged(caller, metadata).await?,
            Some(ids) => ids,
        };
        let mut dated = std::collections::BTreeSet::new();
        for id in ids {
            let thread = caller.look_up(&id).await?;
            if is_tagged || contains(&thread.metadata_if_readable().await?, metadata) {
                dated.insert((
                    std::cmp::Reverse(thread.origin().map(|origin| origin.created_at)),
                    id,
                ));
            }
        }
        Ok(Self {
            caller,
            source: Source::Spent,
            ids: dated.into_iter().map(|(_, id)| id).collect(),
            text,
            status: None,
        })
    }

    pub async fn page(mut self, page: Page) -> Result<Vec<Thread>> {
        let mut found = Vec::new();
        for at in 0..page.end() {
            let Some(thread) = self.next().await? else { break };
            found.extend((at >= page.offset).then_some(thread));
        }
        Ok(found)
    }

    pub async fn next(&mut self) -> Result<Option<Thread>> {
        loop {
            let Some(id) = self.ids.pop_front() else {
                match self.source {
                    Source::Spent => return Ok(None),
                    _ => self.read_on().await?,
                }
                continue;
            };
            if !id.contains(&self.text) {
                continue;
            }
            let thread = self.caller.look_up(&id).await?;
            // An operator also sees the threads that are on the lists of tenants.
            let was_listed = matches!(self.source, Source::Others(_)) && prefix_in(&id).is_none();
            let is_left_out = thread.origin().is_some_and(|origin| match origin.is_temporary {
                true => thread.status() == ThreadStatus::Idle,
                false => was_listed,
            });
            let is_wanted =
                thread.exists() && self.status.is_none_or(|status| status == thread.status());
            if is_wanted && !is_left_out && thread.may(Action::Read).await? {
                return Ok(Some(thread));
            }
        }
    }

    async fn read_on(&mut self) -> Result<()> {
        let (threads, prefix) = (&self.caller.app.threads, self.caller.identity.stored_id(""));
        let stored: Vec<String> = match &self.source {
            Source::Made(after) => {
                let after = after.as_ref().map(|(rank, id)| (*rank, id.as_str()));
                let page =
                    extra_row::listed::<Origin>(threads, &self.caller.list(NEWEST), after, PAGE)
                        .await?;
                let page = Vec::from_iter(page);
                self.source = match page.last() {
                    Some((rank, id, _)) => Source::Made(Some((*rank, id.clone()))),
                    None => Source::Others(prefix),
                };
                // One whose origin cannot be read comes with those that have none.
                page.into_iter().filter_map(|(_, id, origin)| origin.and(Some(id))).collect()
            }
            Source::Others(after) => {
                let mut page = threads.list(None, Some(after), PAGE).await?;
                page.retain(|info| info.id.starts_with(&prefix));
                self.source =
                    page.last().map_or(Source::Spent, |last| Source::Others(last.id.clone()));
                page.into_iter().map(|info| info.id).collect()
            }
            Source::Spent => Vec::new(),
        };
        self.ids.extend(stored.iter().filter_map(|id| self.caller.id_of(id)).map(String::from));
        Ok(())
    }
}

async fn tagged(caller: &Caller, metadata: &Object) -> Result<Vec<String>> {
    let prefix = caller.identity.stored_id("");
    let (mut found, mut after) = (Vec::new(), prefix.clone());
    loop {
        let page = caller.app.threads.search(metadata, Some(&after), PAGE).await?;
        found.extend(page.iter().filter_map(|id| caller.id_of(id)).map(String::from));
        match page.into_iter().nth(PAGE - 1).filter(|last| last.starts_with(&prefix)) {
            Some(last) => after = last,
            None => return Ok(found),
        }
    }
}
