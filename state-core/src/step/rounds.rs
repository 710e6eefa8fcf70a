//! When a round of reports opens, and whom it expects.

use super::commit::Pass;
use super::position::Task;
use super::rights::conflict;
use crate::error::Error;
use crate::schema::author::Author;
use crate::schema::manifest::Merge;
use crate::schema::rules::MetaWrite;
use crate::schema::state::State;
use crate::schema::writes::Output;
use crate::wiring::NodeId;

/// The rounds that a step opens: the field, the opening task, and who is expected.
pub(super) type Rounds = Vec<(usize, usize, Vec<Author>)>;

impl<S: State> Pass<'_, '_, S> {
    /// A round that opens in this step would wipe a report filed in it.
    pub fn check_rounds(&self, output: &Output<S>) -> Result<(), Error> {
        if const { !S::MANIFEST.uses(Merge::Reports) } {
            return Ok(());
        }
        let opened =
            self.position.tasks.iter().flat_map(|task| &self.wiring.nodes[task.node].opens);
        for field in opened.copied().collect::<std::collections::BTreeSet<_>>() {
            let failed = |(task, _): &(usize, String)| self.failure_reports(*task).contains(&field);
            if output.writes.iter().any(|(_, write)| write.field() == field)
                || output.failures.iter().any(failed)
            {
                return Err(conflict(self.wiring, self.position, &output.writes, field, self.step));
            }
        }
        Ok(())
    }

    /// The fields in which a task's failure becomes a report.
    pub fn failure_reports(&self, task: usize) -> Vec<usize> {
        let node = self.position.tasks[task].node;
        let fields = (0..self.wiring.fields.len()).filter(|_| self.wiring.nodes[node].optional);
        fields.filter(|&field| self.wiring.reports_to(node, field)).collect()
    }

    /// A run never sees the reports of the run before.
    pub fn open_first_rounds(&mut self, state: &mut S) -> Result<(), Error> {
        let wiring = self.wiring;
        for (field, rule) in
            wiring.fields.iter().enumerate().filter(|(_, f)| f.merge == Merge::Reports)
        {
            let listed: Vec<Author> =
                rule.allowed.iter().map(|&node| Task::of(node).author(wiring)).collect();
            self.meta_write(
                state,
                0,
                field,
                MetaWrite::Round(Some(listed).filter(|listed| !listed.is_empty())),
            )?;
        }
        Ok(())
    }

    /// Adds what an opener started, from these offsets of `routed` on, to the rounds that it opens.
    pub fn expect_reports(&self, task: usize, triggers: usize, sends: usize, rounds: &mut Rounds) {
        let wiring = self.wiring;
        for &field in &wiring.nodes[self.position.tasks[task].node].opens {
            let listed = &wiring.fields[field].allowed;
            let at = rounds.iter().position(|round| round.0 == field).unwrap_or_else(|| {
                rounds.push((
                    field,
                    task,
                    listed.iter().map(|&n| Task::of(n).author(wiring)).collect(),
                ));
                rounds.len() - 1
            });
            let is_collector = |node: NodeId| wiring.maps().any(|(_, collector)| collector == node);
            let nodes =
                self.routed.triggers[triggers..].iter().filter(|&&node| !is_collector(node));
            let started =
                nodes.map(|&node| Task::of(node)).chain(self.routed.sends[sends..].iter().copied());
            for started in started
                .filter(|started| listed.is_empty() && wiring.reports_to(started.node, field))
            {
                let author = started.author(wiring);
                if started.send.is_some() || !rounds[at].2.contains(&author) {
                    rounds[at].2.push(author);
                }
            }
        }
    }
}
