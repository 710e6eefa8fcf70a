//! Prepares a subgraph call: afresh, or from the records that it has in its caller's open step.

use std::sync::Arc;

use serde_json::{Value, json};

use super::blueprint::Blueprint;
use super::call::Prepared;
use super::checkpoint::Checkpoint;
use super::naming::{Naming, Subgraph};
use super::recorder::Recorder;
use super::results::Saved;
use super::writer::StepWriter;
use crate::error::Error;
use crate::journal::calls;
use crate::journal::image::Image;
use crate::journal::record::{Record, StepKind};
use crate::open_step::{CallAttempt, CallSite, Carried, InnerNamer, RunId};
use crate::schema::json;
use crate::schema::panics::lock;
use crate::schema::stored::{Codec, Stored};
use crate::schema::writes::Output;
use crate::wiring::description::{Description, MigrationSpec};

/// A task's call of a graph.
pub(crate) struct SubgraphCall<'a, C> {
    pub graph: &'a Blueprint<C>,
    pub writer: &'a Arc<StepWriter>,
    pub site: CallSite<'a>,
    pub may_be_retried: bool,
}

impl<C: Stored> SubgraphCall<'_, C> {
    /// Checks the input against that of earlier attempts.
    pub fn enter(&self, input: &Output<C>) -> Result<CallAttempt, Error> {
        let writes = input.writes.iter().map(|(_, write)| Codec::new().encode_write(write));
        let writes = writes.collect::<Result<Vec<_>, _>>().ok();
        let digest = writes.as_ref().map(|writes| json::digest(&json!(writes)));
        let (description, wiring) = (&self.graph.description, &self.graph.program.wiring);
        let mut open = self.writer.open();
        let format_1 = open.format_1;
        let was_input = |recorded: &str| {
            writes.is_some_and(|writes| had_digest(description, writes, recorded, format_1))
        };
        let nodes = wiring.names(0..wiring.nodes.len());
        open.enter_call(self.site, digest, was_input, nodes)
    }

    /// A checkpoint at step 0 has yet to take its input.
    pub async fn prepare(&self, call: &CallAttempt) -> Result<Prepared<C>, Error> {
        if let Some(resumed) = self.restore(call, &call.run).await? {
            return Ok(resumed);
        }
        // The call's `once` records outlive its attempts, and migrate with the last one.
        if let Some(earlier) = call.earlier.as_ref().filter(|_| self.writer.lease.is_some()) {
            self.restore(call, earlier).await?;
        }
        let checkpoint = self.remembered(&call.run).await?;
        Ok(self.prepared(&call.run, checkpoint, Saved::default(), self.namer(call)))
    }

    fn start_of(&self, run: &RunId) -> Result<Image, Error> {
        let memories = lock(&self.writer.memories).clone();
        calls::start_of(&self.writer.open(), &memories, run)
    }

    /// The state that a new run begins from: its memory's, or the default.
    async fn remembered(&self, run: &RunId) -> Result<Checkpoint<C>, Error> {
        let (Some(memory), image) = (self.site.memory, self.start_of(run)?) else {
            return Ok(Checkpoint::default());
        };
        let old = match &self.writer.lease {
            _ if image.graph.is_empty() => return Ok(Checkpoint::default()),
            Some(lease) => self.graph.other_version(&*lease.store, &image.graph).await?,
            None if image.graph == self.graph.sealed().0 => None,
            None => {
                return Err(Error::Invalid(format!(
                    "two graphs use the memory {memory:?}; give each its own"
                )));
            }
        };
        let restored =
            Checkpoint::restore(self.graph, image, &mut Carried::default(), old.as_ref());
        let (checkpoint, _) = restored
            .map_err(|changes| self.misfit(&format!("the memory {memory:?} of"), changes))?;
        Ok(Checkpoint { step: 0, ..checkpoint })
    }

    fn misfit(&self, what: &str, changes: Vec<String>) -> Error {
        let located =
            changes.iter().map(|change| format!("in {what} `{}`, {change}", C::MANIFEST.state));
        Error::misfit(&self.writer.open().thread, located.collect())
    }

    pub(super) async fn restore(
        &self,
        call: &CallAttempt,
        run: &RunId,
    ) -> Result<Option<Prepared<C>>, Error> {
        let thread = self.writer.open().thread.clone();
        let records: Vec<Record> = self.writer.open().inner_records(run)?;
        if records.is_empty() {
            return Ok(None);
        }
        let (mut image, mut subgraph) = (self.start_of(run)?, self.namer(call));
        for (step, record) in (0..).zip(records) {
            let ran = record.tasks.iter().filter_map(|task| {
                let node = self
                    .graph
                    .program
                    .wiring
                    .id(latest_name(&self.graph.description, &task.node))?;
                Some(&*subgraph.first_names[node])
            });
            subgraph.namer.replay(ran.collect(), &record.next.names);
            if record.kind == StepKind::Edit {
                subgraph.namer.edit(step);
            }
            image.apply(&thread, step, record, 0)?;
        }
        let old = match &self.writer.lease {
            Some(lease) => self.graph.other_version(&*lease.store, &image.graph).await?,
            None => None,
        };
        let planned = image.planned();
        let mut carried =
            self.writer.open().carried(run, planned, Some((self.site.task.id.root, &call.id)))?;
        let restored = Checkpoint::restore(self.graph, image, &mut carried, old.as_ref());
        let (checkpoint, saved) =
            restored.map_err(|changes| self.misfit("the subgraph", changes))?;

        let has_no_names = subgraph.namer.is_format_1();
        let mut prepared = self.prepared(run, checkpoint, saved, subgraph);
        let Prepared { checkpoint, naming, recorder, .. } = &mut prepared;
        if has_no_names {
            naming.plan(&self.graph.program, &checkpoint.position, planned, self.writer);
        }
        if let Some(recorder) = recorder.as_mut().filter(|_| old.is_some()) {
            self.writer.open().stage_carried(
                run,
                planned,
                Some((self.site.task, self.site.key)),
                &carried,
            )?;
            recorder.migrate(self.graph, self.writer, checkpoint)?;
        }
        Ok(Some(prepared))
    }

    fn namer(&self, call: &CallAttempt) -> Subgraph {
        let nodes = self.graph.program.wiring.nodes.iter();
        let first_names =
            nodes.map(|node| first_name(&self.graph.description, &node.name, &call.first_nodes));
        let namer = InnerNamer::new(call.id.clone(), self.writer.open().format_1);
        Subgraph { namer, first_names: first_names.map(String::from).collect() }
    }

    fn prepared(
        &self,
        run: &RunId,
        checkpoint: Checkpoint<C>,
        saved: Saved<C>,
        subgraph: Subgraph,
    ) -> Prepared<C> {
        // A memory and a retry go on from the records, even where there is no store for them.
        let is_recorded =
            self.writer.lease.is_some() || self.site.memory.is_some() || self.may_be_retried;
        let recorder = is_recorded.then(|| Recorder::new(Codec::new(), run.clone(), &checkpoint));
        let naming = Naming::new(checkpoint.names.clone(), Some(subgraph));
        Prepared { checkpoint, saved, naming, recorder, writer: self.writer.clone() }
    }
}

/// Whether these writes had this digest under field names that have since been declared renamed,
/// or in format 1, whose digests ignored the order of a map.
fn had_digest(
    graph: &Description,
    mut writes: Vec<(String, Value)>,
    digest: &str,
    format_1: bool,
) -> bool {
    let matches = |writes: &[(String, Value)]| {
        let forms = [Some(json!(writes)), format_1.then(|| json::unordered(writes).ok()).flatten()];
        forms.iter().flatten().any(|form| json::digest(form) == digest)
    };
    matches(&writes)
        || graph.migrations.iter().rev().any(|migration| {
            let MigrationSpec::RenameField(old, new) = migration else { return false };
            writes
                .iter_mut()
                .filter(|(field, _)| field == new)
                .for_each(|(field, _)| field.clone_from(old));
            matches(&writes)
        })
}

/// The name that a node had among `nodes`, following declared renames backwards.
fn first_name<'a>(graph: &'a Description, name: &'a str, nodes: &[String]) -> &'a str {
    graph.migrations.iter().rev().fold(name, |name, migration| match migration {
        MigrationSpec::RenameNode(old, new) if new == name && !nodes.contains(new) => old,
        _ => name,
    })
}

fn latest_name<'a>(graph: &'a Description, name: &'a str) -> &'a str {
    graph.migrations.iter().fold(name, |name, migration| match migration {
        MigrationSpec::RenameNode(old, new) if old == name => new,
        _ => name,
    })
}
