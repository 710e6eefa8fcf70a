//! Turns a stored thread back into the user's types.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::blueprint::Blueprint;
use super::growth::Growth;
use super::plan;
use super::results::Saved;
use super::secrets::Secrets;
use crate::error::Error;
use crate::journal::image::Image;
use crate::journal::migrate::{Code, fit};
use crate::journal::record::{Memories, Plan};
use crate::journal::thread::Journal;
use crate::open_step::{Carried, RunOptions, Spending, TaskNames};
use crate::schema::author::Author;
use crate::schema::checks::{Before, Failed};
use crate::schema::json::footprint;
use crate::schema::manifest::{Field, Merge};
use crate::schema::rules::Memos;
use crate::schema::stored::{Codec, Stored, decode_state};
use crate::step::Position;
use crate::wiring::NodeId;
use crate::wiring::description::Description;

/// A thread or a subgraph after a commit. The default is one that has yet to take its input.
#[derive(Clone, Default)]
pub(crate) struct Checkpoint<S> {
    pub state: Arc<S>,
    pub position: Position,
    /// The number of the next commit.
    pub step: u64,
    pub names: TaskNames,
    pub announced: Vec<NodeId>,
    pub failures: Vec<(Author, String)>,
    pub run_options: RunOptions,
    pub spent: Spending,
    pub memories: Arc<Memories>,
    /// What the rules know of `state`, if a run has just left it.
    pub memos: Memos,
    pub(super) growth: Growth,
    pub(super) stored_as: StoredAs,
    /// Set if another version wrote it, and the thread or this graph has secrets.
    pub secrets: Option<Box<Secrets>>,
}

/// How the store has a checkpoint, which decides what the next record must hold.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum StoredAs {
    ThisGraph,
    /// Another version of the graph wrote it, and the state is the same under both.
    OtherGraph,
    /// The state is new, or a migration may have changed it.
    #[default]
    OtherState,
}

impl<S: Stored> Checkpoint<S> {
    /// `old` is the description that the image points to, if that is not this graph's. Migrations
    /// leave their changes in `carried`.
    pub fn restore(
        graph: &Blueprint<S>,
        mut image: Image,
        carried: &mut Carried,
        old: Option<&Description>,
    ) -> Result<(Self, Saved<S>), Vec<String>> {
        let is_checked = |(_, field): &(usize, &Field)| field.checked && old.is_some();
        let checked = S::MANIFEST.fields.iter().enumerate().filter(is_checked);
        let before = Vec::from_iter(
            checked.filter_map(|(at, field)| Some((at, image.base.state.get(field.name)?.clone()))),
        );
        if let Some(old) = old {
            let defaults = Codec::new().encode_state(&S::default());
            let defaults = defaults.map_err(|(field, why)| {
                vec![format!("the default of `{field}` cannot be stored: {why}")]
            })?;
            let code = Code { defaults: &defaults, rewrites: &graph.rewrites };
            fit(&mut image, carried, old, &graph.description, Some(&code))?;
        }
        let (program, wiring) = (&graph.program, &*graph.program.wiring);
        let state = decode_state::<S>(&image.base.state)?;
        if let Some(old) = old {
            check_sets(&state, &image)?;
            if !is_unmigrated(old, &graph.description) {
                run_checks(&state, &image, before)?;
            }
        }
        let is_respelt = respells_a_set(&state, &image);
        let mut position = plan::position(program, &image.plan).map_err(|change| vec![change])?;
        for (field, spec) in wiring.fields.iter().enumerate() {
            let writer = image.base.writers.get(&spec.name).and_then(|node| wiring.id(node));
            if let Some(node) = writer.filter(|_| spec.merge == Merge::Plain) {
                position.set_writer(wiring, field, node);
            }
        }
        let saved = Saved::decode(program, &position, &carried.results)?;
        let checkpoint = Self {
            state: Arc::new(state),
            position,
            step: image.step + 1,
            names: image.names(),
            announced: image.plan.announced.iter().filter_map(|node| wiring.id(node)).collect(),
            growth: Growth::new(&image.base.state, image.replayed),
            failures: image.plan.failures,
            run_options: image.run_options,
            spent: image.base.spent,
            memories: Arc::new(image.base.memories),
            memos: Memos::default(),
            stored_as: match old {
                _ if is_respelt => StoredAs::OtherState,
                None => StoredAs::ThisGraph,
                Some(old) if is_unmigrated(old, &graph.description) => StoredAs::OtherGraph,
                Some(_) => StoredAs::OtherState,
            },
            secrets: None,
        };
        Ok((checkpoint, saved))
    }

    /// [`restore`](Self::restore), for an image of this thread.
    pub async fn load(
        graph: &Blueprint<S>,
        journal: &Journal,
        image: Image,
        carried: &mut Carried,
    ) -> Result<(Self, Saved<S>), Error> {
        let old = graph.other_version(journal.store()?, &image.graph).await?;
        let mut secrets = None;
        if let Some(old) = &old {
            let stored = journal.secret_spreads().await?;
            secrets = Secrets::after_deploy(graph, old, stored, &image, carried).map(Box::new);
        }
        let (checkpoint, saved) = Self::restore(graph, image, carried, old.as_ref())
            .map_err(|changes| Error::misfit(&journal.id, changes))?;
        Ok((Self { secrets, ..checkpoint }, saved))
    }

    /// For one that a paused call has left in memory. That call's tasks have used up parts of their
    /// plan, so the plan is taken from the store again.
    pub fn with_plan(
        self,
        graph: &Blueprint<S>,
        plan: Plan,
        carried: &Carried,
    ) -> Result<(Self, Saved<S>), Vec<String>> {
        let (program, wiring) = (&graph.program, &*graph.program.wiring);
        let mut position = plan::position(program, &plan).map_err(|change| vec![change])?;
        self.position.writers().for_each(|(field, node)| position.set_writer(wiring, field, node));
        let saved = Saved::decode(program, &position, &carried.results)?;
        let announced = plan.announced.iter().filter_map(|node| wiring.id(node)).collect();
        Ok((Self { position, announced, failures: plan.failures, ..self }, saved))
    }

    /// About how much memory it holds if all its fields are `Value`s, which is the most.
    pub fn footprint(&self) -> usize {
        let remembered = self.memories.values().flat_map(|memory| memory.state.values());
        self.growth.footprint + remembered.map(footprint).sum::<usize>()
    }

    /// Whether this is the first that this graph sees of it.
    pub fn is_deployed_over(&self) -> bool {
        self.stored_as != StoredAs::ThisGraph
    }
}

/// Whether a state that fits both has stayed as it was. A field with `#[serde(default)]` is added
/// with no migration.
fn is_unmigrated(old: &Description, new: &Description) -> bool {
    old.migrations == new.migrations && old.fields.len() == new.fields.len()
}

/// Checks a migrated state. A field's own check runs if the migration has changed its value, and the
/// one from `before` is still of its type.
fn run_checks<S: Stored>(
    state: &S,
    image: &Image,
    before: Vec<(usize, Value)>,
) -> Result<(), Vec<String>> {
    let (name, mut old_values) =
        (|field: usize| S::MANIFEST.fields[field].name, Before::<S>::new());
    for (field, json) in
        before.iter().filter(|(field, json)| image.base.state.get(name(*field)) != Some(json))
    {
        old_values.keep(*field, |old| old.__decode_field(*field, json).is_ok());
    }
    old_values.check(state).map_err(|Failed { field, message }| {
        let check = field.map_or("a check of the state".into(), |field| {
            format!("the check of `{}`", name(field))
        });
        vec![format!(
            "once it is migrated it fails {check}: {message}; mend it in a `Migration::to_version`"
        )]
    })
}

/// A removal is replayed by its item's JSON. So if the code spells a stored item otherwise, as when
/// its type has gained a field, the state must be stored again first.
fn respells_a_set<S: Stored>(state: &S, image: &Image) -> bool {
    let sets =
        S::MANIFEST.fields.iter().enumerate().filter(|(_, field)| field.merge == Merge::Union);
    sets.into_iter().any(|(index, field)| {
        match (image.base.state.get(field.name), state.__encode_field(index)) {
            (Some(Value::Array(stored)), Ok(Value::Array(now))) => {
                HashSet::<&Value>::from_iter(stored) != HashSet::from_iter(&now)
            }
            _ => false,
        }
    })
}

/// A list decodes as a set without complaint, and loses its equal items.
fn check_sets<S: Stored>(state: &S, image: &Image) -> Result<(), Vec<String>> {
    let count = |json: &Value| json.as_array().map_or(0, Vec::len);
    let sets =
        S::MANIFEST.fields.iter().enumerate().filter(|(_, field)| field.merge == Merge::Union);
    let shrunk = sets.filter(|(index, field)| {
        let stored = image.base.state.get(field.name).map_or(0, count);
        state.__encode_field(*index).is_ok_and(|kept| count(&kept) < stored)
    });
    let changes = Vec::from_iter(shrunk.map(|(_, field)| {
        format!(
            "the stored `{}` has equal items, of which a `union` would keep one; \
             say which in a `Migration::to_version`",
            field.name
        )
    }));
    if changes.is_empty() { Ok(()) } else { Err(changes) }
}
