//! Moves a thread, whole, between stores.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::frame::{self, FORMAT};
use crate::journal::image::{self, Image};
use crate::journal::questions;
use crate::journal::record::Record;
use crate::journal::row_keys;
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;
use crate::open_step::{Part, Question, is_subgraph_record, outlives_restore, unseal_note};
use crate::schema::json::{digest, sha256};
use crate::store::clock_and_rng::random_id;
use crate::store::contract::{Acquire, Batch, QuestionQuery, QuestionRow, Status};
use crate::store::rows::Row;
use crate::wiring::description::Description;

/// No thread comes near this, and every store can number its steps up to it.
const MAX_STEP: u64 = 1 << 31;

/// All of one thread: its records, its open step, its questions, its graphs, and its runs,
/// signals, metadata and attachments. It has serde, and is never encrypted.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let (here, there) = (Threads::in_memory(), Threads::in_memory());
/// refunds().thread(&here, "order-7").run(refund::Cents(240)).await?;
/// let file = serde_json::to_string(&here.journal("order-7").export().await?)?;
///
/// let export: state_core::Export = serde_json::from_str(&file)?;
/// assert_eq!(export.id(), "order-7");
/// assert_eq!(there.import(export).await?.questions().await?[0].payload, 240);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Export {
    format: u32,
    /// Of `thread`, so that a part that went missing is noticed.
    digest: String,
    thread: Contents,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Contents {
    id: String,
    uid: String,
    status: Status,
    first_step: u64,
    records: Vec<String>,
    notes: BTreeMap<String, String>,
    questions: Vec<Question>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    damaged_questions: Vec<DamagedQuestion>,
    graphs: BTreeMap<String, String>,
    /// By key, each row's list and body.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    rows: BTreeMap<String, (Option<(String, u64)>, String)>,
    /// By hash, in Base64.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    attachments: BTreeMap<String, String>,
}

/// A question that cannot be read moves as it is, so that the rest of its thread can move too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct DamagedQuestion {
    id: String,
    digest: String,
    open: bool,
    body: Vec<u8>,
    answer: Option<Vec<u8>>,
}

impl Export {
    /// The id of the thread.
    pub fn id(&self) -> &str {
        &self.thread.id
    }
}

impl Contents {
    fn digest(&self) -> String {
        digest(&serde_json::to_value(self).unwrap_or_default())
    }

    /// Replays everything, and returns the last base and the digests of the graphs that it needs.
    fn verify(&self) -> Result<(u64, Vec<String>), Error> {
        let damaged = |reason: &str| Error::damaged(format_args!("thread {:?}", self.id), reason);
        if self.records.is_empty() || self.first_step > MAX_STEP || self.uid.contains('\0') {
            return Err(damaged("it has no records, or its numbering or uid is impossible"));
        }
        let (mut image, mut base, mut graphs) = (Image::default(), self.first_step, Vec::new());
        for (step, text) in (self.first_step..).zip(&self.records) {
            let record = Record::unseal(&self.id, step, text.as_bytes())?;
            base = if record.base.is_some() { step } else { base };
            graphs.extend(record.graphs());
            image.apply(&self.id, step, record, text.len())?;
        }
        for (key, text) in &self.notes {
            if !key.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(damaged("a note's key is not ASCII"));
            } else if is_subgraph_record(key) {
                graphs.extend(unseal_note::<Record>(key, text.as_bytes())?.graph);
            } else {
                unseal_note::<serde::de::IgnoredAny>(key, text.as_bytes())?;
            }
        }
        for (key, (list, text)) in &self.rows {
            let (list, rank) = list.clone().unwrap_or_default();
            if !(key.clone() + &list).bytes().all(|byte| byte.is_ascii_graphic()) || rank >= 1 << 63
            {
                return Err(damaged("a row's key or list is impossible"));
            }
            let (thread, key, body) = (self.id.clone(), key.clone(), text.clone().into());
            Row { thread, key, body, ..Row::default() }.value::<serde::de::IgnoredAny>()?;
        }
        graphs.sort_unstable();
        graphs.dedup();
        Ok((base, graphs))
    }
}

fn text(thread: &str, bytes: Vec<u8>) -> Result<String, Error> {
    frame::check_opened(&bytes, format_args!("a part of thread {thread:?}"))?;
    // What is not UTF-8 is damaged, and then fails its checksum.
    Ok(String::from_utf8(bytes).unwrap_or_default())
}

impl Journal {
    /// Copies the thread out, for [`Threads::import`]. It changes nothing.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] if a run keeps changing it while it is read.
    pub async fn export(&self) -> Result<Export, Error> {
        let (store, text) = (self.store()?, |bytes| text(&self.id, bytes));
        for _ in 0..3 {
            let info = self.info().await?;
            let records =
                store.records(&self.id, info.steps.clone()).await.map_err(Error::store)?;
            let notes = BTreeMap::from_iter(self.notes(Part::All).await?);
            let (mut questions, mut damaged_questions) = (Vec::new(), Vec::new());
            for row in questions::rows(store, QuestionQuery::All(&self.id)).await? {
                match Question::from_row(&row) {
                    Err(Error::Damaged { .. }) => {
                        let QuestionRow { id, digest, open, body, answer, .. } = row;
                        damaged_questions.push(DamagedQuestion { id, digest, open, body, answer });
                    }
                    question => questions.push(question?),
                }
            }
            let (mut rows, mut attachments) = (BTreeMap::new(), BTreeMap::new());
            for row in self.all_rows(row_keys::under("")).await? {
                match row.key.strip_prefix(row_keys::ATTACHED_BYTES).map(String::from) {
                    Some(hash) => {
                        attachments
                            .insert(hash, BASE64_STANDARD.encode(row.into_attached_bytes()?));
                    }
                    None => _ = rows.insert(row.key, (row.list, text(row.body)?)),
                }
            }
            // A signal moves from a row to a note, and could be missed in both.
            let notes_after = BTreeMap::from_iter(self.notes(Part::All).await?);
            let after = self.info().await?;
            if (&after.steps, &after.uid, &notes_after) != (&info.steps, &info.uid, &notes) {
                continue;
            }
            if let Some(step) = image::first_missing(info.steps.clone(), &records) {
                return Err(image::missing(&self.id, step));
            }
            let mut thread = Contents {
                id: info.id,
                uid: info.uid,
                status: info.status,
                first_step: info.steps.start,
                records: records
                    .into_iter()
                    .map(|(_, bytes)| text(bytes))
                    .collect::<Result<_, _>>()?,
                notes: notes
                    .into_iter()
                    .map(|(key, bytes)| Ok((key, text(bytes)?)))
                    .collect::<Result<_, Error>>()?,
                questions,
                damaged_questions,
                graphs: BTreeMap::new(),
                rows,
                attachments,
            };
            for digest in thread.verify()?.1 {
                let bytes = store.graph(&digest).await.map_err(Error::store)?;
                Description::unseal(&digest, bytes.as_deref())?;
                thread.graphs.insert(digest, text(bytes.unwrap_or_default())?);
            }
            return Ok(Export { format: FORMAT, digest: thread.digest(), thread });
        }
        Err(Error::Busy { thread: self.id.clone() })
    }
}

impl Journal {
    /// Gives a thread that has no step yet this one's history and attachments. The copy has idempotency
    /// keys of its own, and none of the runs, schedules, signals or metadata.
    ///
    /// # Errors
    ///
    /// If this thread has an unfinished run, whose approvals two threads could otherwise redeem.
    pub async fn copy_to(&self, id: &str) -> Result<Journal, Error> {
        let mut thread = self.export().await?.thread;
        if thread.status != Status::Done {
            return Err(Error::RunInProgress { thread: self.id.clone() });
        }
        (thread.id, thread.uid) = (id.into(), random_id());
        let kept = [row_keys::ATTACHMENTS, row_keys::EARLIER_CALLS, row_keys::SECRETS];
        thread.rows.retain(|key, _| kept.iter().any(|prefix| key.starts_with(prefix)));
        self.threads.add_thread(thread, true).await
    }
}

impl Threads {
    /// Adds an exported thread under its own id, whole or not at all.
    ///
    /// It keeps its idempotency keys and its approvals, so delete the original: otherwise both
    /// copies can redeem them.
    ///
    /// A call that the original has made since is repeated under the same key. Later steps get new
    /// keys, and so does a call that follows an answer which the original was not given.
    ///
    /// There is one exception. If a process has crashed in a step, nobody knows which keys it
    /// handed out, so that step keeps all its keys whatever is answered. Importing the thread at a
    /// later pause would lose that protection. Let such a step finish before you move the thread.
    ///
    /// # Errors
    ///
    /// If the id is taken, or any part of the export is damaged.
    pub async fn import(&self, export: Export) -> Result<Journal, Error> {
        let Export { format, digest, thread } = export;
        if format > FORMAT {
            return Err(Error::NewerFormat { what: "the export".into(), found: format });
        } else if digest != thread.digest() {
            return Err(Error::damaged("the export", "it does not match its digest"));
        }
        let journal = self.add_thread(thread, false).await?;
        if format < FORMAT {
            journal.index_if_readable().await?;
        }
        Ok(journal)
    }

    /// With `may_have_rows`, the id may have rows that the thread lacks, as a server has given it.
    async fn add_thread(&self, thread: Contents, may_have_rows: bool) -> Result<Journal, Error> {
        let (base, needed) = thread.verify()?;
        let mut batch = Batch {
            base: Some(base),
            status: Some(thread.status),
            release: true,
            ..Batch::default()
        };
        for digest in needed {
            let bytes = thread.graphs.get(&digest).map(|text| text.as_bytes());
            Description::unseal(&digest, bytes)?;
            batch.graphs.push((digest, bytes.unwrap_or_default().to_vec()));
        }
        for question in thread.questions {
            let row = Question { thread: thread.id.clone(), ..question }.to_row()?;
            Question::from_row(&row)?;
            batch.questions.push(row);
        }
        for DamagedQuestion { id, digest, open, body, answer } in thread.damaged_questions {
            let thread = thread.id.clone();
            batch.questions.push(QuestionRow {
                thread,
                id,
                digest,
                open,
                body,
                answer,
                keeps_answer: false,
            });
        }
        batch.records =
            (thread.first_step..).zip(thread.records.into_iter().map(Into::into)).collect();
        let notes = thread.notes.into_iter().filter(|(key, _)| outlives_restore(key));
        batch.notes = notes.map(|(key, text)| (key, Some(text.into()))).collect();

        for (key, (list, text)) in thread.rows {
            batch.rows.put.push(Row { key, list, body: text.into(), ..Row::default() });
        }

        for (hash, text) in thread.attachments {
            let bytes = BASE64_STANDARD.decode(text).ok().filter(|bytes| sha256(bytes) == hash);
            let damaged = || Error::damaged("the export", "an attachment does not match its hash");
            batch.rows.put.push(Row::of_attachment(&hash, &bytes.ok_or_else(damaged)?));
        }

        let journal = self.journal(thread.id);
        let has_rows = !may_have_rows && !journal.rows(row_keys::under(""), 1).await?.is_empty();
        let (holding, info) = journal
            .hold(Acquire { create: Some(thread.uid.clone()), ..Acquire::default() })
            .await?;
        // A signal or a request needs no lease, and may have come since.
        batch.rows.expect = batch.rows.put.iter().map(|row| (row.key.clone(), None)).collect();
        let written = async {
            let is_free = info.steps.is_empty() && info.uid == thread.uid && !has_rows;
            if is_free && holding.lease.try_write(batch).await? {
                return Ok(());
            }
            let id = &journal.id;
            Err(Error::Invalid(format!("thread {id:?} is in the store already; delete it first")))
        };
        let written = written.await;
        holding.end(written).await.map(|()| journal)
    }
}
