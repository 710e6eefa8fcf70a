//! Encryption at rest, and the check of a whole store.

use state_store::Keys;
use state_store::Sqlite;

use crate::attachments::{claim, review};
use crate::erasure::{PRIVATE, any_file_holds, gossip, redacted, slip};
use crate::gates::till;
use crate::kit::*;
use crate::open_step;
use crate::runner::Engine;

const OLD: [u8; 32] = [1; 32];
const NEW: [u8; 32] = [2; 32];

struct File(tempfile::TempDir);

impl File {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn plain(&self) -> Threads {
        Threads::new(Sqlite::open(self.0.path().join("db")).unwrap())
    }

    fn under(&self, key: [u8; 32]) -> Threads {
        self.plain().encrypted(Keys::new(key))
    }

    fn sql(&self, script: &str) {
        let file = rusqlite::Connection::open(self.0.path().join("db")).unwrap();
        file.execute_batch(script).unwrap();
    }
}

async fn faults(threads: &Threads) -> Vec<String> {
    Vec::from_iter(threads.verify().await.unwrap().into_iter().map(|(thread, _)| thread))
}

struct Secret;

impl Engine for Secret {
    async fn threads(&self) -> Threads {
        Threads::in_memory().encrypted(Keys::new(NEW))
    }
}

mod runner {
    runner_tests!(super::Secret);
}

#[tokio::test]
async fn nothing_that_was_said_is_in_the_file() {
    let file = File::new();
    let thread = redacted(&file.under(NEW), "done").await;
    thread.signal("hook", "1", PRIVATE).await.unwrap();
    paused(gossip().thread(&file.under(NEW), "open").run(slip()).await);
    assert!(!any_file_holds(&file.0, PRIVATE) && any_file_holds(&file.0, "open"));
    assert_eq!(file.under(NEW).pending(None, 1).await.unwrap()[0].payload, PRIVATE);
    for threads in [file.plain(), file.under(OLD)] {
        refused!(threads.journal("done").view(None).await, Store; "is encrypted with the key");
        refused!(gossip().thread(&threads, "open").resume().await, Store; "STATE_KEY");
    }
    assert_eq!(faults(&file.under(NEW)).await, [""; 0]);
    open_step::check_all(&open_step::with_test_clock(file.under(NEW))).await;
}

#[tokio::test]
async fn an_answer_that_was_moved_or_written_without_the_key_approves_nothing() {
    let (file, tally) = (File::new(), Tally::default());
    let graph = till().build().unwrap().provide(tally.clone());
    let thread = |id| graph.thread(&file.under(NEW), id);
    paused(graph.thread(&file.plain(), "keyless").run(till::Cents(240)).await);
    for id in ["approved", "moved", "plain"] {
        paused(thread(id).run(till::Cents(240)).await);
    }
    reply(&thread("approved"), Answer::approve("ana")).await;
    let copy = |from: &str, to: &str| {
        file.sql(&format!(
            "UPDATE state_questions SET answer = (SELECT answer FROM state_questions \
             WHERE thread = '{from}') WHERE thread = '{to}'"
        ));
    };
    copy("approved", "moved");
    reply(&file.plain().journal("keyless"), Answer::approve("eve")).await;
    copy("keyless", "plain");

    refused!(thread("moved").resume().await, Damaged; "belongs in another place");
    refused!(thread("plain").resume().await, Damaged; "not encrypted");
    refused!(thread("keyless").resume().await, Damaged; "not encrypted", "accept_plain");
    assert_eq!(tally.all().len(), 0);
    assert_eq!(faults(&file.under(NEW)).await, ["keyless", "moved", "plain"]);
    assert_eq!(done(thread("approved").resume().await).paid, [240]);
}

#[tokio::test]
async fn a_store_is_converted_and_its_key_is_rotated_while_threads_wait() {
    let file = File::new();
    redacted(&file.plain(), "done").await;
    let thread = review().thread(&file.plain(), "open");
    let scan = thread.attach("text/plain", PRIVATE.as_bytes()).await.unwrap();
    paused(thread.run(claim::Scan(Some(scan))).await);
    file.plain().journal("not begun").signal("hook", "1", PRIVATE).await.unwrap();
    refused!(file.plain().reencrypt().await, Invalid; "no key");

    let converting = file.plain().encrypted(Keys::new(OLD).accept_plain());
    assert_eq!(converting.reencrypt().await.unwrap().len(), 0);
    assert!(!any_file_holds(&file.0, PRIVATE));
    reply(&file.under(OLD).journal("open"), Answer::approve("ana")).await;

    // Without the old key, nothing may be written over.
    assert_eq!(file.under(NEW).reencrypt().await.unwrap().len(), 4);
    let rotating = file.plain().encrypted(Keys::new(NEW).and(OLD));
    assert_eq!(rotating.reencrypt().await.unwrap().len(), 0);
    assert_eq!(faults(&file.under(OLD)).await, ["$deploys", "done", "not begun", "open"]);
    assert_eq!(faults(&file.under(NEW)).await, [""; 0]);
    let resumed = review().thread(&file.under(NEW), "open").resume().await;
    assert_eq!(done(resumed).seen, [PRIVATE.len() as u64]);
}

#[test]
fn keys_are_read_as_people_save_them_and_never_shown() {
    let (new, old) = ("02".repeat(32), "01".repeat(32));
    let shown = format!("{:?}", Keys::new(NEW).and(OLD));
    for text in [format!("{new},{old}"), format!("\u{feff}{new}\r\n{old}\r\n")] {
        assert_eq!(format!("{:?}", text.parse::<Keys>().unwrap()), shown);
    }
    assert!(!shown.contains("0202"));
    for text in ["", "swordfish", &new[1..], &format!("{new},+{}", &old[1..])] {
        let error = text.parse::<Keys>().unwrap_err().to_string();
        assert!(error.contains("64 hex digits") && !error.contains("swordfish"), "{error}");
    }
}

#[tokio::test]
async fn verify_names_each_damaged_thread_and_no_other() {
    let file = File::new();
    let damage = [
        (
            "a",
            "DELETE FROM state_records WHERE slot >> 32 = (SELECT key FROM state_threads WHERE id = ?)",
        ),
        (
            "b",
            "UPDATE state_records SET body = x'00' WHERE slot >> 32 = (SELECT key FROM state_threads WHERE id = ?)",
        ),
        ("c", "UPDATE state_notes SET body = x'00' WHERE thread = ?"),
        ("d", "UPDATE state_questions SET digest = 'x' WHERE thread = ?"),
        ("e", "DELETE FROM state_rows WHERE key LIKE '~bytes/%' AND thread = ?"),
        (
            "f",
            "UPDATE state_rows SET body = CAST('2:raw:other' AS BLOB) WHERE key LIKE '~%' AND thread = ?",
        ),
    ];
    for id in ["a", "b", "c", "d", "e", "f", "sound"] {
        let thread = review().thread(&file.plain(), id);
        let scan = thread.attach("text/plain", b"scan").await.unwrap();
        paused(thread.run(claim::Scan(Some(scan))).await);
    }
    for (id, change) in damage {
        file.sql(&change.replace('?', &format!("'{id}'")));
    }
    assert_eq!(faults(&file.plain()).await, damage.map(|(id, _)| id));
}

#[tokio::test]
async fn a_process_with_the_wrong_key_or_none_adds_nothing_to_a_thread() {
    let file = File::new();
    for (id, own) in [("plain", file.plain()), ("secret", file.under(NEW))] {
        paused(gossip().thread(&own, id).run(()).await);
        paused(till().build().unwrap().thread(&own, format!("{id} with no rows")).run(()).await);
    }
    let others =
        [("secret", file.plain()), ("secret", file.under(OLD)), ("plain", file.under(NEW))];
    for (name, threads) in others {
        for id in [name.to_owned(), format!("{name} with no rows")] {
            let (thread, queue) =
                (threads.journal(&id), state_core::Queue::<Doc>::new(&threads, "g"));
            refused!(thread.signal("hook", "1", 7).await; "encrypted");
            refused!(thread.attach("text/plain", b"scan").await; "encrypted");
            refused!(thread.set_metadata(json!({ "user": "ana" })).await; "encrypted");
            refused!(queue.submit(&id, ()).await; "encrypted");
            refused!(queue.submit(&id, ()).every("daily", "0 9 * * *", "UTC").await; "encrypted");
        }
    }
    assert_eq!(faults(&file.under(NEW)).await, ["plain", "plain with no rows"]);
    assert_eq!(faults(&file.plain()).await, ["secret", "secret with no rows"]);
}

async fn nothing_new_can_be_written(keyless: &Threads) {
    let elsewhere = gossip().thread(&Threads::in_memory(), "new");
    paused(elsewhere.run(slip()).await);
    let (thread, queue) = (keyless.journal("new"), state_core::Queue::<Doc>::new(keyless, "g"));
    refused!(gossip().thread(keyless, "new").run(slip()).await, Store; "has no key");
    refused!(keyless.import(elsewhere.export().await.unwrap()).await, Store; "has no key");
    refused!(thread.signal("hook", "1", PRIVATE).await, Store; "has no key");
    refused!(thread.attach("text/plain", PRIVATE.as_bytes()).await, Store; "has no key");
    refused!(thread.set_metadata(json!({ "note": PRIVATE })).await, Store; "has no key");
    refused!(queue.submit("new", doc::Title(PRIVATE.into())).await, Store; "has no key");
    refused!(keyless.memory(["notes"]).create("k", PRIVATE.to_owned()).await, Store; "has no key");
}

#[tokio::test]
async fn a_process_with_no_key_starts_nothing_once_the_store_is_encrypted() {
    let file = File::new();
    let forgotten = file.plain();
    done(
        loggers("a").paths("START a END").build().unwrap().thread(&forgotten, "old").run(()).await,
    );
    file.under(NEW).memory(["users"]).create("visits", 1).await.unwrap();
    nothing_new_can_be_written(&forgotten).await;
    assert!(!any_file_holds(&file.0, PRIVATE));
    assert_eq!(forgotten.list(None, None, 9).await.unwrap().len(), 1);

    forgotten.journal("$store").delete().await.unwrap();
    forgotten.journal("new").signal("hook", "1", 7).await.unwrap();
}

#[tokio::test]
async fn a_store_that_was_encrypted_in_format_2_is_known_to_be() {
    let file = File::new();
    std::fs::copy(crate::stores::fixture("format_2", "db"), file.0.path().join("db")).unwrap();
    nothing_new_can_be_written(&file.plain()).await;
}
