//! Each row of the table of fields, and the worked results.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use state_core::{EventKind, Merge};

use crate::kit::*;

fn at_most_three(names: &mut Vec<String>, name: String) -> Result<(), String> {
    names.push(name);
    if names.len() > 3 { Err("there are too many".into()) } else { Ok(()) }
}

#[derive(State, Clone, Debug, PartialEq, Default)]
struct All {
    plain: Option<u8>,
    #[owner("a")]
    owned: u8,
    #[owner(START)]
    given: u8,
    #[reducer(append)]
    #[state(reset_by = "a")]
    queue: VecDeque<u8>,
    #[reducer(merge_map)]
    map: HashMap<u8, u8>,
    #[reducer(merge_map(own_key))]
    own: BTreeMap<String, u8>,
    #[reducer(messages)]
    chat: Vec<Message>,
    #[reducer(sum)]
    sum: u8,
    #[reducer(max)]
    max: Option<f64>,
    #[reducer(min)]
    min: Option<u8>,
    #[reducer(union)]
    set: BTreeSet<u8>,
    #[reducer(union)]
    tags: HashSet<String>,
    #[reducer(with = at_most_three, write = String)]
    names: Vec<String>,
    #[reducer(last_write_wins = "a progress note")]
    status: u8,
}

fn update(writes: Value) -> Update<All> {
    serde_json::from_value(writes).unwrap()
}

/// `a` and `b` return these in one step, and `b` finishes first.
fn pair(a: Value, b: Value) -> Thread<All> {
    let node = |writes: Value, ms| {
        move |_, _| {
            let writes = update(writes.clone());
            async move {
                sleep(ms).await;
                Ok(writes)
            }
        }
    };
    on_thread(
        Graph::builder()
            .node("a", node(a, 2))
            .node("b", node(b, 0))
            .paths("START a END, START b END"),
    )
    .0
}

#[tokio::test(start_paused = true)]
async fn every_gather_keeps_both_writes_in_task_order_and_reloads() {
    let writes = |n: u8| json!({ "queue": n, "map": { n.to_string(): n }, "own": n, "sum": n, "max": n, "min": n, "set": 7, "tags": n.to_string(), "names": n.to_string() });
    let thread = pair(writes(3), writes(2));
    let state = done(thread.run(()).await);
    assert_eq!((&state.queue, &state.map), (&[3, 2].into(), &[(3, 3), (2, 2)].into()));
    assert_eq!(
        (state.own["a"], state.own["b"], state.sum, state.max.unwrap(), state.min),
        (3, 2, 5, 3.0, Some(2))
    );
    assert_eq!(
        (state.set.len(), state.tags.len(), &state.names),
        (1, 2, &vec!["3".into(), "2".into()])
    );
    assert_eq!(thread.state().await.unwrap(), state);
}

#[tokio::test(start_paused = true)]
async fn a_refused_step_commits_nothing() {
    let message = json!({ "id": "m", "role": "user", "text": "hi" });
    let cases = [
        (json!({ "plain": 1 }), json!({ "plain": 1 }), "`a` and `b` both wrote `plain`"),
        (json!([{ "owned": 1 }, { "owned": 2 }]), json!({}), "`a` wrote `owned` more than once"),
        (json!({}), json!({ "owned": 1 }), "`b` may not write `owned`, only `a` may"),
        (json!({ "given": 1 }), json!({}), "`a` may not write `given`, only `START` may"),
        (json!({}), json!({ "$reset": "queue" }), "`b` may not reset `queue`"),
        (json!({ "$reset": "sum" }), json!({}), "`a` may not reset `sum`"),
        (json!({ "$reset": "queue" }), json!({ "queue": 1 }), "`a` and `b` both wrote `queue`"),
        (
            json!([{ "queue": 1 }, { "$reset": "queue" }]),
            json!({ "queue": 1 }),
            "`a` and `b` both wrote `queue`",
        ),
        (
            json!({ "map": { "1": 1 } }),
            json!({ "map": { "1": 1 } }),
            "`a` and `b` both wrote the key 1 of `map`",
        ),
        (json!({ "chat": message }), json!({ "chat": message }), "the key \"m\" of `chat`"),
        (json!({ "chat": { "$remove": "x" } }), json!({}), "no message has the id \"x\""),
        (
            json!({ "sum": 200 }),
            json!({ "sum": 200 }),
            "`sum` refused the write from `b`: the sum overflows",
        ),
        (
            json!([{ "names": "1" }, { "names": "2" }]),
            json!([{ "names": "3" }, { "names": "4" }]),
            "too many",
        ),
    ];
    for (a, b, message) in cases {
        let thread = pair(json!([{ "set": 1, "status": 1, "own": 1, "max": 9 }, a]), b);
        refused!(thread.run(()).await; "step 1", message);
        assert_eq!(thread.state().await.unwrap(), All::default());
    }
}

#[tokio::test]
async fn a_parallel_router_sees_its_own_writes_and_each_is_undone_for_the_next() {
    let note = |id: &str| json!({ "id": id, "role": "user", "text": "new" });
    let first = json!([{ "$reset": "queue" }, { "queue": 1, "map": { "1": 9 }, "own": 1, "sum": 1, "max": 5, "min": 1, "set": 1, "names": "a", "plain": 1 },
        { "chat": { "$remove": "x" } }, { "chat": note("y") }, { "chat": note("z") }]);
    let input = update(
        json!([{ "queue": 7, "map": { "1": 1 }, "min": 4 }, { "chat": note("x") }, { "chat": { "id": "y", "role": "user", "text": "old" } }]),
    );
    let before = single(async |_, _| Ok(()))
        .idle("a")
        .paths("n a END")
        .build()
        .unwrap()
        .invoke(input.clone())
        .await
        .unwrap();
    let graph = Graph::<All>::builder()
        .node("a", move |_, _| std::future::ready(Ok(update(first.clone()))))
        .idle("b")
        .paths("START a, START b")
        .route("a", [END], |state| {
            if state.queue == [1] && state.chat.len() == 2 { END } else { "a misses its writes" }
        })
        .route("b", [END], move |state| if *state == before { END } else { "b sees a's writes" });
    let state = graph.build().unwrap().invoke(input).await.unwrap();
    assert_eq!(
        Vec::from_iter(state.chat.iter().map(|m| (m.id.as_deref().unwrap(), &*m.text))),
        [("y", "new"), ("z", "new")]
    );
    assert_eq!((state.map[&1], state.sum, state.names.len(), state.min), (9, 1, 1, Some(1)));
}

#[tokio::test]
async fn the_input_passes_the_same_check() {
    let thread = pair(json!({}), json!({}));
    refused!(thread.run(update(json!({ "owned": 1 }))).await, NotOwner; "step 0", "`START` may not write `owned`");
    refused!(thread.info().await, NotFound;);
    assert_eq!(done(thread.run(all::Given(3)).await).given, 3);
}

#[tokio::test]
async fn not_writing_and_writing_none_and_resetting_differ() {
    let input = || (all::Plain(Some(1)), all::Queue(1), all::Min(Some(3)));
    let untouched = done(pair(json!({}), json!({ "min": null })).run(input()).await);
    assert_eq!((untouched.plain, untouched.queue.len(), untouched.min), (Some(1), 1, Some(3)));
    let graph = Graph::builder()
        .node(all::owner::A, async |_, _| Ok((all::Plain(None), all::reset::Queue, all::Queue(2))));
    let (thread, _) = on_thread::<All>(graph.paths("START a END"));
    done(thread.run(input()).await);
    let reloaded = thread.state().await.unwrap();
    assert_eq!((reloaded.plain, reloaded.queue), (None, [2].into()));
}

#[tokio::test]
async fn dropped_writes_are_in_the_trace_and_the_journal() {
    let thread = pair(json!({ "status": 1 }), json!({ "status": 2 }));
    let trace = state_core::testing::trace(thread.run(()).stream()).await;
    let dropped = trace.events.iter().filter_map(|e| {
        if let EventKind::Dropped(write) = &e.kind { Some(&*write.by.node) } else { None }
    });
    assert_eq!(Vec::from_iter(dropped), ["a"]);
    let step = thread.history(1, 1).await.unwrap().remove(0);
    assert_eq!(Vec::from_iter(step.effects.iter().map(|effect| effect.dropped)), [true, false]);
    assert_eq!(done(trace.result).status, 2);
}

#[tokio::test]
async fn messages_get_distinct_ids_that_survive_a_reload() {
    let say = json!({ "chat": { "role": "assistant", "text": "hi" } });
    let thread = pair(json!([say, say]), say.clone());
    done(thread.run(()).await);
    let state = done(thread.run(()).await);
    assert_eq!(BTreeSet::from_iter(state.chat.iter().map(|m| m.id.clone().unwrap())).len(), 6);
    assert_eq!(thread.state().await.unwrap(), state);
}

#[test]
fn the_manifest_is_a_const() {
    const OWNED: state_core::Field = All::MANIFEST.fields[1];
    assert_eq!((OWNED.name, OWNED.merge, OWNED.owner), ("owned", Merge::Owned, Some("a")));
    assert_eq!(All::MANIFEST.field("status").unwrap().reason, Some("a progress note"));
}

#[test]
fn an_update_round_trips_and_loses_no_repeated_key() {
    let writes = Update::<All>::new().with((
        all::Map(1, 2),
        all::reset::Queue,
        all::remove::Chat("m".into()),
        all::Plain(None),
    ));
    let json = json!([{ "map": { "1": 2 } }, { "$reset": "queue" }, { "chat": { "$remove": "m" } }, { "plain": null }]);
    assert_eq!((json!(writes), json!(update(json.clone()))), (json.clone(), json));
    assert_eq!(
        serde_json::from_str::<Update<All>>(r#"{"queue": 1, "queue": 2}"#)
            .unwrap()
            .fields()
            .count(),
        2
    );
    refused!(serde_json::from_str::<Update<All>>(r#"{"map": {"1": 1, "2": 2}}"#); "`map`", "exactly one key");
}

#[tokio::test]
async fn one_node_upper_cases_and_counts() {
    let graph = single(async |state: Snapshot<Doc>, _| {
        Ok((doc::Title(state.title.to_uppercase()), doc::Count(state.count + 1)))
    });
    let state = graph
        .build()
        .unwrap()
        .invoke((doc::Title("hello world".into()), doc::Count(0)))
        .await
        .unwrap();
    assert_eq!((&*state.title, state.count), ("HELLO WORLD", 1));
}

#[tokio::test]
async fn an_overwrite_field_has_the_third_value() {
    let graph = Graph::<Doc>::builder()
        .nodes("a b c", async |_, cx| Ok(doc::Count(cx.step())))
        .paths("START a b c END");
    assert_eq!(graph.build().unwrap().invoke(()).await.unwrap().count, 3);
}

#[tokio::test]
async fn two_messages_and_one_turn() {
    #[derive(State, Clone, Default)]
    struct Chat {
        #[reducer(messages)]
        messages: Vec<Message>,
        turn_count: u32,
    }
    let graph = Graph::<Chat>::builder()
        .node("human", async |_, _| Ok(chat::Messages(Message::user("Hello"))))
        .node("assistant", async |_, _| Ok(chat::Messages(Message::assistant("Hi"))))
        .node("count", async |state, _| Ok(chat::TurnCount(state.turn_count + 1)))
        .paths("START human assistant count END");
    let state = graph.build().unwrap().invoke(()).await.unwrap();
    assert_eq!((state.messages.len(), state.turn_count), (2, 1));
}

#[tokio::test]
async fn plain_fields_replace_and_gathers_add() {
    #[derive(State, Clone, Default)]
    struct Zoo {
        count: u32,
        animals: Vec<&'static str>,
    }
    let plain =
        single(async |_, _| Ok((zoo::Count(1), zoo::Animals(vec!["cat"])))).build().unwrap();
    let state: Zoo =
        plain.invoke((zoo::Count(5), zoo::Animals(vec!["lion", "tiger"]))).await.unwrap();
    assert_eq!((state.count, state.animals), (1, vec!["cat"]));
    let gathers = single(async |_, _| Ok((doc::Total(1), log("cat")))).build().unwrap();
    let state: Doc = gathers.invoke((doc::Total(5), [log("lion"), log("tiger")])).await.unwrap();
    assert_eq!((state.total, state.log.join(" ")), (6, "lion tiger cat".into()));
}

#[tokio::test]
async fn a_sum_starts_from_its_default() {
    #[derive(State, Clone)]
    struct Ten {
        #[reducer(sum)]
        n: u32,
    }
    impl Default for Ten {
        fn default() -> Self {
            Self { n: 10 }
        }
    }
    let (thread, _) = on_thread::<Ten>(single(async |_, _| Ok(ten::N(5))));
    assert_eq!((done(thread.run(()).await).n, thread.state().await.unwrap().n), (15, 15));
}

#[tokio::test]
async fn a_task_may_reset_and_then_write_beside_siblings_that_do_neither() {
    let refill = async |_, _| Ok((all::reset::Queue, all::Queue(2)));
    let graph = Graph::<All>::builder().idle("_first").node(all::owner::A, refill);
    let graph = graph.paths("START _first END, START a END").build().unwrap();
    assert_eq!(graph.invoke(all::Queue(1)).await.unwrap().queue, [2]);
}

#[test]
fn a_min_or_a_max_whose_default_could_beat_every_write_does_not_build() {
    #[derive(Clone, Default, PartialEq, PartialOrd)]
    struct Cents(u32);

    #[derive(Clone, Default, PartialEq, PartialOrd)]
    enum Level {
        #[default]
        Low,
        _High,
    }

    #[derive(State, Clone, Default)]
    struct Quotes<T: PartialOrd> {
        #[reducer(min)]
        cheapest: u32,
        #[reducer(max)]
        score: f64,
        #[reducer(min)]
        wrapped: Cents,
        #[reducer(min)]
        fastest: std::time::Duration,
        #[reducer(max)]
        pair: (i8, String),
        #[reducer(min)]
        lowest: Level,
        #[reducer(max)]
        generic: T,

        #[reducer(max)]
        most: u64,
        #[reducer(max)]
        last: String,
        #[reducer(max)]
        highest: Level,
        #[reducer(min)]
        optional: Option<Cents>,
        #[reducer(max)]
        waived: i32,
    }
    let graph = single::<Quotes<i64>, _, _>(async |_, _| Ok(()));
    let findings =
        graph.waive(Rule::DefaultWins, "waived", "0 is the floor").build().unwrap_err().findings;
    assert!(findings.iter().all(|f| f.rule == Rule::DefaultWins && f.message.contains("`Option`")));
    let fields = Vec::from_iter(findings.into_iter().filter_map(|finding| finding.field));
    assert_eq!(fields, ["cheapest", "score", "wrapped", "fastest", "pair", "lowest", "generic"]);
}

#[tokio::test]
async fn a_default_that_was_chosen_counts_in_a_min_and_a_max() {
    #[derive(State, Clone)]
    struct Bounds {
        #[reducer(min)]
        price: u32,
        #[reducer(max)]
        score: i32,
    }
    impl Default for Bounds {
        fn default() -> Self {
            Self { price: 80, score: -10 }
        }
    }
    let graph = single::<Bounds, _, _>(async |_, _| Ok((bounds::Price(90), bounds::Score(-3))));
    let ended = graph.build().unwrap().invoke(()).await.unwrap();
    assert_eq!((ended.price, ended.score), (80, -3));
}

#[tokio::test]
async fn a_first_write_of_nan_is_refused_too() {
    #[derive(State, Clone, Default)]
    struct Best {
        #[reducer(max)]
        score: Option<f64>,
    }
    let graph = single::<Best, _, _>(async |_, _| Ok(best::Score(Some(f64::NAN)))).build().unwrap();
    refused!(graph.invoke(()).await, Reducer; "NaN");
}
