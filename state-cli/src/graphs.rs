//! `audit`, `diagram`, `diff` and `check`.

use anyhow::{Result, anyhow};
use state_core::Description;
use state_store::Access;

use crate::args::{Format, GraphSource};
use crate::output::{Output, row};
use crate::progress::watched;
use crate::{Findings, Store, files};

impl GraphSource {
    pub async fn load(&self, store: &Store) -> Result<Description> {
        match (&self.file, &self.thread) {
            (Some(file), _) => files::read_json(file),
            (_, thread) => {
                Ok(store.read(thread.as_deref().unwrap_or_default()).await?.description().await?)
            }
        }
    }
}

/// Findings decide the exit code even if nobody read to the end of the output.
fn conclude(clean: bool, printed: Result<()>) -> Result<()> {
    if clean { printed } else { Err(anyhow!(Findings)) }
}

pub fn audit(out: Output, description: &Description) -> Result<()> {
    let audit = description.audit();
    conclude(audit.is_clean(), out.print_text(&audit, &audit))
}

pub fn diagram(out: Output, description: &Description, format: Format) -> Result<()> {
    let diagram = match format {
        Format::Mermaid => description.mermaid(),
        Format::Dot => description.dot(),
    };
    out.print_text(&diagram, &diagram)
}

pub fn diff(out: Output, old: &Description, new: &Description) -> Result<()> {
    let changes = old.diff(new);
    let rows =
        changes.iter().map(|change| row![if change.widens { "wider" } else { "narrower" }, change]);
    let unchanged = changes.is_empty().then(|| row!["no right has changed"]);
    conclude(
        changes.iter().all(|change| !change.widens),
        out.print(&changes, rows.chain(unchanged)),
    )
}

pub async fn check(out: Output, description: &Description, store: &Store) -> Result<()> {
    let stranded = watched(store.open(Access::Read).await?).await?.stranded(description).await?;
    let rows =
        stranded.iter().flat_map(|one| one.changes.iter().map(|change| row![one.thread, change]));
    let all_fit = stranded
        .is_empty()
        .then(|| row!["every thread fits by its names; `Graph::stranded` also checks the values"]);
    conclude(stranded.is_empty(), out.print(&stranded, rows.chain(all_fit)))
}
