//! Three reviewers report in parallel, and one owner decides.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use state_core::BuildError;
use state_core::prelude::*;

/// Each reviewer, with the file that it judges.
pub const REVIEWERS: [(&str, &str); 3] =
    [("tests", "tests.txt"), ("metrics", "metrics.json"), ("changelog", "CHANGELOG.md")];

#[derive(State, Clone, Debug, Default)]
pub struct Gate {
    #[owner(START)]
    pub folder: PathBuf,
    #[reducer(reports("tests", "metrics", "changelog"))]
    pub findings: Reports<Finding>,
    #[owner("writer")]
    pub decision: Option<Verdict>,
}

/// In order of severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ship,
    Hold,
    RollBack,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub reason: String,
}

/// `review` gets the text of its task's file.
pub fn graph<F>(review: fn(String, NodeContext) -> F) -> Result<Graph<Gate>, BuildError>
where
    F: Future<Output = NodeResult<Finding>> + Send + 'static,
{
    let mut graph = Graph::builder()
        .node_reading(gate::owner::Writer, writer)
        .join(REVIEWERS.map(|(name, _)| name), "writer")
        .edge("writer", END);
    for (name, file) in REVIEWERS {
        let reviewer = move |seen: Reads<gate::Folder>, cx| async move {
            let bytes = tokio::fs::read(seen.folder().join(file))
                .await
                .map_err(|error| format!("cannot read {file}: {error}"))?;
            let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
            let finding = review(text.into(), cx)
                .await
                .map_err(|error| format!("cannot judge {file}: {error}"))?;
            Ok(gate::Findings(finding))
        };
        // An optional reviewer's failure becomes a report, which the writer then has to face.
        graph = graph.node_reading(name, reviewer).edge(START, name).optional(name);
    }
    graph.build()
}

/// Any roll back wins, then any hold. To ship takes all three, once each.
async fn writer(seen: Reads<gate::Findings>, _: NodeContext) -> NodeResult<gate::Decision> {
    let least = if seen.findings().complete().is_ok() { Verdict::Ship } else { Verdict::Hold };
    let verdicts = seen.findings().partial().map(|(_, finding)| finding.verdict);
    Ok(gate::Decision(Some(verdicts.fold(least, Verdict::max))))
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ship => "ship",
            Self::Hold => "hold",
            Self::RollBack => "roll back",
        })
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Reasons quote the files, which must not be able to draw on the terminal.
        let plain = |text: &str| text.replace(char::is_control, " ");
        for (name, _) in REVIEWERS {
            for (_, finding) in self.findings.partial().filter(|(by, _)| by.node == name) {
                writeln!(f, "{name}: {} ({})", finding.verdict, plain(&finding.reason))?;
            }
        }
        if let Err(gaps) = self.findings.complete() {
            writeln!(f, "incomplete: {}", plain(&gaps.to_string()))?;
        }
        write!(f, "decision: {}", self.decision.unwrap_or(Verdict::Hold))
    }
}
