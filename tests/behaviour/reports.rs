//! Rounds of reports.

use crate::kit::*;

#[derive(State, Clone, Debug, Default)]
struct Poll {
    #[reducer(reports)]
    #[state(opened_by = "open")]
    votes: Reports<u64>,
    #[reducer(append)]
    rounds: Vec<String>,
}

#[derive(State, Clone, Debug, Default)]
struct Listed {
    quiet: bool,
    #[reducer(reports("b", "a"))]
    votes: Reports<u64>,
}

fn poll() -> GraphBuilder<Poll> {
    let tally = async |state: Snapshot<Poll>, _| {
        let heard = state
            .votes
            .complete()
            .map(|all| Vec::from_iter(all.iter().map(|(by, _)| by.to_string())).join(" "));
        Ok(poll::Rounds(heard.unwrap_or_else(|gaps| gaps.to_string())))
    };
    Graph::builder().idle("open").node("tally", tally).paths("START open")
}

#[tokio::test]
async fn each_lap_expects_what_the_router_picked() {
    let vote =
        async |state: Snapshot<Poll>, _| Ok((state.rounds.len() != 2).then_some(poll::Votes(1)));
    let picks = [vec!["a", "b", "logger"], vec!["b"], vec!["a"]];
    let graph = poll()
        .nodes("a b", vote)
        .idle("logger")
        .route_many("open", ["a", "b", "logger"], move |state| {
            picks[state.rounds.len()].iter().collect()
        })
        .paths("a tally, b tally, logger END")
        .route("tally", ["open", END], |state| if state.rounds.len() < 3 { "open" } else { END });
    let (thread, _) = on_thread(graph.pause_before("tally"));
    paused(thread.run(()).await);
    paused(thread.resume().await);
    paused(thread.resume().await);
    assert_eq!(done(thread.resume().await).rounds, ["a b", "b", "no report from `a`"]);
}

#[tokio::test]
async fn a_map_expects_each_item() {
    for (count, expected) in
        [(0, ""), (2, "w[0] w[1]"), (4, "no report from `w[2]`; `w[3]` failed: no")]
    {
        let vote = async |item: u64, _| {
            if item == 3 { Err("no".into()) } else { Ok((item != 2).then_some(poll::Votes(item))) }
        };
        let graph = poll()
            .worker("w", vote)
            .optional("w")
            .map("open", move |_| 0..count as u64, "w", "tally")
            .paths("tally END");
        assert_eq!(graph.build().unwrap().invoke(()).await.unwrap().rounds, [expected]);
    }
}

#[tokio::test]
async fn an_old_report_does_not_count_in_the_next_run() {
    let vote = async |state: Snapshot<Listed>, cx: NodeContext| {
        Ok((!state.quiet || cx.task().node == "a").then_some(listed::Votes(cx.step())))
    };
    let (thread, _) =
        on_thread(Graph::builder().nodes("a b", vote).paths("START a END, START b END"));
    let first = done(thread.run(()).await);
    assert_eq!(
        Vec::from_iter(first.votes.complete().unwrap().iter().map(|(by, _)| &by.node)),
        ["b", "a"]
    );
    done(thread.run(listed::Quiet(true)).await);
    refused!(thread.state().await.unwrap().votes.complete(); "no report from `b`");
    refused!(Listed::default().votes.complete(); "no round is open");
}

#[tokio::test]
async fn only_an_expected_task_can_complete_a_round() {
    let forge = async |_, _| Ok(Update::<Listed>::new().with(listed::Votes(1)));
    let graph =
        Graph::builder().idle("a b").node("c", forge).paths("START a b c END").build().unwrap();
    refused!(graph.invoke(()).await, NotOwner; "`c` may not write `votes`, only `b` and `a` may");

    let vote = async |_, _| Ok(Update::<Poll>::new().with(poll::Votes(1)));
    let graph = poll().nodes("a late", vote).paths("open a late tally END").build().unwrap();
    assert_eq!(graph.invoke(()).await.unwrap().rounds, ["an unexpected report from `late`"]);
    refused!(graph.invoke(poll::Votes(1)).await, NotOwner; "`START` may not write `votes`, only `a` and `late` may");
    let beside = poll().nodes("a", vote).paths("START a END, open tally END").build().unwrap();
    refused!(beside.invoke(()).await, Conflict; "`a` and `open`", "`votes`");
}

#[test]
fn reporters_that_no_round_covers_do_not_build() {
    let listed = |names| Graph::<Listed>::builder().nodes(names, async |_, _| Ok(listed::Votes(1)));
    refused!(listed("a b").paths("START a b").route("b", ["a", END], |_| END).build(); "`a` reports to `votes` in a loop", "opened_by");
    refused!(listed("a b c").paths("START a b c END").build(); "`c` writes `votes`, but the field's attribute does not name it");
    refused!(listed("a").paths("START a END").build(); "expects a report from `b`");
    let voters = |names| poll().nodes(names, async |_, _| Ok(poll::Votes(1)));
    refused!(voters("a").paths("open tally a END").build(); "only the tasks that `open` starts");
    refused!(voters("a").paths("open a tally END, START a").build(); "`open` can clear `votes`");
}

#[tokio::test]
async fn one_opener_keeps_the_rounds_of_two_fields_apart() {
    #[derive(State, Clone, Default)]
    struct Two {
        #[reducer(reports)]
        #[state(opened_by = "open")]
        items: Reports<u8>,
        #[reducer(reports)]
        #[state(opened_by = "open")]
        checks: Reports<u8>,
    }
    let graph = Graph::<Two>::builder()
        .idle("open collect")
        .worker("w", async |item: u8, _| Ok(two::Items(item)))
        .node("check", async |_, _| -> NodeResult<two::Checks> { Err("no".into()) })
        .optional("check")
        .map("open", |_| [7_u8], "w", "collect");
    let (thread, _) = on_thread(graph.paths("START open check END, collect END"));
    let state = done(thread.run(()).await);
    assert_eq!(json!(state.items.complete().unwrap()), json!([[["w", 0], 7]]));
    assert_eq!(state.checks.complete().unwrap_err().to_string(), "`check` failed: no");
}
