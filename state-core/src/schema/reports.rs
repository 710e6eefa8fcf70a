//! A gather that knows who has not reported.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::author::Author;
use super::name::listed;

/// One round of reports, each with the author that the executor recorded.
///
/// ```
/// # use state_core::prelude::*;
/// #[derive(State, Clone, Default)]
/// struct Vote {
///     #[reducer(reports("legal", "security"))]
///     approves: Reports<bool>,
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let graph = Graph::<Vote>::builder()
///     .node("legal", async |_, _| Ok(vote::Approves(true)))
///     .node("security", async |_, _| Ok(None::<vote::Approves>))
///     .edge(START, "legal")
///     .edge(START, "security")
///     .join(["legal", "security"], END)
///     .build()?;
/// let state = graph.invoke(()).await?;
/// let gap = state.approves.complete().unwrap_err();
/// assert_eq!(gap.to_string(), "no report from `security`");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Reports<T>(pub(crate) Vec<Filing<T>>);

/// Stored as a list, so that a report costs its own size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Filing<T> {
    Expected(Vec<Author>),
    Report(Author, T),
    Failed(Author, String),
    /// A report on the work of an earlier round. It is kept, and fills no seat.
    Late(Author, T),
}

impl<T> Default for Reports<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Reports<T> {
    /// Exactly one report from each expected task, in the order that they were expected.
    ///
    /// # Errors
    ///
    /// Says who is missing, failed, reported twice or was not asked.
    pub fn complete(&self) -> Result<Vec<(&Author, &T)>, Incomplete> {
        let expected = match self.0.first() {
            Some(Filing::Expected(expected)) => Some(expected),
            _ => None,
        };
        let mut gaps = Incomplete { unopened: expected.is_none(), ..Incomplete::default() };
        let expected = expected.map_or(&[][..], Vec::as_slice);
        let seats: HashMap<(&str, Option<usize>), usize> =
            expected.iter().enumerate().map(|(at, by)| ((&*by.node, by.item), at)).collect();
        let mut heard: Vec<(usize, Option<(&Author, &T)>)> = vec![(0, None); expected.len()];
        let mut late = Vec::new();
        for entry in &self.0 {
            let (by, report) = match entry {
                Filing::Expected(_) => continue,
                Filing::Late(by, _) => {
                    late.push(by.clone());
                    continue;
                }
                Filing::Report(by, value) => (by, Some((by, value))),
                Filing::Failed(by, reason) => {
                    gaps.failed.push((by.clone(), reason.clone()));
                    (by, None)
                }
            };
            // A listed node has one seat, however it was started.
            match seats.get(&(&*by.node, by.item)).or_else(|| seats.get(&(&*by.node, None))) {
                Some(&seat) => heard[seat] = (heard[seat].0 + 1, report),
                None => gaps.unexpected.push(by.clone()),
            }
        }
        for (by, (count, _)) in expected.iter().zip(&heard) {
            match count {
                0 => gaps.missing.push(by.clone()),
                1 => {}
                _ => gaps.repeated.push(by.clone()),
            }
        }
        if gaps != Incomplete::default() {
            return Err(Incomplete { late: late.into(), ..gaps });
        }
        Ok(heard.into_iter().filter_map(|(_, report)| report).collect())
    }

    /// The reports on this round that did arrive, repeats included. Others may be missing.
    pub fn partial(&self) -> impl Iterator<Item = (&Author, &T)> {
        self.0.iter().filter_map(|entry| match entry {
            Filing::Report(by, value) => Some((by, value)),
            _ => None,
        })
    }
}

/// Why a round of [`Reports`] cannot be trusted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Incomplete {
    /// Expected, and not heard from.
    pub missing: Vec<Author>,
    /// Optional branches that failed, with their errors.
    pub failed: Vec<(Author, String)>,
    /// Heard from more than once.
    pub repeated: Vec<Author>,
    /// Heard from, though not started by this round's opener.
    pub unexpected: Vec<Author>,
    /// Heard from about an earlier round, which does not count in this one.
    #[serde(default, skip_serializing_if = "<[Author]>::is_empty")]
    pub late: Box<[Author]>,
    /// The opener has not run, so nobody was asked.
    pub unopened: bool,
}

impl fmt::Display for Incomplete {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = [
            ("no report from", &self.missing[..]),
            ("more than one report from", &self.repeated),
            ("an unexpected report from", &self.unexpected),
            ("a late report, on an earlier round, from", &self.late),
        ];
        let groups = groups.iter().filter(|(_, authors)| !authors.is_empty());
        let mut parts: Vec<String> =
            groups.map(|(what, authors)| format!("{what} {}", listed(*authors))).collect();
        parts.extend(self.failed.iter().map(|(by, reason)| format!("`{by}` failed: {reason}")));
        if self.unopened {
            parts.push("no round is open, since the field's opener has not run".into());
        }
        f.write_str(&parts.join("; "))
    }
}

impl std::error::Error for Incomplete {}
