//! Checks all that a store holds.

use std::collections::{BTreeSet, HashSet};

use serde::de::IgnoredAny;

use crate::error::Error;
use crate::journal::attachment::named_in;
use crate::journal::image::{self, Image};
use crate::journal::questions;
use crate::journal::row_keys as keys;
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;
use crate::open_step::{Part, Question, unseal_note};
use crate::store::contract::{QuestionQuery, ThreadInfo};
use crate::wiring::description::Description;

impl Threads {
    /// Reads and replays everything, and yields each thread that is damaged, too new or under a
    /// key that is not here, with the first such fault. It takes no lease.
    pub async fn verify(&self) -> Result<Vec<(String, Error)>, Error> {
        let (mut faults, mut sound_graphs, mut ids) = (Vec::new(), HashSet::new(), self.all_ids());
        while let Some(journal) = ids.next().await? {
            let mut verdict = journal.verify(&mut sound_graphs).await;
            // What a prune or a deletion took meanwhile looks damaged, but only once.
            if verdict.is_err() {
                verdict = journal.verify(&mut sound_graphs).await;
            }
            faults.extend(verdict.err().map(|fault| (journal.id, fault)));
        }
        Ok(faults)
    }
}

impl Journal {
    async fn verify(&self, sound_graphs: &mut HashSet<String>) -> Result<(), Error> {
        let mut attached = BTreeSet::new();
        if let Some(info) = self.store()?.thread(&self.id).await.map_err(Error::store)? {
            attached = self.verify_records(&info, sound_graphs).await?;
        }
        for (key, bytes) in self.notes(Part::All).await? {
            unseal_note::<IgnoredAny>(&key, &bytes)?;
        }
        for row in questions::rows(self.store()?, QuestionQuery::All(&self.id)).await? {
            Question::from_row(&row)?;
        }
        for row in self.all_rows(keys::all_but_attached_bytes()).await? {
            row.value::<IgnoredAny>()?;
            attached.extend(row.key.strip_prefix(keys::ATTACHMENTS).map(String::from));
        }
        for hash in attached {
            let what = format!("thread {:?}", self.id);
            let missing = || Error::damaged(what, format_args!("its attachment {hash} is missing"));
            self.row(&keys::attached_bytes(&hash))
                .await?
                .ok_or_else(missing)?
                .into_attached_bytes()?;
        }
        Ok(())
    }

    /// Yields the attachments that the state and the memories name.
    async fn verify_records(
        &self,
        info: &ThreadInfo,
        sound_graphs: &mut HashSet<String>,
    ) -> Result<BTreeSet<String>, Error> {
        let (mut image, mut has_base) = (Image::default(), info.steps.is_empty());
        for page in image::pages(info.steps.clone()) {
            for (step, record, bytes) in image::read(self.store()?, &self.id, page).await? {
                for digest in record.graphs() {
                    if !sound_graphs.contains(&digest) {
                        Description::load(self.store()?, &digest).await?;
                        sound_graphs.insert(digest);
                    }
                }
                has_base |= step == info.base && record.base.is_some();
                image.apply(&self.id, step, record, bytes)?;
            }
        }
        if !has_base {
            let reason = format_args!("step {} should hold the whole state", info.base);
            return Err(Error::damaged(format_args!("thread {:?}", self.id), reason));
        }
        let state = serde_json::to_vec(&image.base).unwrap_or_default();
        Ok(named_in(&state).map(String::from).collect())
    }
}
