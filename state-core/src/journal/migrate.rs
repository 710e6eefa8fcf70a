//! Fits a stored thread to another version of its graph, by declared rules only.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::image::Image;
use crate::error::BoxError;
use crate::open_step::{Carried, SavedResult};
use crate::schema::entry::{ENTRY, field_of};
use crate::schema::manifest::{Merge, is_within};
use crate::schema::name::{END, START};
use crate::schema::panics::guarded;
use crate::schema::stored::RESET;
use crate::wiring::description::{Description, Link, MigrationSpec};

pub(crate) type Rewrite = Arc<dyn Fn(&mut OldThread<'_>) -> Result<(), BoxError> + Send + Sync>;

/// A declared change since an earlier version of a graph. Give it to
/// [`migrate`](crate::GraphBuilder::migrate), oldest first; each applies to the threads that need it.
///
/// A resume stores a migration only once it makes progress or pauses, so after a refusal the old
/// code can still go on.
///
/// A finished task's write waits in the open step until its siblings end. If a deploy changes that
/// field's merge rule, the write would mean something else, so the thread is refused until a
/// migration has converted its `saved_writes`. A migration can also rewrite `recorded` results and
/// the `args` of Sends.
///
#[doc = include_str!("../../doc/migration.md")]
#[derive(Clone)]
pub struct Migration {
    pub(crate) spec: MigrationSpec,
    pub(crate) rewrite: Option<Rewrite>,
}

impl std::fmt::Debug for Migration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.spec.fmt(f)
    }
}

impl Migration {
    fn declared(spec: MigrationSpec) -> Self {
        Self { spec, rewrite: None }
    }

    /// A field that held a struct has become a part, so each key of its value becomes a field.
    pub fn into_part(field: &str) -> Self {
        Self::declared(MigrationSpec::IntoPart(field.into()))
    }

    /// A field has a new name. To move it into a part, give its path there, such as `billing.charges`.
    pub fn rename_field(old: &str, new: &str) -> Self {
        Self::declared(MigrationSpec::RenameField(old.into(), new.into()))
    }

    /// A node has a new name. Its tasks, reports and `own_key` entries follow it.
    pub fn rename_node(old: &str, new: &str) -> Self {
        Self::declared(MigrationSpec::RenameNode(old.into(), new.into()))
    }

    /// A field was added. Older threads get its value in the state's `Default`.
    pub fn new_field(name: &str) -> Self {
        Self::declared(MigrationSpec::NewField(name.into()))
    }

    /// A field was removed, and its value may go.
    pub fn drop_field(name: &str) -> Self {
        Self::declared(MigrationSpec::DropField(name.into()))
    }

    /// A node was removed. A thread that is waiting to run it is still refused.
    pub fn drop_node(name: &str) -> Self {
        Self::declared(MigrationSpec::DropNode(name.into()))
    }

    /// Anything else. A graph is at version 1 until it declares one of these; `rewrite` runs once
    /// on each thread of a lower version.
    pub fn to_version(
        version: u32,
        rewrite: impl Fn(&mut OldThread<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { spec: MigrationSpec::Version(version), rewrite: Some(Arc::new(rewrite)) }
    }
}

/// A thread's JSON, for a [`Migration::to_version`] to change.
///
/// An amount can be in four places. This takes it from dollars to cents in each.
///
/// ```
/// use serde_json::Value;
///
/// fn to_cents(amount: &mut Value) {
///     *amount = amount.as_u64().map(|dollars| dollars * 100).into();
/// }
///
/// let migration = state_core::Migration::to_version(2, |old| {
///     old.state().get_mut("total").into_iter().for_each(to_cents);
///     old.saved_writes("total").for_each(to_cents);
///     old.recorded("quote", "price").for_each(to_cents);
///     old.args("pay").for_each(to_cents);
///     Ok(())
/// });
/// ```
pub struct OldThread<'a> {
    image: &'a mut Image,
    carried: &'a mut Carried,
    /// By field, the rule under which it was stored.
    merges: BTreeMap<String, Merge>,
    /// The fields whose saved writes a migration has been through.
    explained: BTreeSet<String>,
    nodes: BTreeSet<String>,
}

/// What only the program has: a new field's default, and the functions of its migrations.
pub(crate) struct Code<'a> {
    pub defaults: &'a Map<String, Value>,
    pub rewrites: &'a [Option<Rewrite>],
}

impl OldThread<'_> {
    /// The state, by field.
    pub fn state(&mut self) -> &mut Map<String, Value> {
        &mut self.image.base.state
    }

    /// The writes to a field that finished tasks have saved, and that are not yet committed.
    ///
    /// A write that was saved under another merge rule than the field now has is refused, unless
    /// a migration has asked for it here. Leave each one as the write
    /// that means the same under the new rule.
    pub fn saved_writes(&mut self, field: &str) -> impl Iterator<Item = &mut Value> {
        self.explained.insert(field.into());
        self.carried.results.values_mut().for_each(|result| drop(result.reducers.remove(field)));
        saved_writes(&mut self.carried.results, field)
    }

    /// A field's value and then its saved writes, for a field whose writes have its own type.
    pub fn values(&mut self, field: &str) -> impl Iterator<Item = &mut Value> {
        let saved = saved_writes(&mut self.carried.results, field);
        self.image.base.state.get_mut(field).into_iter().chain(saved)
    }

    /// The results that a node's tasks have recorded under this key in the open step: of
    /// [`once`](crate::NodeContext::once), or of the call approved under it.
    pub fn recorded(&mut self, node: &str, key: &str) -> impl Iterator<Item = &mut Value> {
        self.carried.recorded(node, key, &self.image.plan.tasks, &self.image.names())
    }

    /// The arguments of the Sends that wait for a worker.
    pub fn args(&mut self, worker: &str) -> impl Iterator<Item = &mut Value> {
        let planned = self.image.plan.sends();
        let planned = planned.filter(move |(to, _)| *to == worker).map(|(_, arg)| arg);
        let sends = self.carried.results.values_mut().flat_map(|result| &mut result.sends);
        planned.chain(sends.filter(move |(to, _)| to == worker).flat_map(|(_, args)| args))
    }

    /// With no `new` name, the field goes.
    fn move_field(&mut self, old: &str, new: Option<&str>) {
        fn rekey<V>(map: &mut BTreeMap<String, V>, old: &str, new: Option<&str>) {
            let moved = map.remove(old);
            map.extend(new.map(String::from).zip(moved));
        }
        let value = self.state().remove(old);
        self.state().extend(new.map(String::from).zip(value));
        rekey(&mut self.image.base.writers, old, new);
        rekey(&mut self.image.plan.late, old, new);
        rekey(&mut self.merges, old, new);
        if self.explained.remove(old) {
            self.explained.extend(new.map(String::from));
        }
        for result in self.carried.results.values_mut() {
            rekey(&mut result.reducers, old, new);
            result.writes.retain_mut(|(field, value)| match (field, value) {
                (reset, Value::String(field)) if reset == RESET => rename(field, old, new),
                (entry, json) if entry == ENTRY => match json.get_mut("field") {
                    Some(Value::String(field)) => rename(field, old, new),
                    _ => true,
                },
                (field, _) => rename(field, old, new),
            });
        }
    }

    /// The struct's JSON has its fields under the names that serde gives them.
    fn split_field(&mut self, part: &str, new: &Description) {
        let inner = new.fields.iter().filter(|field| is_within(&field.name, part));
        let depth = part.split('.').count();
        let names = inner.filter_map(|field| {
            Some((
                field.json_name.as_ref()?.split('.').nth(depth)?,
                field.name.split('.').nth(depth)?,
            ))
        });
        let rust_names = BTreeMap::from_iter(names);
        let path = |name: &str| format!("{part}.{}", rust_names.get(name).unwrap_or(&name));
        let Some(Value::Object(fields)) = self.state().get_mut(part) else { return };
        let fields = std::mem::take(fields);
        self.state().remove(part);
        self.state().extend(fields.into_iter().map(|(name, value)| (path(&name), value)));
    }

    fn rename_node(&mut self, old: &str, new: &str) {
        self.nodes.insert(new.into());
        self.carried.rename_node(old, new);
        let Image { plan, base, .. } = &mut *self.image;
        let joins = plan
            .joins
            .iter_mut()
            .flat_map(|j| j.from.iter_mut().chain(&mut j.arrived).chain([&mut j.to]));
        let saved = self.carried.results.values_mut();
        let saved =
            saved.flat_map(|r| r.goto.iter_mut().chain(r.sends.iter_mut().map(|(to, _)| to)));
        let tasks = plan.tasks.iter_mut().chain(plan.failures.iter_mut().map(|(task, _)| task));
        let names =
            tasks.map(|task| &mut task.node).chain(&mut plan.held).chain(&mut plan.announced);
        let late = plan.late.values_mut().flat_map(|late| {
            late.tasks.iter_mut().map(|task| &mut task.node).chain(&mut late.arrived)
        });
        for name in names.chain(late).chain(joins).chain(saved).chain(base.writers.values_mut()) {
            rename(name, old, Some(new));
        }
        for (field, merge) in &self.merges {
            match (merge, base.state.get_mut(field)) {
                (Merge::OwnKey, Some(Value::Object(map))) => {
                    let moved = map.remove(old);
                    map.extend(moved.map(|value| (new.to_owned(), value)));
                }
                (Merge::Reports, Some(Value::Array(entries))) => rename_reporter(entries, old, new),
                _ => {}
            }
        }
    }

    /// What is stored and has no place in `new`, or is needed by it and not stored.
    fn misfits(&self, new: &Description) -> Vec<String> {
        let (state, plan) = (&self.image.base.state, &self.image.plan);
        let mut changes = Vec::new();
        for name in state.keys().filter(|name| new.fields.iter().all(|field| field.name != **name))
        {
            changes.push(match new.fields.iter().any(|field| is_within(&field.name, name)) {
                true => format!("the stored field `{name}` is now a part; declare `Migration::into_part`"),
                false => format!(
                    "the stored field `{name}` is gone; declare `Migration::rename_field` or `drop_field`"
                ),
            });
        }
        for field in new.fields.iter().filter(|field| !state.contains_key(&field.name)) {
            changes.push(format!(
                "the field `{}` is not stored; declare `Migration::new_field` or `rename_field`",
                field.name
            ));
        }
        changes.extend(self.changed_rules(new));
        let saved = self.carried.results.values().flat_map(|result| &result.writes).map(field_of);
        for part in saved.filter(|name| new.fields.iter().any(|field| is_within(&field.name, name)))
        {
            changes.push(format!(
                "a finished task saved a write of all of `{part}`, which is now a part; run the task again \
                 with `resume().discard()`"
            ));
        }
        let known: BTreeSet<&str> = new.targets().chain([START, END]).collect();
        let saved = self
            .carried
            .results
            .values()
            .flat_map(|r| r.goto.iter().chain(r.sends.iter().map(|(to, _)| to)));
        let needed: BTreeSet<&String> =
            plan.tasks.iter().map(|task| &task.node).chain(&plan.held).chain(saved).collect();
        for name in needed.iter().filter(|name| !known.contains(name.as_str())) {
            changes.push(format!(
                "it waits to run the node `{name}`, which is gone; declare `Migration::rename_node`"
            ));
        }
        let gone = self
            .nodes
            .iter()
            .filter(|name| !known.contains(name.as_str()) && !needed.contains(name));
        for name in gone.filter(|_| !plan.is_finished()) {
            changes.push(format!(
                "the node `{name}` is gone; declare `Migration::rename_node` or `drop_node`"
            ));
        }
        for join in &plan.joins {
            let set = |names: &[String]| names.iter().cloned().collect::<BTreeSet<_>>();
            let same = |link: &Link| matches!(link, Link::Join { from, to } if *to == join.to && set(from) == set(&join.from));
            if !new.links.iter().any(same) {
                changes.push(format!(
                    "it waits at a join into `{}`, whose sources have changed",
                    join.to
                ));
            }
        }
        changes
    }

    /// Runs a migration's function. It does not see saved removals, so it may not change a field that
    /// has one: the key to remove could have become another.
    fn rewrite(&mut self, rewrite: &Rewrite) -> Result<(), String> {
        let writes = self.carried.results.values().flat_map(|result| &result.writes);
        let removals = writes.filter(|(name, json)| name == ENTRY && json.get("remove").is_some());
        let fields = BTreeSet::from_iter(removals.map(|write| field_of(write).to_owned()));
        let before = Vec::from_iter(fields.iter().map(|field| self.state().get(field).cloned()));
        guarded(|| rewrite(self).map_err(|error| error.to_string()))?;
        match fields
            .iter()
            .zip(before)
            .find(|(field, before)| self.state().get(*field) != before.as_ref())
        {
            Some((field, _)) => Err(format!(
                "it changes `{field}`, from which a finished task has saved a removal; run the task \
                 again with `resume().discard()`"
            )),
            None => Ok(()),
        }
    }

    /// A saved "add 5" must not be applied as "set to 5".
    fn changed_rules(&self, new: &Description) -> Vec<String> {
        let writes = self.carried.results.values().flat_map(|result| &result.writes);
        let written: BTreeSet<&str> = writes.map(field_of).collect();
        let fields = new.fields.iter().filter(|field| written.contains(&*field.name));
        let changed =
            fields.filter(|field| !self.explained.contains(&field.name)).filter_map(|field| {
                let old = *self.merges.get(&field.name)?;
                let same = old == field.merge
                    || old.replaces() && field.merge.replaces()
                    || old.has_ids() && field.merge.has_ids();
                (!same).then(|| changed_rule(&field.name, old, field.merge))
            });
        changed.collect()
    }
}

pub(crate) fn changed_rule(field: &str, old: impl Display, new: impl Display) -> String {
    format!(
        "a finished task saved a write to `{field}` under `{old}`, and the field now has `{new}`; \
         convert its `saved_writes` in a `Migration::to_version`, or run the task again with \
         `resume().discard()`"
    )
}

fn saved_writes<'a>(
    results: &'a mut BTreeMap<usize, SavedResult>,
    field: &str,
) -> impl Iterator<Item = &'a mut Value> {
    let writes = results.values_mut().flat_map(|result| &mut result.writes);
    writes.filter(move |write| field_of(write) == field).filter_map(|(name, json)| {
        match name == ENTRY {
            true => json.get_mut("write"),
            false => Some(json),
        }
    })
}

/// Says whether the name is still there.
fn rename(name: &mut String, old: &str, new: Option<&str>) -> bool {
    match new {
        _ if name != old => true,
        Some(new) => {
            new.clone_into(name);
            true
        }
        None => false,
    }
}

fn rename_reporter(entries: &mut [Value], old: &str, new: &str) {
    for (kind, body) in entries.iter_mut().filter_map(Value::as_object_mut).flatten() {
        let authors = if kind == "expected" { usize::MAX } else { 1 };
        for author in body.as_array_mut().into_iter().flatten().take(authors) {
            let node = if author.is_array() { author.get_mut(0) } else { Some(author) };
            if let Some(Value::String(node)) = node {
                rename(node, old, Some(new));
            }
        }
    }
}

/// Applies the migrations that `new` declares, or says what keeps the thread from fitting.
///
/// Without `code`, a thread that needs a migration's function is taken to fit once that has run.
pub(crate) fn fit(
    image: &mut Image,
    carried: &mut Carried,
    old: &Description,
    new: &Description,
    code: Option<&Code<'_>>,
) -> Result<(), Vec<String>> {
    if old.version() > new.version() {
        return Err(vec![format!(
            "it is at version {}, and this graph only at {}",
            old.version(),
            new.version()
        )]);
    }
    let merges = old.fields.iter().map(|field| (field.name.clone(), field.merge)).collect();
    let nodes = old.nodes.iter().map(|node| node.name.clone()).collect();
    let mut thread = OldThread { image, carried, merges, explained: BTreeSet::new(), nodes };
    let mut unknown_fields = false;
    // Skip the migrations that the code which wrote the thread had declared already.
    let mut applied = &old.migrations[..];
    for (at, migration) in new.migrations.iter().enumerate() {
        if let Some(found) = applied.iter().position(|earlier| earlier == migration) {
            applied = &applied[found + 1..];
            continue;
        }
        let has = |thread: &OldThread, field: &String| thread.image.base.state.contains_key(field);
        match migration {
            MigrationSpec::RenameField(from, to) if has(&thread, from) && !has(&thread, to) => {
                thread.move_field(from, Some(to));
            }
            MigrationSpec::IntoPart(part) => thread.split_field(part, new),
            MigrationSpec::DropField(field) => thread.move_field(field, None),
            MigrationSpec::NewField(field) if !has(&thread, field) => {
                let today = new.migrations[at..].iter().fold(field, |name, later| match later {
                    MigrationSpec::RenameField(from, to) if from == name => to,
                    _ => name,
                });
                let default = code.and_then(|code| code.defaults.get(today).cloned());
                thread.state().insert(field.clone(), default.unwrap_or_default());
            }
            MigrationSpec::RenameNode(from, to)
                if !thread.nodes.contains(to) && thread.nodes.remove(from) =>
            {
                thread.rename_node(from, to);
            }
            MigrationSpec::DropNode(node) => _ = thread.nodes.remove(node),
            MigrationSpec::Version(version) if *version > old.version() => {
                match code.and_then(|code| code.rewrites[at].as_ref()) {
                    Some(rewrite) => thread.rewrite(rewrite).map_err(|error| {
                        vec![format!("the migration to version {version} failed: {error}")]
                    })?,
                    None => unknown_fields = true,
                }
            }
            _ => {}
        }
    }
    for field in new.fields.iter().filter(|field| field.has_default) {
        let default = code.and_then(|code| code.defaults.get(&field.name).cloned());
        thread.state().entry(&field.name).or_insert(default.unwrap_or_default());
    }
    if unknown_fields {
        thread.merges.clear();
        *thread.state() =
            new.fields.iter().map(|field| (field.name.clone(), Value::Null)).collect();
    }
    let changes = thread.misfits(new);
    if changes.is_empty() { Ok(()) } else { Err(changes) }
}

/// Says how the migrations after version `from` would change these writes of an input, if they would.
/// Each write is shown to them twice: as a saved write, and as part of the default `state`.
pub(crate) fn changed_input(
    writes: &[(String, Value)],
    mut state: Map<String, Value>,
    from: u32,
    graph: &Description,
    rewrites: &[Option<Rewrite>],
) -> Option<String> {
    for (name, write) in writes {
        let merge = graph.fields.iter().find(|field| field.name == *name).map(|field| field.merge);
        match (merge, state.get_mut(name), write) {
            (
                Some(Merge::Append | Merge::Union | Merge::Messages | Merge::ById),
                Some(Value::Array(items)),
                _,
            ) => items.push(write.clone()),
            (Some(Merge::MergeMap), Some(Value::Object(map)), Value::Object(entry)) => {
                map.extend(entry.clone())
            }
            (_, Some(value), _) => value.clone_from(write),
            _ => {}
        }
    }
    let (mut image, mut carried) = (Image::default(), Carried::default());
    image.base.state.clone_from(&state);
    carried.results.insert(0, SavedResult { writes: writes.into(), ..SavedResult::default() });
    let mut thread = OldThread {
        image: &mut image,
        carried: &mut carried,
        merges: BTreeMap::new(),
        explained: BTreeSet::new(),
        nodes: BTreeSet::new(),
    };
    for (migration, rewrite) in graph.migrations.iter().zip(rewrites) {
        let (&MigrationSpec::Version(version), Some(rewrite)) = (migration, rewrite) else {
            continue;
        };
        if version <= from {
            continue;
        } else if let Some(entry) = writes.iter().find(|(name, _)| name == ENTRY) {
            return Some(format!(
                "the migration to version {version} may change the keys of `{}`",
                field_of(entry)
            ));
        } else if let Err(error) =
            guarded(|| rewrite(&mut thread).map_err(|error| error.to_string()))
        {
            return Some(format!("the migration to version {version} fails on it: {error}"));
        }
        let mut pairs = writes.iter().zip(&thread.carried.results[&0].writes);
        let changed = pairs.find(|(before, after)| {
            before != after || thread.image.base.state.get(&before.0) != state.get(&before.0)
        });
        if let Some(((field, _), _)) = changed {
            return Some(format!("the migration to version {version} changes `{field}`"));
        }
    }
    None
}
