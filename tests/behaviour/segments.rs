//! The rows of direct runs, and what a server does with a run's segments.

use std::future::pending as forever;

use state_core::{EventKind, Logged, QuestionState, Queue, RunHandle, RunStatus, SegmentStatus};
use state_core::{Journal, Start, Worker};

use crate::kit::*;

/// `n` emits how often it has run, asks, and then takes a minute.
fn asking() -> Graph<Doc> {
    let node = async |_, cx: NodeContext| {
        cx.emit(note(&cx, "ran")).await?;
        let ticket = cx.approve("pay", 240).await??;
        sleep(60_000).await;
        Ok(log(pay(&cx, ticket).await?))
    };
    single::<Doc, _, _>(node).build().unwrap().provide(Tally::default())
}

async fn paused_run() -> (Queue<Doc>, RunHandle, state_core::Question) {
    let threads = Threads::in_memory();
    tokio::spawn(Worker::new(&threads).graph("g", asking()).run(forever()));
    let queue = Queue::<Doc>::new(&threads, "g");
    let run = queue.submit("t", ()).key("first").fingerprint("a").await.unwrap();
    let asked = paused(run.outcome::<Doc>().await).questions.remove(0);
    (queue, run, asked)
}

async fn statuses(journal: &Journal) -> Vec<RunStatus> {
    journal.runs(None, 9).await.unwrap().iter().map(|run| run.status).collect()
}

#[tokio::test(start_paused = true)]
async fn a_direct_run_has_one_row_through_all_its_calls() {
    use RunStatus::{Cancelled, Done, Failed, Paused};
    let thread = asking().thread(&Threads::in_memory(), "t");
    paused(thread.run(()).await);
    assert_eq!(statuses(&thread).await, [Paused]);
    reply(&thread, yes()).await;
    assert!(cut_short(thread.resume()).await);
    sleep(1).await;
    assert_eq!(statuses(&thread).await, [Failed]);
    done(thread.resume().await);
    paused(thread.fork(0).await);
    paused(thread.run(()).discard().await);
    assert_eq!(statuses(&thread).await, [Done, Cancelled, Paused]);

    let first = thread.runs(None, 1).await.unwrap().remove(0);
    assert_eq!((first.is_direct(), first.steps.clone()), (true, 0..2));
    let segments = Vec::from_iter(first.segments().map(|segment| segment.status()));
    assert_eq!(segments, [SegmentStatus::Paused, SegmentStatus::Failed, SegmentStatus::Done]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_of_one_segment_never_ends_the_next() {
    let (_, run, asked) = paused_run().await;
    assert!(!run.cancel_segment(0).await.unwrap());
    run.thread().resume_run().answer(&asked.id, &asked.digest, yes()).await.unwrap();
    sleep(1_000).await;
    assert!(!run.cancel_segment(0).await.unwrap() && !run.roll_back_segment(2).await.unwrap());
    assert!(run.cancel_segment(1).await.unwrap());
    refused!(run.result::<Doc>().await, Cancelled;);
    let void = run.thread().question(&asked.id).await.unwrap().unwrap();
    assert_eq!(void.state(), QuestionState::Void("its run was discarded"));
}

#[tokio::test(start_paused = true)]
async fn a_reader_of_one_segment_gets_only_its_events_of_a_shared_step() {
    let (_, run, asked) = paused_run().await;
    run.thread().resume_run().answer(&asked.id, &asked.digest, yes()).await.unwrap();
    run.result::<Doc>().await.unwrap();
    for (number, expected) in [(0, ["step 0", "ran 1"]), (1, ["ran 2", "step 1"])] {
        let page = run.reader(None).of_segment(number).next().await.unwrap();
        let told = page.items.into_iter().filter_map(|(_, logged)| match logged {
            Logged::Commit(entry) => Some(format!("step {}", entry.step)),
            Logged::Event { event, .. } => match event.kind {
                EventKind::Custom { value, .. } => Some(format!("ran {value}")),
                _ => None,
            },
        });
        assert_eq!(
            (Vec::from_iter(told), page.is_caught_up),
            (expected.map(String::from).into(), true)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_finds_its_segment_also_after_an_erasure() {
    let (_, run, asked) = paused_run().await;
    let (journal, resume) =
        (run.thread(), run.thread().resume_run().key("second").fingerprint("b"));
    resume.label("private").answer(&asked.id, &asked.digest, yes()).await.unwrap();
    run.result::<Doc>().await.unwrap();
    journal.erase().await.unwrap();
    for (key, fingerprint, number) in [("first", "a", 0), ("second", "b", 1)] {
        let found = journal.segment_with_key(key, fingerprint).await.unwrap().unwrap();
        assert_eq!((found.number, found.label().is_null()), (number, true));
        refused!(journal.segment_with_key(key, "other").await, KeyReused;);
    }
    assert!(journal.segment_with_key("third", "a").await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_request_displaces_a_question_but_not_an_approval() {
    let (queue, run, _) = paused_run().await;
    let next = queue.submit("t", ()).displace_stopped().await.unwrap();
    paused(next.outcome::<Doc>().await);
    refused!(run.result::<Doc>().await, Cancelled;);

    let threads = Threads::in_memory();
    let thread = asking().thread(&threads, "t");
    paused(thread.run(()).await);
    reply(&thread, yes()).await;
    refused!(Queue::<Doc>::new(&threads, "g").submit("t", ()).displace_stopped().await, PendingWork;);
}

#[tokio::test]
async fn a_request_for_another_start_is_refused_before_it_costs_anything() {
    let (queue, run, _) = paused_run().await;
    refused!(queue.submit("t", log("lost")).start(Start::Fork(0)).await; "a fork takes no input");
    refused!(queue.submit("t", ()).start(Start::After(9)).displace_stopped().await; "step 9");
    assert_eq!(statuses(run.thread()).await, [RunStatus::Paused]);
    assert!(run.reader(None).of_segment(1).next().await.unwrap().items.is_empty());
}

#[tokio::test]
async fn a_request_and_a_resume_never_share_a_key() {
    let (queue, run, _) = paused_run().await;
    refused!(run.thread().resume_run().key("first").await, KeyReused;);
    run.thread().resume_run().key("second").await.unwrap();
    refused!(queue.submit("t", ()).key("second").await, KeyReused;);
}

#[tokio::test]
async fn a_clients_edit_voids_no_answer_of_a_direct_run() {
    let thread = asking().thread(&Threads::in_memory(), "t");
    paused(thread.run(()).await);
    reply(&thread, yes()).await;
    refused!(thread.edit("bo", "n", ()).discard().for_caller("bo").await, RunInProgress;);
}

#[tokio::test]
async fn a_resume_from_a_stop_that_an_edit_has_left_is_refused() {
    let graph = loggers("a b c").paths("START a b c END").pause_before("b").pause_before("c");
    let threads = Threads::in_memory();
    let thread = graph.build().unwrap().thread(&threads, "t");
    paused(thread.run(()).await);
    let run = Queue::<Doc>::new(&threads, "g").adopt("t").await.unwrap().unwrap();
    let before_the_edit = run.info().await.unwrap();
    thread.edit("bo", "b", log("by hand")).await.unwrap();
    refused!(thread.resume_run().only_from(&before_the_edit).await, Changed;);
    thread.resume_run().only_from(&run.info().await.unwrap()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_direct_call_does_not_overtake_a_rollback() {
    let threads = Threads::in_memory();
    let thread = asking().thread(&threads, "t");
    let control = state_core::Control::new();
    control.drain();
    refused!(thread.run(log("undone")).control(&control).await, Drained;);
    let run = Queue::<Doc>::new(&threads, "g").adopt("t").await.unwrap().unwrap();
    assert!(run.roll_back_segment(0).await.unwrap());
    refused!(thread.run(()).discard().await; "a rollback");
    thread.abandon().await.unwrap();
    assert!(thread.state().await.unwrap().log.is_empty());
}
