//! Summarizes each chapter in parallel, then all of them. The summary cannot be written without
//! facing the chapters that failed.

use state_core::prelude::*;

#[derive(State, Clone, Debug, Default)]
struct Book {
    #[reducer(append)]
    #[state(per_run)]
    chapters: Vec<String>,
    #[reducer(reports)]
    #[state(opened_by = START)]
    notes: Reports<String>,
    #[owner("reduce")]
    summary: String,
}

/// The stand-in model's summary is the first sentence.
async fn summarize(chapter: String, _: NodeContext) -> NodeResult<book::Notes> {
    let (first, _) = chapter.split_once('.').ok_or("the scan is unreadable")?;
    Ok(book::Notes(format!("{first}.")))
}

async fn reduce(state: Snapshot<Book>, _: NodeContext) -> NodeResult<book::Summary> {
    let mut lines: Vec<String> = state.notes.partial().map(|(_, note)| note.clone()).collect();
    lines.extend(state.notes.complete().err().map(|gaps| format!("Not covered: {gaps}")));
    Ok(book::Summary(lines.join("\n")))
}

fn graph() -> Result<Graph<Book>, state_core::BuildError> {
    Graph::<Book>::builder()
        .worker("summarize", summarize)
        .node(book::owner::Reduce, reduce)
        .map(START, |state| state.chapters.clone(), "summarize", "reduce")
        .optional("summarize")
        .max_concurrency("summarize", 2)
        .edge("reduce", END)
        .build()
}

fn chapters() -> [book::Chapters; 3] {
    ["Sales rose. Mostly abroad.", "~~~", "Costs fell. Rent did not."]
        .map(|text| book::Chapters(text.into()))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    println!("{}", graph()?.invoke(chapters()).await?.summary);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_summary_names_its_missing_branch() {
        let summary = graph().unwrap().invoke(chapters()).await.unwrap().summary;
        assert_eq!(
            summary,
            "Sales rose.\nCosts fell.\nNot covered: `summarize[1]` failed: the scan is unreadable"
        );
        graph().unwrap().audit().assert_clean();
        state_core::testing::crash_test(
            || graph().unwrap(),
            |thread| thread.run(chapters()),
            |_| unreachable!(),
        )
        .await
        .unwrap();
    }
}
