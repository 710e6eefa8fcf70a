//! What a worker does with a thread that is due.

use super::*;

fn take() -> Take<'static> {
    Take {
        graph: "shop",
        claim_id: "me".into(),
        new_run_id: 9,
        check_every: 2_000,
        max_tries: 3,
        engine_has_it: false,
        admits_suspect: &|| true,
    }
}

fn taken(take: &Take, runs: &ThreadRuns) -> String {
    changes(take, runs).strip_prefix("if Due, if Claim").unwrap().trim_start_matches(", ").into()
}

fn claimed(id: &str, tries: u32, step: u64, until: u64) -> ThreadRuns {
    let claim = parse(json!({ "id": id, "tries": tries, "step": step }));
    ThreadRuns { claim: Some((claim, until)), ..thread(running()) }
}

#[test]
fn a_claim_keeps_others_out_until_its_time() {
    let kept = claimed("other", 1, 2, NOW + 1);
    assert_eq!(taken(&take(), &kept), "claim other for try 1 of step 2 until 1001");
    assert_eq!(taken(&take(), &ThreadRuns { due: None, ..kept }), "");
    for free in [claimed("other", 1, 2, NOW), claimed("other", 1, 2, 0), claimed("", 1, 2, 9_000)] {
        assert_eq!(taken(&take(), &free), "claim me for try 2 of step 2 until 3000");
    }
}

#[test]
fn a_thread_that_is_held_is_checked_on_and_its_holder_is_told_of_a_cancel() {
    let mut held = thread(running());
    held.standing.is_held = true;
    assert_eq!(taken(&take(), &held), "claim  for try 0 of step 0 until 1250");
    for (request, is_told) in [
        (CancelRequest::Cancel(7), true),
        (CancelRequest::Cancel(8), false),
        (CancelRequest::MakeWayFor(8), true),
        (CancelRequest::MakeWayFor(7), false),
    ] {
        held.cancels = vec![(request, 0)];
        assert_eq!(matches!(reply(&take(), &held), Ok(Taken::ToBeCancelled)), is_told);
    }
}

#[test]
fn only_tries_of_one_step_make_a_run_a_suspect_and_then_set_it_aside() {
    let careful = Take { admits_suspect: &|| false, ..take() };
    for (take, tries, step, expected) in [
        (&careful, 3, 1, "claim me for try 1 of step 2 until 3000"),
        (&careful, 1, 2, "claim me for try 2 of step 2 until 3000"),
        (&careful, 2, 2, "claim  for try 2 of step 2 until 1250"),
        (&take(), 2, 2, "claim me for try 3 of step 2 until 3000"),
        (&take(), 3, 2, "if Current, set_aside, unclaim, wake shop"),
    ] {
        assert_eq!(taken(take, &claimed("dead", tries, step, 0)), expected);
    }
    let waiting = ThreadRuns { queue: vec![queued(8)], ..thread(None) };
    assert_eq!(taken(&take(), &waiting), "claim me for try 1 of step 3 until 3000");
}

#[test]
fn work_for_another_graph_is_passed_to_its_workers() {
    assert_eq!(taken(&Take { graph: "other", ..take() }, &thread(running())), "wake shop, unclaim");
    let timed = ThreadRuns { schedules: vec![Ok(schedule("* * * * *", "UTC"))], ..thread(None) };
    assert_eq!(timed.plan(NOW).unwrap().1, "reports");
    assert_eq!(changes(&Wake, &thread(None)), "wake last");
}

#[test]
fn an_engines_run_is_left_to_the_engine_unless_it_is_to_stop() {
    let (take, run) = (Take { graph: "engine", ..take() }, running().handed_to(&engine()));
    let mut runs = thread(run);
    let Ok(Taken::Claimed(claimed)) = reply(&take, &runs) else { panic!("it is not claimed") };
    assert_eq!(claimed.execution, Some(engine()));
    runs.cancels.push((CancelRequest::Stop(7), 0));
    assert_eq!(taken(&take, &runs), "if Current, drop {stop:7}, failed, wake engine, unclaim");
}

#[test]
fn a_paused_run_is_given_up_at_its_deadline_and_not_before() {
    let runs = thread(begun(paused(Some(NOW))));
    assert!(matches!(runs.plan(NOW - 1), Ok((NextAction::Wait(Some(NOW)), _))));
    assert!(matches!(runs.plan(NOW), Ok((NextAction::Abandon { how, .. }, _)) if how.is_overdue));
}

#[test]
fn a_rollback_that_displaces_takes_back_only_the_last_segment() {
    for (displaces, step) in [(true, 2), (false, 0)] {
        let mut rival = Run { when_busy: WhenBusy::RollBack, ..queued(8) };
        rival.segments.displaces = displaces;
        let resumed = begun(paused(None)).enter(RunState::RUNNING, 300);
        let cancels = vec![(CancelRequest::MakeWayFor(8), 0)];
        let runs = ThreadRuns { queue: vec![rival], cancels, ..thread(resumed) };
        let Ok((NextAction::Abandon { how, .. }, _)) = runs.plan(NOW) else { panic!("it stays") };
        assert_eq!(how.back_to, Some(step));
    }
}

#[cfg(not(feature = "cron"))]
#[test]
fn a_worker_without_cron_leaves_a_schedule_to_others() {
    let timed = ThreadRuns { schedules: vec![Ok(schedule("* * * * *", "UTC"))], ..thread(None) };
    assert!(matches!(reply(&take(), &timed), Err(Error::Misfit { .. })));
}
