//! What a tool has to do with labels.

use state_core::{FlowMark, Label};

use super::Tool;

/// Labels. These mean what they do [for a node](state_core::GraphBuilder::privileged). A tool that is made
/// with [`gated`](Tool::gated) may get any label, and one with [`gated_when`](Tool::gated_when) may not.
impl<W, R> Tool<W, R> {
    /// It acts with authority, so nothing untrusted may reach the model that calls it.
    pub fn privileged(self) -> Self {
        self.marked([FlowMark::Sink(Label::Untrusted)])
    }

    /// It sends its arguments and what it reads outside.
    pub fn discloses(self) -> Self {
        self.marked([FlowMark::Sink(Label::Secret)])
    }

    /// Its result is what an outsider wrote.
    pub fn untrusted(self) -> Self {
        self.marked([FlowMark::Source(Label::Untrusted)])
    }

    /// Its result must not get out.
    pub fn secret(self) -> Self {
        self.marked([FlowMark::Source(Label::Secret)])
    }

    /// Its result, its error and its writes are trusted, whatever it read.
    pub fn vouches(self, why: &str) -> Self {
        self.marked([FlowMark::Clears(Label::Untrusted, why.into())])
    }

    /// Its result, its error and its writes are not secret, whatever it read.
    pub fn redacts(self, why: &str) -> Self {
        self.marked([FlowMark::Clears(Label::Secret, why.into())])
    }

    /// Takes away the marks that a tool of another program has by default: that its result is untrusted,
    /// and that it discloses.
    pub fn in_house(mut self) -> Self {
        self.face.marks.retain(|mark| !OUTSIDE.contains(mark));
        self
    }

    pub(crate) fn marked(mut self, marks: impl IntoIterator<Item = FlowMark>) -> Self {
        self.face.marks.extend(marks);
        self
    }

    /// A gate is listed only where it matters, so that adding one is no new version of the graph.
    pub(super) fn marks(&self) -> Vec<FlowMark> {
        let has_sink = self.face.marks.iter().any(|mark| matches!(mark, FlowMark::Sink(_)));
        self.face
            .marks
            .iter()
            .filter(|mark| has_sink || **mark != FlowMark::Gated)
            .cloned()
            .collect()
    }
}

/// The marks of whatever is another party's.
pub(crate) const OUTSIDE: [FlowMark; 2] =
    [FlowMark::Source(Label::Untrusted), FlowMark::Sink(Label::Secret)];
