//! Where a thread's secrets can be, once another version of its graph has taken it over.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::blueprint::Blueprint;
use crate::audit::Spread;
use crate::journal::image::Image;
use crate::journal::migrate::{Code, Rewrite, fit};
use crate::open_step::Carried;
use crate::schema::entry::field_of;
use crate::schema::panics::guarded;
use crate::schema::stored::{Codec, Stored};
use crate::wiring::description::Description;

#[derive(Clone)]
pub(crate) struct Secrets {
    /// Where the graph takes its own secrets, and those that it has found in the thread.
    pub spread: Spread,
    /// The fields that can hold one only because a migration has put it there.
    pub moved: BTreeSet<String>,
}

impl Secrets {
    /// `stored` are the thread's spreads, and `old` is the graph that wrote its `image`.
    pub fn after_deploy<S: Stored>(
        graph: &Blueprint<S>,
        old: &Description,
        mut stored: Vec<Spread>,
        image: &Image,
        carried: &Carried,
    ) -> Option<Self> {
        if stored.is_empty() && graph.secrets().is_none() {
            return None;
        }
        let mut moved = Spread::default();
        // Nothing says what a migration's function reads. So it runs again without the secrets, and
        // what then comes out otherwise was made from them.
        if old.migrations != graph.description.migrations {
            let mut known = Spread::default();
            for spread in stored.iter().chain(graph.secrets()) {
                known.fields.extend(spread.fields.iter().cloned());
                known.readers.extend(spread.readers.iter().cloned());
            }
            let with = migrated(graph, old, (image.clone(), carried.clone()));
            let without = migrated(graph, old, without_secrets(image, carried, &known));
            moved.fields = &changed(by_field(&with), by_field(&without)) - &known.fields;
            moved.readers = &changed(by_node(&with), by_node(&without)) - &known.readers;
        }
        stored.push(moved.clone());
        let spread = graph.description.secret_spread(&stored, &BTreeSet::new());
        Some(Self { spread, moved: moved.fields })
    }
}

/// All that a migration can read or change.
type Contents = (Image, Carried);

type Values<'a> = BTreeMap<&'a str, Vec<&'a Value>>;

fn without_secrets(image: &Image, carried: &Carried, known: &Spread) -> Contents {
    let (mut image, mut carried) = (image.clone(), carried.clone());
    let Image { base, plan, .. } = &mut image;
    for (_, value) in base.state.iter_mut().filter(|(field, _)| known.fields.contains(*field)) {
        *value = Value::Null;
    }
    for (_, arg) in plan.sends().filter(|(worker, _)| known.readers.contains(*worker)) {
        *arg = Value::Null;
    }
    for result in carried.results.values_mut() {
        result.writes.retain(|write| !known.fields.contains(field_of(write)));
        result.sends.retain(|(worker, _)| !known.readers.contains(worker));
    }
    carried.drop_records(&plan.tasks, &known.readers);
    (image, carried)
}

/// Each field's value, and its saved writes.
fn by_field((image, carried): &Contents) -> Values<'_> {
    let state = image.base.state.iter().map(|(field, value)| (field.as_str(), value));
    let writes = carried.results.values().flat_map(|result| &result.writes);
    grouped(state.chain(writes.map(|write| (field_of(write), &write.1))))
}

/// What each node will be handed: the arguments of its Sends, and its records.
fn by_node((Image { plan, .. }, carried): &Contents) -> Values<'_> {
    let workers = plan.tasks.iter().filter(|task| task.item.is_some()).map(|task| &*task.node);
    let sends = carried.results.values().flat_map(|result| &result.sends);
    let saved = sends.flat_map(|(worker, args)| args.iter().map(|arg| (worker.as_str(), arg)));
    grouped(workers.zip(&plan.args).chain(saved).chain(carried.records(&plan.tasks)))
}

fn grouped<'a>(pairs: impl Iterator<Item = (&'a str, &'a Value)>) -> Values<'a> {
    let mut values = Values::new();
    pairs.for_each(|(name, value)| values.entry(name).or_default().push(value));
    values
}

fn changed(with: Values<'_>, without: Values<'_>) -> BTreeSet<String> {
    let changed = with.into_iter().filter(|(name, values)| without.get(name) != Some(values));
    changed.map(|(name, _)| name.to_owned()).collect()
}

/// Applies all the migrations. One that fails for want of a secret does not stop those after it.
fn migrated<S: Stored>(
    graph: &Blueprint<S>,
    old: &Description,
    (mut image, mut carried): Contents,
) -> Contents {
    let ignoring_errors = |rewrite: Rewrite| -> Rewrite {
        Arc::new(move |thread| {
            let _ = guarded(|| Ok(rewrite(thread)));
            Ok(())
        })
    };
    let rewrites =
        Vec::from_iter(graph.rewrites.iter().map(|own| own.clone().map(ignoring_errors)));
    let defaults = Codec::new().encode_state(&S::default()).unwrap_or_default();
    let code = Code { defaults: &defaults, rewrites: &rewrites };
    // The load itself reports what does not fit.
    let _ = fit(&mut image, &mut carried, old, &graph.description, Some(&code));
    (image, carried)
}
