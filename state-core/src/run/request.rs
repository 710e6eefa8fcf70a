//! An input as it waits in the store, and the key that keeps it from running twice.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::Error;
use crate::frame::is_default;
use crate::open_step::RunOptions;
use crate::schema::json::digest;
use crate::schema::manifest::{Field, Merge};
use crate::schema::stored::{Codec, Stored, decode_write};
use crate::schema::writes::Output;

const MAX_KEY_BYTES: usize = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    writes: Vec<(String, Value)>,
    /// By field, the merge rule that its writes were meant for.
    rules: BTreeMap<String, String>,
    #[serde(rename = "terms")]
    pub run_options: RunOptions,
    #[serde(default, skip_serializing_if = "is_default")]
    pub start: Start,
    /// The version of the graph that its writes were meant for, if its sender has said.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: Option<u32>,
    /// By field, the digest that its value must still have when the run begins.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rests_on: BTreeMap<String, String>,
    /// In microseconds. Format 2 does not say.
    #[serde(default)]
    pub sent_at: u64,
}

/// The state that a run begins from. See [`Submission::start`](crate::Submission::start).
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Start {
    /// The state that the last run left.
    #[default]
    Latest,
    /// The default state, whatever the thread holds.
    Afresh,
    /// The state after this step.
    After(u64),
    /// The same, and the tasks that were planned there run. The request must have no writes.
    Fork(u64),
    /// The default state, as a branch from before the first step. As with `After`, the approved
    /// calls of the steps that it leaves out no longer count as committed.
    Root,
}

/// The row of a request key.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Keyed {
    pub run: u64,
    digest: String,
}

/// Every rule under which a write replaces the field means the same by that write.
fn rule_of(field: &Field) -> String {
    match field.reducer {
        Some(reducer) => format!("with = {reducer}"),
        None if field.merge.replaces() => Merge::Plain.to_string(),
        None if field.merge.has_ids() => Merge::Messages.to_string(),
        None => field.merge.to_string(),
    }
}

impl Request {
    pub fn new<S: Stored>(
        input: &Output<S>,
        run_options: RunOptions,
        sent_at: u64,
    ) -> Result<Self, Error> {
        if !input.gotos.is_empty() {
            return Err(Error::Invalid(
                "a stored input cannot hold a `Goto`; route from `START`".into(),
            ));
        }
        let mut request = Self {
            writes: Vec::new(),
            rules: BTreeMap::new(),
            run_options,
            start: Start::Latest,
            version: None,
            rests_on: BTreeMap::new(),
            sent_at,
        };
        for (_, write) in &input.writes {
            request.writes.push(Codec::new().encode_write(write).map_err(|(field, why)| {
                Error::unstorable(format_args!("the input's write to `{field}`"), why)
            })?);
            let field = &S::MANIFEST.fields[write.field()];
            request.rules.insert(field.name.into(), rule_of(field));
        }
        Ok(request)
    }

    /// Its sender had a state that these writes fit, so code that they do not fit is another version.
    pub fn input<S: Stored>(&self, thread: &str) -> Result<Output<S>, Error> {
        let misfit = |why: String| {
            let fix =
                "a worker with the code that sent it must run it, or cancel it and submit again";
            Error::misfit(thread, vec![format!("in its queued input, {why}; {fix}")])
        };
        for (name, old) in &self.rules {
            if let Some(new) = S::MANIFEST.field(name).map(rule_of).filter(|new| new != old) {
                return Err(misfit(format!("`{name}` was written under `{old}`, and has `{new}`")));
            }
        }
        let mut input = Output::new(0);
        for (field, value) in &self.writes {
            input.writes.push((0, decode_write(field, value).map_err(misfit)?));
        }
        Ok(input)
    }

    /// Refuses a state in which a field that it rests on has changed.
    pub fn check_unchanged(&self, state: &Map<String, Value>) -> Result<(), Error> {
        let has_changed = |(field, seen): &(&String, &String)| {
            state.get(*field).map(digest).as_ref() != Some(seen)
        };
        match self.rests_on.iter().find(has_changed) {
            Some((field, _)) => Err(Error::Changed { what: format!("the field `{field}`") }),
            None => Ok(()),
        }
    }

    pub fn writes(&self) -> &[(String, Value)] {
        &self.writes
    }

    /// Frees the input's JSON, which can be large.
    pub fn without_input(self) -> (RunOptions, Start) {
        (self.run_options, self.start)
    }

    fn digest(&self) -> String {
        let mut parts = vec![json!(self.writes), json!(self.run_options.caller)];
        parts.extend((self.start != Start::Latest).then(|| json!(self.start)));
        parts.extend(
            self.run_options.settings.as_ref().map(|settings| json!({ "settings": settings })),
        );
        digest(&parts.into())
    }

    pub fn check_key(key: &str) -> Result<(), Error> {
        let invalid =
            || Error::Invalid(format!("a request key must have 1 to {MAX_KEY_BYTES} bytes"));
        (1..=MAX_KEY_BYTES).contains(&key.len()).then_some(()).ok_or_else(invalid)
    }

    /// Whether it is the same request as the one that took this key.
    pub fn is_that_of(&self, keyed: &Keyed) -> bool {
        keyed.digest == self.digest()
    }

    /// What to store under its key, for the run with this id.
    pub fn keyed(&self, run: u64) -> Keyed {
        Keyed { run, digest: self.digest() }
    }
}
