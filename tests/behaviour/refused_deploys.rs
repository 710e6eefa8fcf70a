//! Code that turns out not to fit a record leaves the thread to the code that does.

use serde::de::DeserializeOwned;
use state_core::Migration;

use crate::kit::*;

struct Site(Threads, Tally);

impl Site {
    fn new() -> Self {
        Self(Threads::in_memory(), Tally::default())
    }

    fn run(&self, graph: GraphBuilder<Doc>) -> Thread<Doc> {
        graph.build().unwrap().provide(self.1.clone()).thread(&self.0, "t")
    }

    /// With a version that the old code refuses, once it is stored.
    fn deploy(&self, graph: GraphBuilder<Doc>) -> Thread<Doc> {
        self.run(graph.migrate(Migration::to_version(2, |_| Ok(()))))
    }
}

async fn quote<Quote: Default + Serialize + DeserializeOwned>(cx: &NodeContext) -> NodeResult {
    cx.once("quote", async { Ok(Quote::default()) }).await.map(drop)
}

/// `n` takes a moment before it meets its record.
fn quoting<Quote: Default + Serialize + DeserializeOwned + Send + 'static>() -> GraphBuilder<Doc> {
    let node = async |_, cx: NodeContext| {
        sleep(10).await;
        quote::<Quote>(&cx).await?;
        Ok(drop(cx.approve("pay", ()).await?))
    };
    with_gate(single(node), "START gate END")
}

#[tokio::test(start_paused = true)]
async fn a_sibling_that_finishes_first_does_not_store_the_migration() {
    let site = Site::new();
    let old = site.run(quoting::<u8>());
    paused(old.run(()).await);
    reply_to_all(&old, yes()).await;
    let before = old.export().await.unwrap();
    refused!(site.deploy(quoting::<String>()).resume().await, Misfit;);
    assert_eq!(
        json!(old.export().await.unwrap())["thread"]["notes"],
        json!(before)["thread"]["notes"]
    );
    done(old.resume().await);
}

#[tokio::test(start_paused = true)]
async fn what_it_spent_and_the_keys_that_it_gave_out_stay() {
    let old = single(async |_, cx| {
        quote::<u8>(&cx).await?;
        let _ = tokio::try_join!(cx.approve("a", 1), cx.approve("b", 2))?;
        Ok((log(cx.idempotency_key("mail")), log(cx.idempotency_key("other"))))
    });
    let new = single(async |_, cx| {
        note(&cx, cx.idempotency_key("mail"));
        cx.charge("tokens", 5).await?;
        sleep(10).await;
        quote::<String>(&cx).await
    });
    let site = Site::new();
    let old = site.run(old);
    paused(old.run(()).await);
    reply(&old, yes()).await;
    let notes = async || json!(old.export().await.unwrap())["thread"]["notes"].take();
    let before = notes().await;
    refused!(site.run(new).resume().await, Misfit;);
    let (after, view) = (notes().await, old.view(None).await.unwrap());
    assert!(before.as_object().unwrap().iter().all(|(key, note)| after[key] == *note));
    assert_eq!((old.info().await.unwrap().status, view.spent.total("tokens")), (Status::Paused, 5));
    reply(&old, yes()).await;
    assert_eq!(done(old.resume().await).log[..1], site.1.all());
}

#[tokio::test(start_paused = true)]
async fn a_refusal_after_an_effect_is_a_stop() {
    let site = Site::new();
    let old = site.run(quoting::<u8>());
    paused(old.run(()).await);
    reply_to_all(&old, yes()).await;
    let mailing = single(async |_, cx| {
        cx.once("mail", async { Ok(()) }).await?;
        quote::<String>(&cx).await
    });
    refused!(site.deploy(with_gate(mailing, "START gate END")).resume().await, Misfit;);
    assert_eq!(old.info().await.unwrap().status, Status::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_result_is_stored_at_once_unless_a_migration_has_records_to_meet() {
    for is_deployed in [false, true] {
        let graph = || {
            let slow = single(move |_, cx| async move {
                if !is_deployed {
                    quote::<u8>(&cx).await?;
                }
                let _ = cx.approve("pay", ()).await?;
                Ok(sleep(100).await)
            });
            with_gate(slow, "START gate END")
        };
        let site = Site::new();
        let old = site.run(graph());
        paused(old.run(()).await);
        reply_to_all(&old, yes()).await;
        let new = if is_deployed { site.deploy(graph()) } else { old.clone() };
        let meanwhile = async { (sleep(50).await, old.view(None).await.unwrap().next).1 };
        let (outcome, next) = tokio::join!(new.resume().into_future(), meanwhile);
        done(outcome);
        assert_eq!(json!(next), json!(["n"]));
    }
}

#[tokio::test]
async fn a_migration_rewrites_only_the_record_that_it_names() {
    let graph = || {
        let node = async |_, cx: NodeContext| {
            let (x, y) =
                (cx.once("x", async { Ok(1) }).await?, cx.once("y", async { Ok(1) }).await?);
            let _ = cx.approve("go", ()).await?;
            Ok(log(format!("{x}{y}")))
        };
        Graph::builder().nodes("a b", node).paths("START a END, START b END")
    };
    let site = Site::new();
    let old = site.run(graph());
    paused(old.run(()).await);
    reply_to_all(&old, yes()).await;
    let rewrite =
        Migration::to_version(2, |old| Ok(old.recorded("a", "y").for_each(|y| *y = json!(2))));
    assert_eq!(done(site.run(graph().migrate(rewrite)).resume().await).log, ["12", "11"]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_does_not_store_the_migration_of_an_edited_subgraph() {
    let inner = || single(async |_, cx| Ok(drop(cx.approve("inner", ()).await?)));
    let outer = |inner: &Graph<Doc>, is_new: bool| {
        let inner = inner.clone();
        let caller = move |_, cx: NodeContext| {
            let call = cx.call("sub", &inner, ());
            async move {
                call.await?;
                if is_new && cx.attempt() == 1 { Err("try again".into()) } else { Ok(()) }
            }
        };
        let sibling = move |_, cx: NodeContext| async move {
            sleep(60_000).await;
            if is_new {
                quote::<String>(&cx).await?
            } else {
                quote::<u8>(&cx).await?
            };
            Ok(drop(cx.approve("outer", ()).await?))
        };
        let graph = Graph::builder().node("a", caller).node("b", sibling);
        graph.paths("START a END, START b END").retry("a", at_once(2))
    };
    let (site, old_inner) = (Site::new(), inner().build().unwrap());
    let old = site.run(outer(&old_inner, false));
    paused(old.run(()).await);
    let path = old.open_calls().await.unwrap().remove(0).path;
    old.edit_inside(&path, &old_inner, "ana", "n", ()).discard().await.unwrap();
    reply_to_all(&old, yes()).await;

    let new_inner = inner().migrate(Migration::to_version(2, |_| Ok(()))).build().unwrap();
    refused!(site.deploy(outer(&new_inner, true)).resume().await, Misfit;);
    done(old.resume().await);
    assert_eq!(site.0.verify().await.unwrap().len(), 0);
}
