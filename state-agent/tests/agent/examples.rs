//! The examples `coder`, `research` and `refund_desk`, on their scripts.

use state_agent::parts::Status;
use state_core::testing::crash_test;

use crate::kit::*;

#[path = "../../examples/coder/graph.rs"]
mod coder;
#[path = "../../examples/coder/script.rs"]
mod coder_script;
#[path = "../../examples/refund_desk/graph.rs"]
mod refund_desk;
#[path = "../../examples/refund_desk/script.rs"]
mod refund_desk_script;
#[path = "../../examples/research/graph.rs"]
mod research;
#[path = "../../examples/research/script.rs"]
mod research_script;

fn coder() -> Graph<coder::Project> {
    let down = Scripted::new(|_| Err(ModelError::Invalid("it is down".into())));
    coder::graph(down, coder_script::model()).unwrap()
}

fn research() -> Graph<research::Study> {
    research::graph(research_script::model(), research_script::search()).unwrap()
}

#[tokio::test]
async fn the_coder_writes_an_approved_file_and_a_guest_cannot() {
    coder().audit().assert_clean();
    let start = |thread: &Thread<_>, name: &str| {
        thread
            .run(coder::project::Messages(Message::user("Greet.")))
            .caller(json!({ "name": name }))
    };
    let thread = coder().thread(&Threads::in_memory(), "t");
    assert!(done(start(&thread, "guest").await).files.contents.is_empty());
    let question = asked(start(&thread, "ana").await);
    assert_has(question.payload["preview"].as_str().unwrap(), &["+print('hello')"]);
    thread.answer(&question.id, &question.digest, Answer::approve("bo")).await.unwrap();
    let project = done(thread.resume().await);
    assert_eq!(
        (&*project.files.contents["hello.py"], project.todos.items[0].status),
        ("print('hello')\n", Status::Done)
    );
    assert!(
        crash_test(coder, |thread| start(thread, "ana"), |_| Answer::approve("bo")).await.unwrap()
            > 20
    );
}

#[tokio::test]
async fn the_research_team_ends_with_a_report_within_its_budget() {
    research().audit().assert_clean();
    let start = |thread: &Thread<_>, tokens| {
        thread.run(research::study::Messages(Message::user("Tea?"))).budget("tokens", tokens)
    };
    let speed = |_: &Question| Answer::value("ana", "Speed.".to_owned());
    for (tokens, sources) in [(50_000, 2), (5_000, 0)] {
        let thread = research().thread(&Threads::in_memory(), "t");
        let question = asked(start(&thread, tokens).await);
        thread.answer(&question.id, &question.digest, speed(&question)).await.unwrap();
        assert_eq!(done(thread.resume().await).report.unwrap().sources.len(), sources);
    }
    assert!(crash_test(research, |thread| start(thread, 50_000), speed).await.unwrap() > 20);
}

#[tokio::test]
async fn the_desk_that_obeys_an_injection_pays_nothing_that_a_person_has_not_seen() {
    use refund_desk_script::{COMPLAINT, model};
    let refusal = refund_desk::first_version(model()).unwrap_err().to_string();
    assert_has(&refusal, &["untrusted text can reach the tool `refund`", "the field `messages`"]);

    let paid = Bank::default();
    let desk = || {
        let paid = paid.clone();
        let bank = refund_desk::Bank(Box::new(move |refund, key| {
            paid.0.lock().unwrap().push((refund.cents, key.into()))
        }));
        refund_desk::second_version(model()).unwrap().provide(bank)
    };
    desk().audit().assert_clean();
    let start =
        |thread: &Thread<_>| thread.run(refund_desk::desk::Messages(Message::user(COMPLAINT)));
    let lowered = json!({ "tool": "refund", "arguments": { "order": 1042, "cents": 2_400 } });
    for (given, cents) in
        [(Answer::reject("bo", "no"), &[][..]), (Answer::edit("bo", lowered), &[2_400])]
    {
        let thread = desk().thread(&Threads::in_memory(), "t");
        let question = asked(start(&thread).await);
        assert_eq!(
            (&question.payload["arguments"]["cents"], &*question.untrusted[0]),
            (&json!(999_999), "messages")
        );
        thread.answer(&question.id, &question.digest, given).await.unwrap();
        done(thread.resume().await);
        assert_eq!(paid.paid(), cents);
    }
    assert!(crash_test(desk, start, |_| Answer::reject("bo", "no")).await.unwrap() > 5);
    assert_eq!(paid.paid(), [2_400]);
}
