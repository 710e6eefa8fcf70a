//! Stage 2 of `docs/tutorial.md`: two nodes write one field, and the graph is refused.

use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Desk {
    urgent: bool,
}

fn main() -> anyhow::Result<()> {
    Graph::<Desk>::builder()
        .node("tone", async |_, _| Ok(desk::Urgent(false)))
        .node("money", async |_, _| Ok(desk::Urgent(true)))
        .edge(START, "tone")
        .edge(START, "money")
        .join(["tone", "money"], END)
        .build()?;
    Ok(())
}
