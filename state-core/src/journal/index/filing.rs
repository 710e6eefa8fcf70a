//! Puts a thread and its questions on the lists.

use serde_json::Value;

use super::{Audience, Index, list_name, newest_first};
use crate::error::Error;
use crate::journal::extra_row::Origin;
use crate::journal::row_keys::{self as keys, List};
use crate::journal::tenant::prefix_in;
use crate::open_step::Question;
use crate::run::{RunInfo, RunStatus};
use crate::store::contract::Store;
use crate::store::rows::{Row, RowChanges};

/// The rank of the threads that have no time of creation.
const LAST: u64 = i64::MAX as u64;

/// How many bits of a question's id tell it from others of the same millisecond.
const ID_BITS: u32 = 20;

/// What the lists need to know of how a thread was made. The default is for one that no server has made.
#[derive(Clone, Debug, Default)]
pub(crate) struct Filing {
    /// The thread's rank, and the digest of its creator's name.
    made: Option<(u64, String)>,
}

fn tenant_of(thread: &str) -> &str {
    prefix_in(thread).unwrap_or_default()
}

fn rank_of(question: &Question, millis: u64) -> u64 {
    let digits = question.id.get(..ID_BITS as usize / 4).unwrap_or_default();
    millis.min(LAST >> ID_BITS) << ID_BITS | u64::from_str_radix(digits, 16).unwrap_or(0)
}

impl Filing {
    /// Temporary threads come last, or a day of stateless runs would lie before each page.
    pub fn of(origin: &Origin) -> Self {
        let rank = if origin.is_temporary { LAST } else { newest_first(origin.created_at) };
        Self { made: Some((rank, origin.creator_digest())) }
    }

    /// A row that cannot be read costs the thread only its place on the lists.
    pub fn in_row(row: Option<&Row>) -> Self {
        Self { made: row.and_then(|row| Some((row.rank(), row.value().ok()?))) }
    }

    pub async fn read(store: &dyn Store, thread: &str) -> Result<Self, Error> {
        let rows = store.rows(thread.into(), keys::only(keys::FILING), 1).await;
        Ok(Self::in_row(rows.map_err(Error::store)?.first()))
    }

    /// The thread's place on a list of threads.
    pub fn place(&self, thread: &str, index: Index<'_>) -> (String, u64) {
        (index.name(tenant_of(thread)), self.made.as_ref().map_or(LAST, |(rank, _)| *rank))
    }

    /// The list for a thread that has this unfinished run.
    pub fn index_for(run: &RunInfo) -> Index<'static> {
        match run.status {
            RunStatus::Failed | RunStatus::SetAside => Index::Failed,
            _ if run.is_stopped() => Index::Paused,
            _ => Index::Busy,
        }
    }

    pub fn add_creator(&self, changes: &mut RowChanges, thread: &str) -> Result<(), Error> {
        let Some((rank, creator)) = &self.made else { return Ok(()) };
        let list = list_name(tenant_of(thread), &["creator", creator]);
        changes.set(keys::FILING, creator, Some((List::Named(&list), *rank)))
    }

    /// For one key of the metadata, which a `null` removes.
    pub fn add_tag(
        &self,
        changes: &mut RowChanges,
        thread: &str,
        (key, value): (&str, &Value),
    ) -> Result<(), Error> {
        let row = keys::named(keys::TAGS, &[key]);
        if value.is_null() {
            changes.unset(&row);
            return Ok(());
        }
        let (list, rank) = self.place(thread, Index::Tagged(key, value));
        changes.set(&row, &(), Some((List::Named(&list), rank)))
    }

    /// Lists a question that waits, and takes any other off the lists of those.
    pub fn add_asked(&self, changes: &mut RowChanges, question: &Question) -> Result<(), Error> {
        changes.remove.push(keys::under(&keys::listed_question(keys::ASKED, &question.id)));
        match question.is_pending() {
            true => self.add(changes, question, keys::ASKED, rank_of(question, question.asked_at)),
            false => Ok(()),
        }
    }

    pub fn add_answered(
        &self,
        changes: &mut RowChanges,
        question: &Question,
        at: u64,
    ) -> Result<(), Error> {
        self.add(changes, question, keys::ANSWERED, LAST - rank_of(question, at))
    }

    /// A row can be on one list, so each audience has a row.
    fn add(
        &self,
        changes: &mut RowChanges,
        question: &Question,
        kind: &str,
        rank: u64,
    ) -> Result<(), Error> {
        let tenant = tenant_of(&question.thread);
        let index = if kind == keys::ASKED { Index::Asked } else { Index::Answered };
        let role = question.approvers.role.as_deref().map(Audience::Role);
        let creator =
            self.made.as_ref().map(|(_, name)| list_name(tenant, &[kind, "creator", name]));
        let lists = [
            ("all", Some(index(Audience::All).name(tenant))),
            ("role", role.map(|role| index(role).name(tenant))),
            ("creator", creator),
        ];
        for (audience, list) in lists {
            let Some(list) = list else { continue };
            let key = keys::listed_question(kind, &question.id) + audience;
            changes.put.push(Row::sealed(&key, &(), Some((List::Named(&list), rank)))?);
        }
        Ok(())
    }
}
