//! How a run and its segments are shown.

use super::*;

#[test]
fn each_segment_has_its_own_times_and_only_the_last_has_the_error() {
    let resumed = begun(RunState::Failed(broken())).enter(RunState::RUNNING, 300);
    let info = RunInfo::from(resumed.clone());
    assert_eq!(Vec::from_iter(info.segments().map(|segment| segment.has_ended())), [true, false]);
    assert!(!info.is_stopped());

    let info = RunInfo::from(resumed.enter(RunState::Failed(broken()), 400));
    let shown =
        info.segments().map(|one| (one.created_at(), one.updated_at(), one.error().is_some()));
    assert_eq!(Vec::from_iter(shown), [(100, 200, false), (300, 400, true)]);
}

#[test]
fn a_sleep_ends_no_segment_and_nor_does_a_failure_before_the_run_begins() {
    assert_eq!(begun(asleep()).segments.segment(), 0);
    assert_eq!(queued(8).enter(RunState::SetAside(broken()), 200).segments.segment(), 0);
}

#[test]
fn a_run_keeps_its_last_64_stops() {
    let first_after = |stops: u64| {
        let fail = |run: Run, at| run.enter(RunState::Failed(broken()), at);
        Segment { run: (0..stops).fold(running(), fail).into(), number: 0 }.status()
    };
    assert_eq!([64, 65].map(first_after), [SegmentStatus::Failed, SegmentStatus::Cancelled]);
}

#[test]
fn a_run_says_what_it_waits_for() {
    for (run, words) in [
        (begun(RunState::GivenUp(broken())), None),
        (begun(RunState::Failed(broken())), Some("it waits to be resumed or cancelled")),
        (begun(asleep()), Some("it waits for a sleep to end")),
        (begun(paused(None)), Some("it waits to be resumed, after an edit")),
        (
            direct(begun(asleep())),
            Some("it paused for a sleep to end, and waits for its caller to resume it"),
        ),
    ] {
        assert_eq!(RunInfo::from(run).waits_for().as_deref(), words);
    }
    assert_eq!(RunInfo::from(begun(paused(Some(NOW)))).deadline(), Some(NOW));
}
