//! The user's own checks, and required fields.

use state_core::{Migration, Start};

use crate::kit::*;

#[derive(State, Clone, Debug, Default, PartialEq)]
#[state(check = within_limit)]
struct Budget {
    #[reducer(sum)]
    spent: u64,
    #[state(overwrite)]
    limit: u64,
}

fn within_limit(budget: &Budget) -> Result<(), String> {
    assert!(budget.spent != 666, "it cannot add");
    if budget.spent <= budget.limit {
        Ok(())
    } else {
        Err(format!("{} is over {}", budget.spent, budget.limit))
    }
}

#[derive(State, Clone, Debug, Default, PartialEq)]
struct Order {
    #[state(overwrite, per_run, check = next_phase)]
    phase: u8,
    #[state(required)]
    amount: u64,
    #[state(part)]
    budget: Budget,
}

fn next_phase(old: &u8, new: &u8) -> Result<(), String> {
    if *new == old + 1 { Ok(()) } else { Err(format!("{new} does not follow {old}")) }
}

fn idle<S: State>() -> GraphBuilder<S> {
    single(async |_, _| Ok(()))
}

#[tokio::test]
async fn h29_parallel_writes_that_together_break_a_check_commit_nothing() {
    let graph = || {
        let graph =
            Graph::<Order>::builder().nodes("a b", async |_, _| Ok(budget::Spent(60))).idle("c");
        graph.paths("START a END, START b END, START c END")
    };
    let input = |limit| (order::Amount(1), budget::Limit(limit));
    let plain = graph().build().unwrap();
    refused!(plain.invoke(input(100)).await, CheckFailed; "the writes of `a` and `b` fail", "120 is over 100");
    assert_eq!(plain.invoke(input(120)).await.unwrap().budget.spent, 120);

    let (thread, _) = on_thread(graph());
    refused!(thread.run(input(100)).await, CheckFailed;);
    refused!(thread.resume().await, CheckFailed;);
    assert_eq!(thread.state().await.unwrap().budget, Budget { spent: 0, limit: 100 });
}

#[tokio::test]
async fn inputs_and_edits_are_checked_and_a_panic_is_a_failure() {
    let (thread, _) = on_thread(idle::<Budget>());
    refused!(thread.run(budget::Spent(1)).await, CheckFailed; "`START`");
    done(thread.run((budget::Spent(5), budget::Limit(5))).await);
    refused!(thread.edit("ana", "n", budget::Limit(4)).await, CheckFailed; "`n`", "5 is over 4");
    refused!(thread.run(budget::Spent(661)).await, CheckFailed; "panicked: it cannot add");
    assert_eq!(done(thread.run(()).await), Budget { spent: 5, limit: 5 });
}

#[tokio::test]
async fn a_fields_check_sees_each_transition_but_not_the_reset_of_a_new_run() {
    let graph = single(async |order: Snapshot<Order>, _| Ok(order::Phase(order.amount as u8)));
    let (thread, _) = on_thread(graph);
    for _ in 0..2 {
        assert_eq!(done(thread.run((order::Phase(1), order::Amount(2))).await).phase, 2);
    }
    refused!(thread.run(order::Amount(3)).await, CheckFailed; "the check of `phase`", "3 does not follow 0");
}

#[tokio::test]
async fn a_fields_check_names_only_those_who_wrote_that_field() {
    let graph = Graph::<Order>::builder()
        .node("a", async |_, _| Ok(order::Phase(5)))
        .node("b", async |_, _| Ok(budget::Limit(1)));
    let graph = graph.paths("START a END, START b END").build().unwrap();
    let failed = graph.invoke(order::Amount(1));
    let Err(Error::CheckFailed { writers, .. }) = failed.await else { panic!("it has passed") };
    assert_eq!(Vec::from_iter(writers.iter().map(|writer| &writer.node)), ["a"]);
}

#[tokio::test]
async fn no_run_begins_from_a_default_state_that_fails_its_check() {
    #[derive(State, Clone, Default)]
    #[state(check = is_named)]
    struct Person {
        name: String,
    }
    fn is_named(person: &Person) -> Result<(), &'static str> {
        if person.name.is_empty() { Err("it has no name") } else { Ok(()) }
    }
    let graph = single(async |_, _| Ok(person::Name("Ana".into()))).build().unwrap();
    refused!(Graph::<Person>::invoke(&graph, ()).await, CheckFailed; "`START`", "it has no name");
}

#[tokio::test]
async fn h30_a_request_cannot_get_the_amount_of_the_last() {
    let (thread, _) = on_thread(idle::<Order>());
    done(thread.run(order::Amount(240)).await);
    refused!(thread.run(()).await, MissingInput; "`amount`");
    refused!(thread.edit("ana", START, order::Phase(1)).await, MissingInput;);
    refused!(idle::<Order>().build().unwrap().invoke(()).await, MissingInput;);
    assert_eq!(thread.info().await.unwrap().steps, 0..2);
}

#[tokio::test]
async fn an_input_is_tried_without_being_stored() {
    let (thread, _) = on_thread(idle::<Order>());
    let spend = || (order::Amount(1), budget::Spent(3));
    refused!(thread.check_input(spend(), Some(Start::Latest)).await, CheckFailed;);
    done(thread.run((order::Amount(1), budget::Limit(3))).await);
    for _ in 0..2 {
        thread.check_input(spend(), Some(Start::Latest)).await.unwrap();
    }
    refused!(thread.check_input(spend(), Some(Start::Afresh)).await, CheckFailed;);
    refused!(thread.check_input((), None).await, MissingInput;);
}

#[tokio::test]
async fn a_migration_that_breaks_a_check_leaves_the_thread_as_it_was() {
    let site = Threads::in_memory();
    let old = idle::<Order>().build().unwrap().thread(&site, "t");
    done(old.run(order::Amount(1)).await);
    let setting = |field: &'static str, value: u8| {
        let migration = Migration::to_version(2, move |old| Ok(old.state()[field] = value.into()));
        idle::<Order>().migrate(migration).build().unwrap().thread(&site, "t")
    };
    refused!(setting("budget.spent", 9).run(order::Amount(1)).await, Misfit; "9 is over 0");
    refused!(setting("phase", 7).run(order::Amount(1)).await, Misfit; "7 does not follow 0");
    done(old.run(order::Amount(1)).await);
    done(setting("budget.limit", 9).run(order::Amount(1)).await);
}
