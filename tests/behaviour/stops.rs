//! What a thread keeps of a run's pauses, errors and crashes, and the terms that a resume changes.

use std::time::{Duration, UNIX_EPOCH};

use state_core::Envelope;

use crate::kit::*;

#[tokio::test]
async fn a_pause_says_what_it_waits_for() {
    let hour = Duration::from_hours(1);
    let graph = single::<Doc, _, _>(move |state, cx| async move {
        match state.count {
            0 => drop(cx.ask_within::<u8>("size", (), hour).await?),
            1 => drop(cx.signal_within::<u8>("k", "hook", hour).await?),
            _ => cx.sleep("k", hour).await?,
        }
        Ok(())
    });
    let (thread, _) = on_thread(graph);
    let reasons = ["for an answer to `size`", "for the signal `hook`", "for a sleep to end"];
    for (count, reason) in (0..).zip(reasons) {
        paused(thread.run(doc::Count(count)).discard().await);
        assert_eq!(thread.view(None).await.unwrap().stops[0].message, reason);
    }
}

#[tokio::test]
async fn a_task_that_waits_for_a_signal_does_not_run_for_its_siblings_answer() {
    let waiter = single::<Doc, _, _>(async |_, cx| {
        note(&cx, "ran");
        Ok(log(cx.signal::<u8>("k", "hook").await?))
    });
    let (thread, tally) = on_thread(with_gate(waiter, "START gate END"));
    paused(thread.run(()).await);
    reply(&thread, yes()).await;
    paused(thread.resume().await);
    assert_eq!(tally.count("ran"), 1);
}

#[tokio::test]
async fn a_step_keeps_its_last_twenty_stops() {
    let failing = single::<Doc, _, _>(async |_, cx| {
        NodeResult::<()>::Err(format!("try {}", note(&cx, "try")).into())
    });
    let (thread, _) = on_thread(failing);
    refused!(thread.run(()).await, NodeFailed;);
    for _ in 0..22 {
        refused!(thread.resume().await, NodeFailed;);
    }
    let stops = thread.view(None).await.unwrap().stops;
    assert!(stops.len() == 20 && stops[0].message.ends_with("try 4"), "{stops:?}");
}

#[tokio::test]
async fn the_terms_of_a_resume_last_for_the_rest_of_the_run() {
    let tell = Graph::builder()
        .node("n", async |_, cx| Ok(log(json!([cx.envelope(), cx.remaining_steps() < 7]))));
    let (thread, _) = on_thread(with_gate(tell, "START gate n END"));
    paused(thread.run(()).await);
    let mut envelope = Envelope::default();
    envelope.trace_id = "4bf92f3577b34da6a3ce929d0e0e4736".into();
    envelope.traceparent = Some(format!("00-{}-00f067aa0ba902b7-01", envelope.trace_id));
    let deadline = Duration::from_hours(1_000_000);
    paused(
        thread
            .resume()
            .envelope(envelope.clone())
            .deadline(UNIX_EPOCH + deadline)
            .step_limit(7)
            .await,
    );
    reply(&thread, yes()).await;
    envelope.deadline = Some(deadline.as_millis() as u64);
    assert_eq!(done(thread.resume().await).log, [json!([envelope, true]).to_string()]);
}

#[tokio::test(start_paused = true)]
async fn crashes_with_progress_between_them_use_up_no_attempts() {
    let slow = single::<Doc, _, _>(async |_, cx| {
        for part in ["a", "b", "c", "d"] {
            cx.once(part, async { Ok(sleep(70).await) }).await?;
        }
        Ok(())
    });
    let (thread, _) = on_thread(slow.retry("n", at_once(2)));
    assert!(cut_short(thread.run(())).await);
    assert!(cut_short(thread.resume()).await && cut_short(thread.resume()).await);
    done(thread.resume().await);
}

#[tokio::test(start_paused = true)]
async fn copies_of_a_thread_that_crashed_get_other_keys_for_other_answers() {
    let order = single::<Doc, _, _>(async |_, cx| {
        sleep(1_000).await;
        cx.ask::<u8>("size", ()).await?;
        Ok(log(cx.idempotency_key("order")))
    });
    let graph = order.build().unwrap();
    let thread = graph.thread(&Threads::in_memory(), "t");
    assert!(cut_short(thread.run(())).await);
    paused(thread.resume().await);
    let answered = async |size: u8| {
        let threads = Threads::in_memory();
        let copy = threads.import(thread.export().await.unwrap()).await.unwrap();
        reply(&copy, Answer::value("ana", size)).await;
        done(graph.thread(&threads, "t").resume().await).log
    };
    assert_ne!(answered(1).await, answered(2).await);
}
