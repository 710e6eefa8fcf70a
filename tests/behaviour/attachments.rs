//! Bytes that a thread keeps beside its records. The tests of Postgres run `check_all` too.

use state_core::Attachment;

use crate::kit::*;

#[derive(State, Clone, Debug, Default)]
pub struct Claim {
    #[state(overwrite)]
    pub scan: Option<Attachment>,
    #[reducer(append)]
    pub seen: Vec<u64>,
}

/// Has the scan approved, and then notes how many bytes it has.
pub fn review() -> Graph<Claim> {
    let review = async |state: Snapshot<Claim>, cx: NodeContext| {
        let Some(scan) = state.scan.clone() else { return Ok(None) };
        let ticket = cx.approve("send", scan).await??;
        let send = async |scan, _| Ok(cx.load(&scan).await?.len() as u64);
        Ok(Some(claim::Seen(cx.redeem(ticket, send).await?)))
    };
    single(review).build().unwrap()
}

/// A node that attaches these bytes, and writes them to the state.
fn scanner(bytes: &'static [u8]) -> GraphBuilder<Claim> {
    single(async |_, cx: NodeContext| Ok(claim::Scan(Some(cx.attach("image/png", bytes).await?))))
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(7).fill(&mut bytes);
    bytes
}

pub async fn check_all(threads: &Threads) {
    an_approval_covers_the_bytes_and_an_export_carries_them(threads).await;
    a_prune_takes_only_those_that_nothing_names(threads).await;
    another_threads_attachment_is_refused(threads).await;
    assert_eq!(threads.verify().await.unwrap().len(), 0);
}

async fn an_approval_covers_the_bytes_and_an_export_carries_them(threads: &Threads) {
    let (thread, bytes) = (review().thread(threads, "covered"), noise(100_000));
    let mut digests = Vec::new();
    for bytes in [&bytes[1..], &bytes] {
        let scan = thread.attach("image/png", bytes).await.unwrap();
        let mut pause = paused(thread.run(claim::Scan(Some(scan))).discard().await);
        digests.push(pause.questions.remove(0).digest);
    }
    assert_ne!(digests[0], digests[1]);
    let scan = thread.state().await.unwrap().scan.unwrap();
    let export = serde_json::to_string(&thread.export().await.unwrap()).unwrap();
    thread.delete().await.unwrap();
    refused!(thread.load(&scan).await, NotFound; scan.sha256());

    threads.import(serde_json::from_str(&export).unwrap()).await.unwrap();
    assert_eq!(thread.load(&scan).await.unwrap(), bytes);
    reply(&thread, Answer::approve("ana")).await;
    assert_eq!(done(thread.resume().await).seen, [100_000]);
}

async fn a_prune_takes_only_those_that_nothing_names(threads: &Threads) {
    let thread = |bytes| scanner(bytes).build().unwrap().thread(threads, "pruned");
    let old = done(thread(b"old").run(()).await).scan.unwrap();
    let (thread, new) = (thread(b"new"), done(thread(b"new").run(()).await).scan.unwrap());
    let upload = thread.attach("text/plain", b"for the next input").await.unwrap();
    assert_eq!(thread.load(&old).await.unwrap(), b"old");

    thread.prune(1).await.unwrap();
    refused!(thread.load(&old).await, NotFound; old.sha256());
    assert_eq!(thread.load(&new).await.unwrap(), b"new");
    assert_eq!(thread.load(&upload).await.unwrap(), b"for the next input");
    refused!(thread.edit("ana", "n", claim::Scan(Some(old))).await, Unstorable; "`scan`", "`attach`");
}

async fn another_threads_attachment_is_refused(threads: &Threads) {
    let graph = scanner(b"theirs").build().unwrap();
    let scan = done(graph.thread(threads, "theirs").run(()).await).scan;
    let thread = review().thread(threads, "ours");
    refused!(thread.run(claim::Scan(scan)).await, Unstorable; "`scan`", "\"ours\" does not have");
}

#[tokio::test]
async fn they_work_in_memory_on_sqlite_and_encrypted() {
    let dir = tempfile::tempdir().unwrap();
    let file = |name| Threads::new(state_store::Sqlite::open(dir.path().join(name)).unwrap());
    check_all(&Threads::in_memory()).await;
    check_all(&file("plain")).await;
    check_all(&file("secret").encrypted(state_store::Keys::new([7; 32]))).await;
}

#[tokio::test]
async fn equal_bytes_are_stored_once_and_outside_the_records() {
    let store = Hooked::new(|_| async { Ok(()) });
    let (threads, bytes) = (Threads::new(store.store.clone()), &*noise(1 << 20).leak());
    let thread = scanner(bytes).build().unwrap().thread(&threads, "t");
    for _ in 0..5 {
        done(thread.run(()).await);
    }
    let export = serde_json::to_string(&thread.export().await.unwrap()).unwrap();
    assert!((1 << 20..3 << 19).contains(&export.len()), "{}", export.len());
    Threads::new(store.clone()).journal("t").history(0, 99).await.unwrap();
    assert!(*store.bytes_read.lock().unwrap() < 10_000);
}

#[tokio::test]
async fn a_cached_node_attaches_again_for_each_thread() {
    let scan = async |_: Reads<claim::Seen>, cx: NodeContext| {
        Ok(claim::Scan(Some(cx.attach("image/png", b"scan").await?)))
    };
    let graph = Graph::<Claim>::builder().node_reading("n", scan).paths("START n END");
    let graph = graph.cache("n", "", std::time::Duration::from_secs(60)).build().unwrap();
    let threads = Threads::in_memory();
    for thread in ["a", "b"].map(|id| graph.thread(&threads, id)) {
        let scan = done(thread.run(()).await).scan.unwrap();
        assert_eq!(thread.load(&scan).await.unwrap(), b"scan");
    }
}

#[tokio::test]
async fn what_cannot_be_kept_is_refused() {
    refused!(scanner(b"x").build().unwrap().invoke(()).await; "`n`", "only a thread keeps");
    let thread = Threads::in_memory().journal("t");
    refused!(thread.attach("video/mp4", &vec![0; 129 << 20]).await, Unstorable; "128 MiB");
}

#[tokio::test]
async fn a_memory_takes_no_attachment_that_its_thread_lacks() {
    let threads = Threads::in_memory();
    let theirs = threads.journal("theirs").attach("image/png", b"scan").await.unwrap();
    let keeper = single::<Claim, _, _>(async |_, cx| Ok(claim::Scan(cx.ask("scan", ()).await?)));
    let keeper = keeper.build().unwrap().with_memory("keeper");
    let graph = single::<Doc, _, _>(move |_, cx: NodeContext| {
        let call = cx.call("keep", &keeper, ());
        async { Ok(drop(call.await?)) }
    });
    let thread = graph.build().unwrap().thread(&threads, "ours");
    paused(thread.run(()).await);
    reply(&thread, Answer::json("ana", json!(theirs))).await;
    refused!(thread.resume().await, Unstorable; "`scan`", "\"ours\" does not have");
}
