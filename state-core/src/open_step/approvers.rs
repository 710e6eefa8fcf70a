//! Who must approve a call, and when enough of them have.

use serde::{Deserialize, Serialize};

use super::question::{Answer, Reply};
use super::run_options::RunOptions;
use crate::frame::is_default;
use crate::schema::json::derive_id;

const MASK: &str = "erased:";

/// Who may approve a call, and how many must. Give it to
/// [`GatePolicy::approvers`](crate::GatePolicy::approvers).
///
/// If a deploy asks for more than an unused approval has, the question reopens.
///
/// ```
/// use state_core::Approvers;
///
/// let four_eyes = Approvers::any().with_role("finance").at_least(2).not_the_caller();
/// assert_eq!(four_eyes.count, 2);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[must_use]
pub struct Approvers {
    /// The role that each must have, to approve or to reject.
    #[serde(skip_serializing_if = "is_default")]
    pub role: Option<String>,
    /// How many different people must approve the same call. One rejection is enough.
    pub count: u32,
    /// Whether the run's caller is barred from approving.
    #[serde(skip_serializing_if = "is_default")]
    pub excludes_caller: bool,
    /// The names that this bars, once the question is asked.
    #[serde(skip_serializing_if = "is_default")]
    barred: Vec<String>,
}

impl Default for Approvers {
    fn default() -> Self {
        Self { role: None, count: 1, excludes_caller: false, barred: Vec::new() }
    }
}

/// Where an approval leaves its question.
pub(crate) enum Tally {
    /// It is answered.
    Final(Answer),
    /// It waits for more approvals than these.
    Partial(Vec<Answer>),
}

/// A name that is typed another way must not count as another person.
fn spelt_plainly(name: &str) -> String {
    Vec::from_iter(name.split_whitespace().map(str::to_lowercase)).join(" ")
}

fn is_same_person(one: &str, other: &str) -> bool {
    spelt_plainly(one) == spelt_plainly(other)
}

/// What an erasure leaves of a name that a gate may have to bar.
pub(super) fn masked(name: &str) -> String {
    match name.starts_with(MASK) {
        true => name.into(),
        false => format!("{MASK}{}", derive_id(&[&spelt_plainly(name)])),
    }
}

impl Approvers {
    /// Any one person.
    pub fn any() -> Self {
        Self::default()
    }

    /// Only those whose answer [has this role](Answer::with_roles).
    pub fn with_role(self, role: impl Into<String>) -> Self {
        Self { role: Some(role.into()), ..self }
    }

    /// This many different people, and at least one.
    pub fn at_least(self, count: u32) -> Self {
        Self { count: count.max(1), ..self }
    }

    /// Not the run's [caller](crate::Run::caller), which must be a name, or an object with a `name`.
    /// Nor anybody who has edited the run, or taken it over through a server.
    pub fn not_the_caller(self) -> Self {
        Self { excludes_caller: true, ..self }
    }

    /// As a question keeps it. `None` if it bars a caller that has no name.
    pub(crate) fn in_a_run_on(self, run_options: &RunOptions) -> Option<Self> {
        if !self.excludes_caller {
            return Some(self);
        }
        Some(Self {
            barred: [&[run_options.caller_name()?.into()], &run_options.others[..]].concat(),
            ..self
        })
    }

    /// It bars the same people, and names none of them.
    pub(crate) fn without_names(self) -> Self {
        Self { barred: self.barred.iter().map(|name| masked(name)).collect(), ..self }
    }

    /// Why this person may not give this answer.
    pub(crate) fn objection(&self, answer: &Answer) -> Option<String> {
        let by = &answer.by;
        if let Some(role) = self.role.as_ref().filter(|role| !answer.roles.contains(role)) {
            return Some(format!("it needs someone with the role {role:?}, which {by:?} lacks"));
        }
        let is_caller = self.barred.iter().any(|barred| masked(barred) == masked(by));
        (is_caller && answer.reply.approves())
            .then(|| format!("{by:?} started or changed this run, so someone else must approve it"))
    }

    /// Why a stored approval is not enough, as after a deploy that asks for more.
    pub(super) fn shortfall(&self, approval: &Answer) -> Option<String> {
        let all = || approval.with_earlier();
        let valid = all().filter(|answer| self.objection(answer).is_none()).count();
        let too_few = || format!("it needs {} approvers, and has {valid}", self.count);
        (valid < self.count as usize)
            .then(|| all().find_map(|answer| self.objection(answer)).unwrap_or_else(too_few))
    }

    /// Adds an answer to the approvals so far. Only those of exactly the same call count together,
    /// and whoever approves another version withdraws their first.
    pub(crate) fn tally(&self, mut given: Vec<Answer>, answer: Answer) -> Result<Tally, String> {
        if !answer.reply.approves() {
            return Ok(Tally::Final(answer));
        }
        given.retain(|earlier| self.objection(earlier).is_none());
        let own = given.iter().position(|earlier| is_same_person(&earlier.by, &answer.by));
        if own.is_some_and(|at| given.remove(at).reply == answer.reply) {
            let (by, count) = (&answer.by, self.count);
            return Err(format!(
                "{by:?} has approved it already; it needs {count} different people"
            ));
        }
        let agreeing = given.iter().filter(|earlier| earlier.reply == answer.reply);
        let earlier =
            Vec::from_iter(agreeing.map(|one| Answer { reply: Reply::Approved, ..one.clone() }));
        if earlier.len() + 1 >= self.count as usize {
            return Ok(Tally::Final(Answer { earlier, ..answer }));
        }
        given.push(answer);
        Ok(Tally::Partial(given))
    }
}
