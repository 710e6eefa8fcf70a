//! What a prune and an erasure leave. The tests of Postgres run `check_all` too.

use state_core::{Journal, Message, Queue, Reply, Worker};
use state_store::Sqlite;

use crate::kit::*;

pub const PRIVATE: &str = "the door code is 7-3-9-1";

#[derive(State, Clone, Debug, Default)]
pub struct Chat {
    #[reducer(messages)]
    pub messages: Vec<Message>,
    #[state(overwrite)]
    pub topic: String,
}

pub fn slip() -> (chat::Messages, chat::Topic) {
    (chat::Messages(Message::user(PRIVATE).with_id("slip")), chat::Topic(PRIVATE.into()))
}

pub fn redaction() -> (chat::remove::Messages, chat::Topic) {
    (chat::remove::Messages("slip".into()), chat::Topic("doors".into()))
}

/// Puts the topic everywhere that a thread has room for text.
pub fn gossip() -> Graph<Chat> {
    let echo = single::<Chat, _, _>(async |state, _| Ok(chat::Topic(state.topic.clone())));
    let echo = echo.build().unwrap();
    let gossip = move |state: Snapshot<Chat>, cx: NodeContext| {
        let echo = echo.clone();
        async move {
            let topic = cx.once("look up", async { Ok(state.topic.clone()) }).await?;
            cx.emit(&topic).await?;
            cx.attach("text/plain", topic.as_bytes()).await?;
            cx.call("echo", &echo, chat::Topic(topic.clone())).await?;
            let _: String = cx.ask("which", &topic).await?;
            cx.redeem(cx.approve("tell", topic.clone()).await??, async |told, _| Ok(told)).await?;
            let _ = cx.approve("publish", topic).await?;
            Ok(chat::Messages(Message::assistant("Noted.")))
        }
    };
    single(gossip).build().unwrap()
}

/// Leaves a finished thread whose state no longer has the private text, and whose past is full of it.
pub async fn redacted(threads: &Threads, id: &str) -> Thread<Chat> {
    let thread = gossip().thread(threads, id);
    let run = Queue::<Chat>::new(threads, "gossip").submit(id, slip()).key("k").await.unwrap();
    let answers = [Answer::value("bo", PRIVATE.to_owned()), Answer::approve("ana")];
    let talk = async {
        for answer in answers.into_iter().chain([Answer::reject("cy", PRIVATE)]) {
            while thread.info().await.is_err() || pending(&thread).await.is_empty() {
                sleep(5).await;
            }
            reply(&thread, answer).await;
        }
        run.result::<Chat>().await.unwrap();
    };
    Worker::new(threads).graph("gossip", gossip()).run(talk).await.unwrap();
    thread.edit("ana", "n", redaction()).await.unwrap();
    thread
}

pub async fn exported(thread: &Journal) -> String {
    serde_json::to_string(&thread.export().await.unwrap()).unwrap()
}

pub fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

pub fn any_file_holds(dir: &tempfile::TempDir, text: &str) -> bool {
    let files = dir.path().read_dir().unwrap();
    files.map(|file| std::fs::read(file.unwrap().path()).unwrap()).any(|bytes| holds(&bytes, text))
}

pub async fn check_all(threads: &Threads) {
    a_prune_forgets_what_the_kept_step_removed(threads).await;
    an_erasure_leaves_who_answered_how_and_no_text(threads).await;
    an_erasure_keeps_what_the_thread_still_needs(threads).await;
    assert_eq!(threads.verify().await.unwrap().len(), 0);
}

async fn a_prune_forgets_what_the_kept_step_removed(threads: &Threads) {
    let graph = single::<Chat, _, _>(async |_, _| Ok(redaction())).build().unwrap();
    let thread = graph.thread(threads, "pruned");
    let hello = chat::Messages(Message::user("hello").with_id("hello"));
    done(thread.run((slip(), hello)).await);
    thread.prune(1).await.unwrap();
    assert!(!exported(&thread).await.contains(PRIVATE));
    let state = graph.thread(threads, "pruned").state().await.unwrap();
    assert_eq!((state.messages.len(), &*state.topic), (1, "doors"));
}

async fn an_erasure_leaves_who_answered_how_and_no_text(threads: &Threads) {
    let thread = redacted(threads, "erased").await;
    let before = thread.questions().await.unwrap();
    assert!(exported(&thread).await.contains(PRIVATE));
    thread.erase().await.unwrap();

    let export = exported(&thread).await;
    assert!(!export.contains(PRIVATE) && !export.contains("dGhlIGRvb3I"), "{export}");
    let after = thread.questions().await.unwrap();
    let facts = |questions: &[Question]| {
        Vec::from_iter(questions.iter().map(|question| {
            let answer = question.answer.as_ref().unwrap();
            (question.digest.clone(), answer.by.clone(), matches!(answer.reply, Reply::Approved))
        }))
    };
    assert_eq!((facts(&after), after.len()), (facts(&before), 3));
    assert!(after.iter().all(|question| question.erased));

    thread.delete().await.unwrap();
    threads.import(serde_json::from_str(&export).unwrap()).await.unwrap();
    assert_eq!(thread.state().await.unwrap().messages.len(), 1);
    assert_eq!(paused(thread.run(()).await).questions[0].payload, "doors");
}

async fn an_erasure_keeps_what_the_thread_still_needs(threads: &Threads) {
    #[derive(State, Clone, Default)]
    struct Till {
        ticket: Option<Approved<u64>>,
        #[reducer(append)]
        paid: Vec<u64>,
    }
    let ask = async |state: Snapshot<Till>, cx: NodeContext| match state.ticket {
        Some(_) => Ok(None),
        None => Ok(Some(till::Ticket(Some(cx.approve("refund", 240).await??)))),
    };
    let pay = async |state: Snapshot<Till>, cx: NodeContext| {
        let bank = async |cents, _| Ok((note(&cx, "paid"), cents).1);
        Ok(till::Paid(cx.redeem(state.ticket.clone().unwrap(), bank).await?))
    };
    let graph = Graph::builder().node("ask", ask).node("pay", pay).paths("START ask pay END");
    let tally = Tally::default();
    let graph = graph.pause_before("pay").build().unwrap().provide(tally.clone());
    let thread = graph.thread(threads, "paused");
    paused(thread.run(()).await);
    thread.erase().await.unwrap();
    reply(&thread, Answer::approve("ana")).await;
    thread.erase().await.unwrap();
    paused(thread.resume().await);
    thread.erase().await.unwrap();
    let Till { paid, ticket } = done(thread.resume().await);
    assert_eq!(paid, [240]);

    // A copy of the ticket outlives the call that it was for, and must not pay again.
    thread.edit("ana", "ask", till::Ticket(None)).await.unwrap();
    thread.erase().await.unwrap();
    paused(thread.run(till::Ticket(ticket)).discard().await);
    refused!(thread.resume().await; "was erased");
    assert_eq!(tally.all().len(), 1);
}

#[tokio::test]
async fn it_works_in_memory_on_sqlite_and_encrypted() {
    let dir = tempfile::tempdir().unwrap();
    let file = |name| Threads::new(Sqlite::open(dir.path().join(name)).unwrap());
    check_all(&Threads::in_memory()).await;
    check_all(&file("plain")).await;
    check_all(&file("secret").encrypted(state_store::Keys::new([7; 32]))).await;
}

#[tokio::test]
async fn erased_or_scrubbed_text_is_not_in_the_file_or_its_log() {
    let dir = tempfile::tempdir().unwrap();
    let threads = Threads::new(Sqlite::open(dir.path().join("db")).unwrap());
    let thread = redacted(&threads, "erased").await;
    assert!(any_file_holds(&dir, PRIVATE));
    thread.erase().await.unwrap();
    assert!(!any_file_holds(&dir, PRIVATE));

    redacted(&threads, "deleted").await.delete().await.unwrap();
    threads.scrub().await.unwrap();
    assert!(!any_file_holds(&dir, PRIVATE));
    assert_eq!(thread.state().await.unwrap().topic, "doors");
}

#[tokio::test]
async fn to_mention_a_question_or_a_hash_keeps_neither_from_an_erasure() {
    let thread = redacted(&Threads::in_memory(), "t").await;
    let upload = thread.attach("text/plain", b"never used").await.unwrap();
    let ids = Vec::from_iter(thread.questions().await.unwrap().into_iter().map(|q| q.id));
    let mention = format!("{} {}", ids.join(" "), upload.sha256());
    thread.set_metadata(json!({ "seen": mention })).await.unwrap();
    thread.edit("ana", "n", chat::Topic(mention)).await.unwrap();
    thread.erase().await.unwrap();
    assert!(!exported(&thread).await.contains(PRIVATE));
    refused!(thread.load(&upload).await, NotFound;);
}

#[tokio::test]
async fn a_rollback_past_an_erasure_fails_and_the_next_erasure_takes_its_input() {
    let threads = Threads::in_memory();
    let thread = gossip().thread(&threads, "t");
    paused(thread.run(()).await);
    thread.erase().await.unwrap();
    let request = Queue::<Chat>::new(&threads, "gossip").submit("t", slip());
    let run = request.when_busy(state_core::WhenBusy::RollBack).await.unwrap();
    let wait = async { refused!(run.outcome::<Chat>().await; "the input of the run to roll back") };
    Worker::new(&threads).graph("gossip", gossip()).run(wait).await.unwrap();
    assert_eq!(pending(&thread).await.len(), 1);

    assert!(exported(&thread).await.contains(PRIVATE));
    thread.erase().await.unwrap();
    assert!(!exported(&thread).await.contains(PRIVATE));
    refused!(run.resume().await; "submit its input again");
}

#[tokio::test]
async fn the_next_run_learns_of_an_abandoned_payment_through_any_erasure() {
    let pay = async |state: Snapshot<Doc>, cx: NodeContext| {
        if state.count == 0 {
            cx.redeem(cx.approve("pay", 240).await??, async |cents, _| Ok(cents)).await?;
        }
        cx.ask::<()>("go on", ()).await?;
        Ok(log(cx.abandoned().await?.len()))
    };
    let graph = Graph::<Doc>::builder().idle("first").node("pay", pay).paths("START first pay END");
    let (thread, _) = on_thread(graph);
    paused(thread.run(()).await);
    reply(&thread, Answer::approve("ana")).await;
    paused(thread.resume().await);
    thread.abandon().await.unwrap();
    thread.edit("ana", "pay", doc::Count(1)).await.unwrap();
    thread.erase().await.unwrap();
    paused(thread.run(()).await);
    thread.erase().await.unwrap();
    reply(&thread, Answer::value("ana", ())).await;
    assert_eq!(done(thread.resume().await).log, ["1"]);
}

#[tokio::test]
async fn an_erasure_forgets_callers_and_keys_and_still_knows_them() {
    let graph = single::<Doc, _, _>(async |_, cx| {
        let policy =
            state_core::GatePolicy::new().approvers(state_core::Approvers::any().not_the_caller());
        Ok(drop(cx.approve_with("pay", 5, policy).await?))
    });
    let thread = graph.build().unwrap().thread(&Threads::in_memory(), "t");
    let run = || thread.run(()).caller("ana@example.com").key("order of ana");
    paused(run().await);
    reply(&thread, Answer::approve("bo")).await;
    done(thread.resume().await);
    thread.erase().await.unwrap();
    let left = serde_json::to_string(&thread.export().await.unwrap()).unwrap();
    assert!(!left.contains("ana@") && !left.contains("order of"), "{left}");

    let steps = thread.info().await.unwrap().steps;
    done(run().await);
    assert_eq!(thread.info().await.unwrap().steps, steps, "the key is still known");

    // A paused run needs its caller, but not its key.
    let asked = paused(thread.run(()).caller("cy").key("order of cy").await).questions.remove(0);
    thread.erase().await.unwrap();
    assert!(!serde_json::to_string(&thread.export().await.unwrap()).unwrap().contains("order of"));
    refused!(thread.answer(&asked.id, &asked.digest, Answer::approve("cy")).await; "someone else");
}
