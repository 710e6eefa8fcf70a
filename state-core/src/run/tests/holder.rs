//! What the call that holds a thread reports.

use super::*;

/// Of a worker's call that stays on the thread.
fn report(progress: Progress) -> Report {
    let (ends, begins, hands_to) = (None, None, None);
    Report { ends, begins, hands_to, steps: 2..2, progress, leaves: false, is_claimed: true }
}

fn leaving(progress: Progress) -> Report {
    Report { leaves: true, ..report(progress) }
}

#[test]
fn a_report_does_not_overwrite_a_resume() {
    let known = report(Progress::Paused { pause: None, deadline: None, is_known: true });
    assert_eq!(changes(&known, &thread(begun(paused(None)))), "if Current, paused");
    assert_eq!(changes(&known, &thread(running())), "running");
    assert_eq!(changes(&known, &thread(direct(begun(paused(None))))), "paused");
}

#[test]
fn an_order_to_stop_lasts_until_the_engines_run_stops_or_starts_again() {
    let runs = thread(running().handed_to(&engine()));
    assert_eq!(changes(&report(Progress::Running), &runs), "running");
    let again = Report { hands_to: Some(engine()), ..report(Progress::Running) };
    assert_eq!(changes(&again, &runs), "running, drop {stop:7}");
    let drained = leaving(Progress::Stopped(Error::Drained { step: 2 }));
    assert_eq!(changes(&drained, &runs), "failed, drop {stop:7}, wake engine, unclaim");
}

#[test]
fn the_end_of_an_engines_run_wakes_the_workers_of_the_last_request() {
    let runs = thread(running().handed_to(&engine()));
    assert_eq!(changes(&leaving(Progress::Done), &runs), "done, wake last, unclaim");
}

#[test]
fn only_a_workers_claim_outlives_a_failure_of_the_store() {
    let failed = leaving(Progress::Stopped(Error::store("it is down".into())));
    assert_eq!(changes(&failed, &thread(running())), "running");
    assert!(changes(&failed, &thread(running().handed_to(&engine()))).ends_with("unclaim"));
}

#[test]
fn a_run_that_is_left_behind_keeps_its_failure_unless_that_was_a_cancel() {
    let ends = Report { ends: Some(Ending::default()), ..report(Progress::Running) };
    for (error, status) in [(broken(), "failed"), (Error::Cancelled { step: 2 }, "cancelled")] {
        let runs = thread(begun(RunState::Failed(error)));
        assert_eq!(changes(&ends, &runs), format!("if Current, {status}"));
    }
}
