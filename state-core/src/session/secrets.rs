//! Where a thread's secrets can be, once another version of its graph has taken it over.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::blueprint::Blueprint;
use crate::audit::Spread;
use crate::journal::image::Image;
use crate::journal::migrate::{Code, Rewrite, fit};
use crate::open_step::Carried;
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
        let spreads = stored.iter().chain(graph.secrets());
        let known = BTreeSet::from_iter(spreads.flat_map(|spread| &spread.fields));
        let mut moved = BTreeSet::new();
        // Nothing says what a migration's function reads. So it runs again without the secrets, and
        // without the open step, which may hold some. What then comes out otherwise was made from them.
        if old.migrations != graph.description.migrations {
            let mut blank = image.clone();
            let secret = blank.base.state.iter_mut().filter(|(field, _)| known.contains(field));
            secret
                .map(|(_, value)| value)
                .chain(&mut blank.plan.args)
                .for_each(|value| *value = Value::Null);
            let without = migrated(graph, old, blank, Carried::default());
            for (field, value) in migrated(graph, old, image.clone(), carried.clone()) {
                if without.get(&field) != Some(&value) && !known.contains(&field) {
                    moved.insert(field);
                }
            }
        }
        stored.push(Spread { fields: moved.clone(), ..Spread::default() });
        Some(Self { spread: graph.description.secret_spread(&stored, &BTreeSet::new()), moved })
    }
}

/// The state after all the migrations. One that fails for want of a secret does not stop those after it.
fn migrated<S: Stored>(
    graph: &Blueprint<S>,
    old: &Description,
    mut image: Image,
    mut carried: Carried,
) -> Map<String, Value> {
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
    image.base.state
}
