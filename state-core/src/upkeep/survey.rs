//! Finds the stored threads that another version of a graph would refuse.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use serde::Serialize;

use crate::error::Error;
use crate::journal::calls;
use crate::journal::image::{Image, first_missing};
use crate::journal::migrate::fit;
use crate::journal::record::Record;
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;
use crate::open_step::{Carried, Part, RunId};
use crate::store::contract::{Records, Status, Store, ThreadInfo};
use crate::wiring::description::Description;

/// Together these bound what is read ahead to 256 MiB, and it is seldom more than one.
const PAGE: usize = 128;
const FEW_STEPS: usize = 128;
const SMALL_RECORD: usize = 16 << 10;

/// A thread that a version of a graph would refuse.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stranded {
    /// The thread's id.
    pub thread: String,
    /// What does not fit, and what to declare.
    pub changes: Vec<String>,
}

/// A version of a graph, with or without its types.
pub(crate) trait Version: Send + Sync {
    fn description(&self) -> &Description;

    /// Says what of a thread or a subgraph, which `old` wrote, does not fit.
    fn fit(&self, image: Image, carried: Carried, old: &Description) -> Result<(), Vec<String>>;

    /// In the order of the description's.
    fn subgraphs(&self) -> Vec<&dyn Version>;
}

impl Version for Description {
    fn description(&self) -> &Description {
        self
    }

    fn fit(
        &self,
        mut image: Image,
        mut carried: Carried,
        old: &Description,
    ) -> Result<(), Vec<String>> {
        fit(&mut image, &mut carried, old, self, None)
    }

    fn subgraphs(&self) -> Vec<&dyn Version> {
        self.subgraphs.iter().map(|subgraph| &subgraph.graph as &dyn Version).collect()
    }
}

impl Threads {
    /// The threads that the described graph would refuse, judged by names alone.
    ///
    /// [`Graph::stranded`](crate::Graph::stranded) also decodes their values and runs migrations.
    pub async fn stranded(&self, new: &Description) -> Result<Vec<Stranded>, Error> {
        self.survey(new).await
    }

    pub(crate) async fn survey(&self, new: &dyn Version) -> Result<Vec<Stranded>, Error> {
        let mut survey =
            Survey { store: &*self.store, new, declared: declared(new), stored: HashMap::new() };
        let (mut stranded, mut after) = (Vec::new(), String::new());
        loop {
            let page = self.list(None, Some(&after), PAGE).await?;
            let Some(last) = page.last() else { return Ok(stranded) };
            after.clone_from(&last.id);
            let mut read_ahead = self.read_ahead(&page).await?;
            for info in page {
                self.note_progress();
                let image = read_ahead.remove(&info.id).and_then(|rows| replay(&info, rows));
                let changes = match survey.misfits(&self.journal(&info.id), image).await {
                    Err(Error::NotFound { .. }) => continue,
                    Err(error @ (Error::Damaged { .. } | Error::NewerFormat { .. })) => {
                        vec![error.to_string()]
                    }
                    changes => changes?,
                };
                stranded
                    .extend((!changes.is_empty()).then_some(Stranded { thread: info.id, changes }));
            }
        }
    }

    /// The records that the finished threads of a page load from, where those are few and small.
    async fn read_ahead(&self, page: &[ThreadInfo]) -> Result<HashMap<String, Records>, Error> {
        let finished = page.iter().filter(|info| info.status == Status::Done);
        let wanted = finished.map(|info| (info.id.clone(), info.base..info.steps.end));
        let wanted = Vec::from_iter(wanted.filter(|(_, steps)| steps.clone().count() <= FEW_STEPS));
        let found = self.store.small_records(wanted.clone(), SMALL_RECORD).await;
        Ok(wanted.into_iter().map(|(id, _)| id).zip(found.map_err(Error::store)?).collect())
    }
}

/// `None` if anything is missing or wrong. The thread is then read by itself, which says what.
fn replay(info: &ThreadInfo, rows: Records) -> Option<Image> {
    let mut image = Image::default();
    for (step, bytes) in &rows {
        image.apply(&info.id, *step, Record::unseal(&info.id, *step, bytes).ok()?, 0).ok()?;
    }
    let is_whole = first_missing(info.base..info.steps.end, &rows).is_none() && !rows.is_empty();
    is_whole.then_some(image)
}

/// The subgraphs at every depth, each with the nodes that call it.
fn declared(graph: &dyn Version) -> Vec<(&[String], &dyn Version)> {
    let own = graph.description().subgraphs.iter().zip(graph.subgraphs());
    own.flat_map(|(spec, inner)| [vec![(&spec.callers[..], inner)], declared(inner)].concat())
        .collect()
}

/// Whether its state has the same name, or most nodes of each are in the other. All of a plain agent's
/// nodes are in any graph that has an agent.
fn is_version_of(old: &Description, new: &Description) -> bool {
    let shared = old.nodes.iter().filter(|node| new.has_node(&node.name)).count();
    old.state == new.state || 2 * shared > old.nodes.len().max(new.nodes.len())
}

struct Survey<'a> {
    store: &'a dyn Store,
    new: &'a dyn Version,
    declared: Vec<(&'a [String], &'a dyn Version)>,
    /// The descriptions that have been read, by digest.
    stored: HashMap<String, Description>,
}

impl Survey<'_> {
    async fn writer_of(&mut self, image: &Image) -> Result<&Description, Error> {
        Ok(match self.stored.entry(image.graph.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => slot.insert(Description::load(self.store, &image.graph).await?),
        })
    }

    async fn misfits(
        &mut self,
        journal: &Journal,
        known: Option<Image>,
    ) -> Result<Vec<String>, Error> {
        let mut image = match known {
            Some(image) => image,
            None => journal.image(None).await?,
        };
        let new = self.new;
        let old = self.writer_of(&image).await?;
        if !is_version_of(old, new.description()) {
            return Ok(Vec::new());
        }
        let parts = if image.plan.is_finished() { &[][..] } else { &[Part::All] };
        let (open, memories) =
            (journal.open_step("", parts).await?, std::mem::take(&mut image.base.memories));
        let carried = open.carried(RunId::TOP, image.planned(), None)?;
        let mut changes = new.fit(image, carried, old).err().unwrap_or_default();
        if self.declared.is_empty() {
            return Ok(changes);
        }
        for (root, call, run) in open.unfinished_runs()? {
            let image = calls::start_of(&open, &memories, &run)?
                .after_call(&journal.id, open.inner_records(&run)?)?;
            if !image.graph.is_empty() {
                let carried = open.carried(&run, image.planned(), Some((root, &call)))?;
                let caller = open.caller_of(&run)?.map(|task| task.node);
                changes.extend(self.inner_misfits(image, carried, caller, "the subgraph").await?);
            }
        }
        for (name, memory) in memories {
            let (image, what) = (Image::of_memory(Some(memory)), format!("the memory {name:?} of"));
            changes.extend(self.inner_misfits(image, Carried::default(), None, &what).await?);
        }
        Ok(changes)
    }

    /// A subgraph fits if one of those that may stand for it takes it. Those of its own caller
    /// come first.
    async fn inner_misfits(
        &mut self,
        image: Image,
        carried: Carried,
        caller: Option<String>,
        what: &str,
    ) -> Result<Vec<String>, Error> {
        let mut versions = self.declared.clone();
        let old = self.writer_of(&image).await?;
        versions.retain(|(_, new)| is_version_of(old, new.description()));
        let is_own = |(callers, _): &(&[String], _)| {
            caller.as_ref().is_some_and(|node| callers.contains(node))
        };
        if versions.iter().any(is_own) {
            versions.retain(is_own);
        }
        let misfits =
            versions.iter().map(|(_, new)| new.fit(image.clone(), carried.clone(), old).err());
        let fewest = misfits
            .collect::<Option<Vec<_>>>()
            .and_then(|all| all.into_iter().min_by_key(Vec::len));
        Ok(fewest
            .into_iter()
            .flatten()
            .map(|change| format!("in {what} `{}`, {change}", old.state))
            .collect())
    }
}
