//! What senders, reviewers and operators ask for.

use super::*;
use crate::open_step::{Answer, Approvers, Question};

fn submit(when_busy: WhenBusy) -> Submit {
    let run = Run { when_busy, ..queued(8) };
    Submit { graph: "shop".into(), run, request: request(), capacity: None }
}

#[test]
fn a_request_reads_what_may_refuse_it_and_no_more() {
    for (when_busy, displaces, start, expected) in [
        (WhenBusy::Queue, false, Start::Latest, (false, false)),
        (WhenBusy::Reject, false, Start::Latest, (true, false)),
        (WhenBusy::Queue, false, Start::After(1), (true, false)),
        (WhenBusy::Queue, true, Start::Latest, (true, true)),
        (WhenBusy::Interrupt, true, Start::Latest, (false, false)),
    ] {
        let mut submit = submit(when_busy);
        (submit.run.segments.displaces, submit.request.start) = (displaces, start);
        assert_eq!((submit.needs().standing, submit.needs().unused_approval), expected);
    }
}

#[test]
fn a_request_is_refused_only_by_a_full_queue_or_by_work_that_has_not_failed() {
    let capped = Submit { capacity: Some(2), ..submit(WhenBusy::Queue) };
    let with = |queued_of_graph| ThreadRuns { queued_of_graph, ..thread(None) };
    assert!(reply(&capped, &with(1)).is_ok());
    assert!(matches!(reply(&capped, &with(2)), Err(Error::QueueFull { .. })));

    for has_failed in [false, true] {
        let mut runs = thread(None);
        (runs.standing.is_unfinished, runs.standing.has_failed) = (true, has_failed);
        assert_eq!(reply(&submit(WhenBusy::Reject), &runs).is_ok(), has_failed);
    }
}

#[test]
fn a_thread_is_stopped_only_if_its_work_is_unfinished_and_nobody_will_go_on() {
    for (is_unfinished, is_held) in [(true, false), (true, true), (false, false)] {
        let standing = Standing { is_unfinished, is_held, ..Standing::default() };
        assert_eq!(ThreadRuns { standing, ..thread(None) }.is_stopped(), is_unfinished && !is_held);
    }
    assert!(!thread(running()).is_stopped());
    assert!(!ThreadRuns { queue: vec![queued(8)], ..thread(begun(paused(None))) }.is_stopped());
}

#[test]
fn a_key_names_one_request_and_its_run() {
    assert!(Request::check_key("").is_err() && Request::check_key(&"k".repeat(513)).is_err());
    let after = |step| {
        let mut request = request();
        request.start = Start::After(step);
        request
    };
    assert!(!after(1).is_that_of(&after(2).keyed(7)));

    let mut again = submit(WhenBusy::Queue);
    again.run.key = Some("k".into());
    let first = |state| {
        let (keyed, named) = (Some(request().keyed(7)), Some(direct(begun(state))));
        ThreadRuns { keyed, named, ..thread(None) }
    };
    assert!(matches!(reply(&again, &first(RunState::Done)), Ok(Submitted::Run(7))));
    assert!(matches!(reply(&again, &first(paused(None))), Ok(Submitted::Direct(7))));
}

#[test]
fn an_approval_that_is_one_of_several_rests_on_the_others() {
    let answer = GiveAnswer(("q".into(), "d".into(), Answer::approve("ana")));
    for (count, expected) in
        [(1, "wake last, answer"), (2, "if Approvals(q), wake last, 1 approvals")]
    {
        let question: Question = parse(json!({
            "thread": "t", "id": "q", "digest": "d", "step": 2, "task": "pay",
            "callers": [], "key": "pay", "payload": 240, "asked_at": 0, "open": true, "void": false,
            "approvers": Approvers::any().at_least(count),
        }));
        let questions = [("q".into(), question)].into();
        assert_eq!(changes(&answer, &ThreadRuns { questions, ..thread(running()) }), expected);
    }
}

#[test]
fn a_receipt_counts_only_once_its_segment_has_begun() {
    let resume = |fingerprint: &str| Resume {
        key: Some("k".into()),
        fingerprint: Some(fingerprint.into()),
        ..Resume::default()
    };
    let with_receipt = |run: Run| {
        let receipt = parse(json!({ "request": "same", "run": 7, "leg": 1 }));
        ThreadRuns { receipt, named: Some(run.clone()), ..thread(run) }
    };
    let stopped = with_receipt(begun(paused(None)));
    assert_eq!(stopped.resumed().map(|(_, run)| run.id), None);
    let resumed = with_receipt(begun(paused(None)).enter(RunState::RUNNING, 300));
    assert_eq!(changes(&resume("same"), &resumed), "");
    assert!(matches!(reply(&resume("other"), &resumed), Err(Error::KeyReused { .. })));
}

#[test]
fn a_resume_is_refused_if_an_edit_has_moved_the_run_since_it_was_seen() {
    let seen = begun(paused(None));
    let resume = Resume { seen: Some(seen.clone()), ..Resume::default() };
    assert_eq!(changes(&resume, &thread(seen.clone())), "if Current, wake shop, running");
    let edited = thread(Run { steps: 0..3, ..seen });
    assert!(matches!(reply(&resume, &edited), Err(Error::Changed { .. })));
}

#[test]
fn a_direct_run_goes_to_workers_only_by_adoption() {
    let named = Some(direct(begun(RunState::Failed(broken()))));
    let refusal = reply(&Retry(7), &ThreadRuns { named, ..thread(None) }).unwrap_err();
    assert!(refusal.to_string().contains("use `Queue::adopt`"));

    let adopts = |graph, run| {
        reply(&Adopt { by: Adopter::Queue(graph), found: running() }, &thread(run)).is_ok()
    };
    assert!(adopts("shop", running()) && !adopts("other", running()));
    assert!(adopts("other", running().handed_to(&engine())));
}

#[test]
fn a_stop_is_an_order_only_for_a_run_that_is_under_way() {
    let stop = Cancel { request: CancelRequest::Stop(7), segment: None };
    assert_eq!(changes(&stop, &thread(running())), "if Current, wake shop, order {stop:7}");
    assert_eq!(changes(&stop, &thread(begun(paused(None)))), "if Current, wake shop, failed");
}

#[test]
fn a_run_that_is_set_aside_can_be_cancelled_by_its_last_segment() {
    let resumed = begun(paused(None)).enter(RunState::RUNNING, 300);
    let runs = thread(resumed.enter(RunState::SetAside(broken()), 400));
    let cancels = |number| {
        let cancel = Cancel { request: CancelRequest::Cancel(7), segment: Some(number) };
        reply(&cancel, &runs).unwrap().is_some()
    };
    assert_eq!([0, 1].map(cancels), [false, true]);
}

#[cfg(feature = "cron")]
#[test]
fn a_schedule_keeps_a_time_that_is_due_only_with_the_same_pattern_and_zone() {
    let hour_of = |pattern, zone| {
        let set = SetSchedule {
            schedule: schedule(pattern, zone),
            id: 8,
            not_before: None,
            is_disabled: false,
            replaces: None,
        };
        let runs = ThreadRuns { schedules: vec![Ok(schedule("0 9 * * *", "UTC"))], ..thread(None) };
        reply(&set, &runs).unwrap().next_at.unwrap() / 3_600_000
    };
    assert_eq!(hour_of("0 9 * * *", "UTC"), 0);
    assert_eq!(hour_of("0 9 * * *", "Europe/Berlin"), 8);
    // With seconds, the days are a field further on. The first Monday of 1970 is 5 January.
    assert_eq!(hour_of("0 0 9 */2 1 MON", "UTC"), 4 * 24 + 9);
    assert_eq!(hour_of("0 * 9 2 1 MON", "UTC"), 24 + 9);
}
