//! Goes through the threads that a caller may read, the newest first.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet, VecDeque};

use state_core::index::{Index, IndexReader};

use crate::access::Reach;
use crate::access::identity::Action;
use crate::api_error::{Result, if_readable};
use crate::app::Caller;
use crate::request::{Object, Page, contains};
use crate::thread::{Thread, ThreadStatus};

const PAGE: usize = 128;

/// How far two lists are counted, to see which is shorter.
const COUNT_TO: usize = 512;

/// Each part that is not empty must hold.
#[derive(Default)]
pub struct Wanted {
    /// The thread's metadata has all the keys and values of one of these.
    pub metadata: Vec<Object>,
    pub ids: Option<Vec<String>>,
    /// The thread has one of these.
    pub statuses: Vec<ThreadStatus>,
}

impl Wanted {
    /// Each yields all the wanted threads, among others.
    fn choices<'a>(&'a self, caller: &'a Caller) -> Vec<Vec<Index<'a>>> {
        let tag = |(key, value): (&'a String, _)| Index::Tagged(key, value);
        let mut choices: Vec<Vec<Index<'a>>> = match &self.metadata[..] {
            [only] => only.iter().map(|pair| vec![tag(pair)]).collect(),
            several => vec![several.iter().flatten().map(tag).collect()],
        };
        // A run that its caller drives can be on another list than its thread's status suggests.
        let of_status = |status: &ThreadStatus| match status {
            ThreadStatus::Idle => None,
            ThreadStatus::Busy => Some([Index::Busy].as_slice()),
            ThreadStatus::Interrupted => Some([Index::Paused, Index::Busy].as_slice()),
            ThreadStatus::Error => Some([Index::Failed, Index::Busy].as_slice()),
        };
        let lists: Option<Vec<_>> = self.statuses.iter().map(of_status).collect();
        choices.extend(lists.map(|lists| lists.concat()));
        if caller.reach() == Reach::Own {
            choices.push(vec![Index::MadeBy(&caller.identity.name)]);
        }
        choices.retain(|lists| !lists.is_empty());
        choices
    }
}

pub struct Listing<'a> {
    caller: &'a Caller,
    wanted: Wanted,
    /// The next ids come from each of these three in turn.
    lists: Option<IndexReader>,
    ids: VecDeque<String>,
    /// The id after which the store is read, for the threads that no server has made.
    others_after: Option<String>,
    seen: HashSet<String>,
}

impl<'a> Listing<'a> {
    pub async fn new(caller: &'a Caller, mut wanted: Wanted) -> Result<Self> {
        let (mut lists, mut ids, mut others_after) = (None, VecDeque::new(), None);
        match wanted.ids.take() {
            Some(given) => ids = newest_first(caller, given).await?,
            None => lists = shortest(caller, &wanted.choices(caller)).await?,
        }
        if lists.is_none() && ids.is_empty() {
            lists = Some(caller.index(&[Index::Made]).await?);
            others_after = Some(caller.identity.stored_id(""));
        }
        Ok(Self { caller, wanted, lists, ids, others_after, seen: HashSet::new() })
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
        while let Some(id) = self.next_id().await? {
            if let Some(thread) = self.admit(&id).await? {
                return Ok(Some(thread));
            }
        }
        Ok(None)
    }

    /// The id of the next thread that may be wanted. Only [`admit`](Self::admit) says whether they may know of it.
    pub async fn next_id(&mut self) -> Result<Option<String>> {
        loop {
            let id = if let Some(lists) = &mut self.lists
                && let Some(listed) = lists.next().await?
            {
                self.caller.id_of(&listed.thread).map(String::from)
            } else if let Some(id) = self.ids.pop_front() {
                Some(id)
            } else if let Some(after) = self.others_after.take() {
                self.read_others(&after).await?;
                None
            } else {
                return Ok(None);
            };
            if let Some(id) = id.filter(|id| self.seen.insert(id.clone())) {
                return Ok(Some(id));
            }
        }
    }

    pub async fn admit(&self, id: &str) -> Result<Option<Thread>> {
        let (thread, Wanted { metadata, statuses, .. }) =
            (self.caller.look_up(id).await?, &self.wanted);
        let is_spent = thread.origin().is_some_and(|origin| origin.is_temporary)
            && thread.status() == ThreadStatus::Idle;
        if !thread.exists()
            || is_spent
            || !statuses.is_empty() && !statuses.contains(&thread.status())
        {
            return Ok(None);
        }
        if metadata.iter().any(|pairs| !pairs.is_empty()) {
            // One whose metadata cannot be read may be the very one that is looked for.
            let own = if_readable(thread.journal.metadata().await)?;
            if own.is_some_and(|own| !metadata.iter().any(|pairs| contains(&own, pairs))) {
                return Ok(None);
            }
        }
        Ok(thread.may(Action::Read).await?.then_some(thread))
    }

    async fn read_others(&mut self, after: &str) -> Result<()> {
        let prefix = self.caller.identity.stored_id("");
        let mut page = self.caller.app.threads.list(None, Some(after), PAGE).await?;
        page.retain(|info| info.id.starts_with(&prefix));
        self.others_after = page.last().map(|last| last.id.clone());
        self.ids
            .extend(page.iter().filter_map(|info| self.caller.id_of(&info.id)).map(String::from));
        Ok(())
    }
}

/// Reading the shortest leaves the fewest threads to check for the rest of what is wanted.
async fn shortest(caller: &Caller, choices: &[Vec<Index<'_>>]) -> Result<Option<IndexReader>> {
    let (mut best, mut size) = (None, COUNT_TO);
    for lists in choices {
        let reader = caller.index(lists).await?;
        let count = if choices.len() > 1 { reader.count(size).await? } else { 0 };
        if best.is_none() || count < size {
            (best, size) = (Some(reader), count);
        }
    }
    Ok(best)
}

async fn newest_first(caller: &Caller, ids: Vec<String>) -> Result<VecDeque<String>> {
    let mut dated = BTreeSet::new();
    for id in ids {
        let created_at = caller.look_up(&id).await?.origin().map(|origin| origin.created_at);
        dated.insert((Reverse(created_at), id));
    }
    Ok(dated.into_iter().map(|(_, id)| id).collect())
}
