//! What a thread keeps of its open step, until that commits.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Error;
use crate::frame::{self, is_default};
use crate::schema::author::Author;

/// The step's stops, terms changed by a resume, spending, and breakpoints shown late.
pub(crate) const RUN: &str = "run/";
pub(crate) const STOPS: &str = "run/stops";
pub(crate) const TERMS: &str = "run/terms";
pub(crate) const SPENT: &str = "run/spent";
pub(crate) const ANNOUNCED: &str = "run/announced";
/// Followed by a task's id: its [`SavedResult`], and the questions that it waits for.
pub(crate) const RESULT: &str = "result/";
pub(crate) const WAIT: &str = "wait/";
/// Followed by a top-level task's id: its `once` records, questions and subgraphs.
pub(crate) const TASK: &str = "task/";
/// Within a subgraph's run, followed by a step.
pub(crate) const RECORD: &str = "record/";

pub(crate) fn task_id(planned: u64, index: usize) -> String {
    format!("{planned}.{index}")
}

/// Sealed notes, by key.
#[derive(Clone, Default)]
pub(crate) struct Notes(pub BTreeMap<String, Vec<u8>>);

impl Notes {
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        self.0.get(key).map(|bytes| unseal(key, bytes)).transpose()
    }

    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a String, &'a Vec<u8>)> {
        let later = self.0.range::<str, _>((Included(prefix), Unbounded));
        later.take_while(move |(key, _)| key.starts_with(prefix))
    }

    /// The saved results of the tasks that a step planned, by index.
    pub fn results(
        &self,
        scope: &str,
        planned: u64,
    ) -> Result<BTreeMap<usize, SavedResult>, Error> {
        let prefix = format!("{scope}{RESULT}{planned}.");
        let results = self.under(&prefix).map(|(key, bytes)| {
            let index = key[prefix.len()..].parse().map_err(|error| Error::damaged(key, error))?;
            Ok((index, unseal(key, bytes)?))
        });
        results.collect()
    }
}

pub(crate) fn unseal<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T, Error> {
    frame::unseal(key, bytes, format_args!("the open step's note {key:?}"))
}

/// What a finished task returned.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SavedResult {
    /// As in the JSON of an `Update`.
    #[serde(skip_serializing_if = "is_default")]
    pub writes: Vec<(String, Value)>,
    #[serde(skip_serializing_if = "is_default")]
    pub goto: Vec<String>,
    /// Each worker, with its arguments.
    #[serde(skip_serializing_if = "is_default")]
    pub sends: Vec<(String, Vec<Value>)>,
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<String>,
}

/// The planned tasks that have no saved result.
pub(crate) fn unfinished<'a>(tasks: &'a [Author], notes: &Notes, planned: u64) -> Vec<&'a Author> {
    let saved =
        |index: usize| notes.0.contains_key(&format!("{RESULT}{}", task_id(planned, index)));
    tasks.iter().enumerate().filter(|(index, _)| !saved(*index)).map(|(_, task)| task).collect()
}
