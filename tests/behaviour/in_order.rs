//! A node gets the results of its concurrent calls in their first order, and waits for nothing else.

use tokio::time::Instant;

use crate::kit::*;

/// After `delay`, makes a call that takes `takes` the first time.
async fn call(cx: &NodeContext, key: &str, delay: u64, takes: u64) {
    if delay > 0 {
        sleep(delay).await;
    }
    cx.once(key, async {
        Ok(if takes > 0 {
            sleep(takes).await
        })
    })
    .await
    .unwrap();
    if cx.attempt() == 2 {
        note(cx, key);
    }
}

/// The calls of the second attempt in the order that they returned, and how long both took.
async fn replayed<F: Future<Output = ()> + Send + 'static>(
    body: impl Fn(NodeContext) -> F + Send + Sync + 'static,
) -> (String, u128) {
    let graph = single::<Doc, _, _>(move |_, cx| {
        let (is_first, work) = (cx.attempt() == 1, body(cx));
        async move { (work.await, if is_first { Err("again".into()) } else { Ok(()) }).1 }
    });
    let ((thread, tally), began) = (on_thread(graph.retry("n", at_once(2))), Instant::now());
    done(thread.run(()).await);
    (tally.all().join(" "), began.elapsed().as_millis())
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_all_that_finished_while_it_ran() {
    let (order, took) = replayed(async |cx| {
        let delay = if cx.attempt() == 1 { 0 } else { 50 };
        tokio::join!(call(&cx, "slow", 0, 30), call(&cx, "a", delay, 0), call(&cx, "b", 10, 0));
    })
    .await;
    assert_eq!((&*order, took), ("b a slow", 80));
}

#[tokio::test(start_paused = true)]
async fn a_call_does_not_wait_for_one_that_had_finished_before_it_began() {
    let (order, took) = replayed(async |cx| {
        if cx.attempt() == 1 {
            call(&cx, "skipped", 0, 0).await;
        }
        call(&cx, "kept", 0, 0).await;
    })
    .await;
    assert_eq!((&*order, took), ("kept", 0));
}

#[tokio::test(start_paused = true)]
async fn a_replayed_call_comes_before_a_new_one_beside_it() {
    let (order, _) = replayed(async |cx| {
        let new = async {
            if cx.attempt() == 2 {
                call(&cx, "new", 0, 0).await
            }
        };
        tokio::join!(biased; new, call(&cx, "old", 0, 0));
    })
    .await;
    assert_eq!(order, "old new");
}
