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

mod late {
    use super::*;

    #[derive(State, Clone, Debug, Default)]
    struct Review {
        #[state(overwrite)]
        draft: u32,
        #[state(overwrite)]
        built: u32,
        /// Each report is the draft that it is about.
        #[reducer(reports("lint", "test"))]
        #[state(opened_by = "write")]
        checks: Reports<u32>,
        #[reducer(append)]
        seen: Vec<String>,
    }

    /// `lint` sends the first draft back while its build is on the way from `build` to `test`.
    fn overtaken() -> GraphBuilder<Review> {
        Graph::<Review>::builder()
            .node("write", async |state, _| Ok(review::Draft(state.draft + 1)))
            .node("lint", async |state, _| Ok(review::Checks(state.draft)))
            .node("build", async |state, _| Ok(review::Built(state.draft)))
            .node("test", async |state, _| Ok(review::Checks(state.built)))
            .node("look", async |state, _| Ok(review::Seen(drafts(&state))))
            .route(
                "lint",
                ["write", "look"],
                |state| if state.draft < 2 { "write" } else { "look" },
            )
            .paths("START write lint, write build, test END, look END")
            .waive(Rule::ParallelWriters, "checks", "`write` and `test` take turns")
    }

    fn drafts(state: &Review) -> String {
        match state.checks.complete() {
            Ok(checks) => format!("{:?}", Vec::from_iter(checks.iter().map(|(_, draft)| draft))),
            Err(gap) => gap.to_string(),
        }
    }

    #[tokio::test]
    async fn a_report_on_an_earlier_round_fills_no_seat_however_it_travels() {
        let shapes = || {
            [
                overtaken().idle("up").paths("build up test"),
                overtaken().idle("a b").paths("build a, build b").join(["a", "b"], "test"),
                overtaken().worker("up", async |_: u8, _| Ok(())).map(
                    "build",
                    |_| [1_u8, 2],
                    "up",
                    "test",
                ),
            ]
        };
        for (whole, stepped) in shapes().into_iter().zip(shapes()) {
            let graph = whole.build().unwrap();
            assert!(graph.audit().to_string().contains("whose report is then late"));
            let (mut states, threads) =
                (vec![graph.invoke(()).await.unwrap()], Threads::in_memory());
            // A new handle for each step, so that lateness has to come from the store.
            let graph = ["write", "lint", "build", "test"]
                .into_iter()
                .fold(stepped, GraphBuilder::pause_before)
                .build()
                .unwrap();
            let mut outcome = graph.thread(&threads, "t").run(()).await.unwrap();
            while matches!(outcome, Outcome::Paused(_)) {
                outcome = graph.thread(&threads, "t").resume().await.unwrap();
            }
            states.extend(outcome.done());
            for state in states {
                let gap = "no report from `test`; a late report, on an earlier round, from `test`";
                assert_eq!((drafts(&state), state.seen), ("[2, 2]".into(), vec![gap.into()]));
            }
        }
    }

    #[tokio::test]
    async fn an_edit_leaves_a_waiting_collector_as_late_as_it_was() {
        for (is_late, resumes) in [(true, 0), (false, 1)] {
            let graph = overtaken().worker("up", async |_: u8, _| Ok(()));
            let (thread, _) =
                on_thread(graph.map("build", |_| [1_u8], "up", "test").pause_before("test"));
            paused(thread.run(()).await);
            for _ in 0..resumes {
                paused(thread.resume().await);
            }
            thread.edit("ana", "look", ()).discard().await.unwrap();
            let mut outcome = thread.resume().await.unwrap();
            while matches!(outcome, Outcome::Paused(_)) {
                outcome = thread.resume().await.unwrap();
            }
            let seen = drafts(&outcome.done().unwrap());
            assert_eq!(seen.contains("no report from `lint` and `test`"), is_late, "{seen}");
            assert_eq!(seen == "[2, 2]", !is_late, "{seen}");
        }
    }

    #[tokio::test]
    async fn a_reporter_that_both_rounds_start_is_not_late() {
        let graph = overtaken().idle("a b").paths("build a, build b, write test");
        let state = graph.join(["a", "b"], "test").build().unwrap().invoke(()).await.unwrap();
        assert_eq!(state.seen, ["[2, 1]"]);
    }

    #[tokio::test]
    async fn work_that_runs_beside_the_opener_in_each_lap_is_not_late() {
        let graph = Graph::<Review>::builder()
            .node("write", async |state, _| Ok(review::Draft(state.draft + 1)))
            .nodes("lint test", async |state, _| Ok(review::Checks(state.draft)))
            .node("look", async |state, _| Ok(review::Seen(drafts(&state))))
            .idle("lap fetch")
            .paths("START lap write lint, lap fetch")
            .join(["write", "fetch"], "test")
            .join(["lint", "test"], "look")
            .route("look", ["lap", END], |state| if state.draft < 2 { "lap" } else { END });
        let graph = graph.waive(Rule::ReportRound, "checks", "the join waits for `write`");
        let graph = graph.build().unwrap();
        graph.audit().assert_clean();
        assert_eq!(graph.invoke(()).await.unwrap().seen, ["[1, 1]", "[2, 2]"]);
    }
}
