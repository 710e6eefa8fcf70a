//! What a commit did, for a journal, a stream or a trace.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Error;
use crate::schema::author::Author;
use crate::schema::effect::{Change, Effect};
use crate::schema::json::Coded;
use crate::schema::manifest::Merge;
use crate::schema::state::State;
use crate::schema::stored::Codec;
use crate::schema::writes::Write;

/// Where a router, a `goto` or a failure led. Fixed edges are not listed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Route {
    /// The task that was routed from.
    pub from: Author,
    /// The nodes and Sends that it led to. None means that its branch ended.
    pub to: Vec<Author>,
    /// The error, if the task failed and a fallback or an optional branch took over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

pub(crate) struct StepLog<S: State> {
    pub codec: Codec<S>,
    /// Whether a value with no faithful JSON fails the commit, as it must on a thread.
    pub strict: bool,
    pub effects: Vec<Effect>,
    pub routes: Vec<Route>,
    /// If `strict`, the arguments of the Sends that the step made.
    pub args: Vec<Value>,
    /// By field, the index of its last effect.
    last: Vec<Option<usize>>,
}

impl<S: State> StepLog<S> {
    pub fn new(codec: Codec<S>, strict: bool) -> Self {
        let last = vec![None; S::MANIFEST.fields.len()];
        Self { codec, strict, effects: Vec::new(), routes: Vec::new(), args: Vec::new(), last }
    }

    pub(super) fn add(
        &mut self,
        step: u64,
        field: usize,
        by: Author,
        change: Coded<Change>,
    ) -> Result<(), Error> {
        let spec = &S::MANIFEST.fields[field];
        let change = self.judge(step, spec.name, &by, change)?;
        let earlier = self.last[field].replace(self.effects.len());
        if let Some(earlier) = earlier.filter(|_| spec.merge == Merge::LastWriteWins) {
            self.effects[earlier].dropped = true;
        }
        self.effects.push(Effect { field: spec.name.into(), by, change, dropped: false });
        Ok(())
    }

    /// If `strict`, replaces each write with what a load would make of it. Otherwise what serde
    /// skips would last only for as long as this process kept the state.
    pub(super) fn reload(&self, writes: &mut [(usize, Write<S>)]) {
        for (_, write) in writes.iter_mut().filter(|_| self.strict) {
            // A write that cannot be stored is refused when its effect is added.
            if let Some(reloaded) = self.codec.reload(write) {
                *write = reloaded;
            }
        }
    }

    /// The same for a field that a reset or a reducer has given a value, and not a write.
    pub(super) fn reload_field(&self, state: &mut S, field: usize) -> Coded<Value> {
        let value = (self.codec.encode_field)(state, field)?;
        if self.strict {
            (self.codec.decode_field)(state, field, &value)?;
        }
        Ok(value)
    }

    /// Gives each folded field's last effect the value that the step left.
    pub(super) fn add_totals(&mut self, step: u64, state: &mut Arc<S>) -> Result<(), Error> {
        for (field, spec) in
            S::MANIFEST.fields.iter().enumerate().filter(|(_, f)| f.merge.is_fold())
        {
            if let Some(at) = self.last[field]
                && let Change::Fold(write) = &self.effects[at].change
            {
                let total = self
                    .reload_field(Arc::make_mut(state), field)
                    .map(|value| Change::Total(write.clone(), value));
                self.effects[at].change =
                    self.judge(step, spec.name, &self.effects[at].by, total)?;
            }
        }
        Ok(())
    }

    fn judge(
        &self,
        step: u64,
        field: &str,
        by: &Author,
        change: Coded<Change>,
    ) -> Result<Change, Error> {
        match change {
            Err(reason) if self.strict => Err(Error::unstorable_write(step, field, by, reason)),
            change => Ok(change.unwrap_or_else(Change::Opaque)),
        }
    }
}

impl Error {
    pub(crate) fn unstorable_write(step: u64, field: &str, by: &Author, reason: String) -> Self {
        Self::unstorable(format_args!("step {step}: the write of `{by}` to `{field}`"), reason)
    }
}
