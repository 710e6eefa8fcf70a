//! Deliveries to a receiver on loopback.

use axum::http::{HeaderMap, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use state_server::Webhooks;
use tokio::sync::mpsc;

use crate::kit::*;

const SECRET: &str = "whsec_YSBzZWNyZXQgb2Ygc29tZSBsZW5ndGg=";

/// It sends the first request elsewhere, and takes the others.
async fn receiver() -> (String, mpsc::UnboundedReceiver<(HeaderMap, String)>) {
    let (sender, received) = mpsc::unbounded_channel();
    let has_refused = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let take = async move |headers: HeaderMap, body: String| {
        sender.send((headers, body)).unwrap();
        let is_later = has_refused.swap(true, std::sync::atomic::Ordering::SeqCst);
        (
            if is_later { StatusCode::OK } else { StatusCode::TEMPORARY_REDIRECT },
            [(header::LOCATION, "/elsewhere")],
        )
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/hooks", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(take)).into_future());
    (url, received)
}

#[tokio::test]
async fn a_webhook_is_tried_again_by_another_server_until_it_is_taken() {
    let ((url, mut received), skipped) =
        (receiver().await, std::sync::Arc::new(std::sync::atomic::AtomicU64::new(0)));
    let (clock, skip) = (skipped.clone(), |seconds| {
        skipped.fetch_add(seconds, std::sync::atomic::Ordering::SeqCst)
    });
    let threads = Threads::in_memory().clock(move || {
        std::time::SystemTime::now()
            + std::time::Duration::from_secs(clock.load(std::sync::atomic::Ordering::SeqCst))
    });
    let start = || {
        Client::of(threads.clone(), |server| {
            server.webhooks(Webhooks::new(SECRET, [&url]).unwrap())
        })
        .with("idempotency-key", "k")
    };
    let (first, body) = (
        start(),
        json!({ "assistant_id": "refund", "input": { "amount": 40 }, "webhook": format!("{url}/a?token=1") }),
    );
    let run = first.post("/runs", body.clone()).await.ok();
    let (refused, _) = received.recv().await.unwrap();
    drop(first);

    let second = start();
    skip(30);
    let (headers, delivered) = received.recv().await.unwrap();
    let shown: Value = serde_json::from_str(&delivered).unwrap();
    assert_eq!(
        (&shown["run_id"], &shown["values"]["__interrupt__"][0]["value"]["payload"]),
        (&run["run_id"], &json!(40))
    );
    let signed =
        ["webhook-id", "webhook-timestamp"].map(|name| headers[name].to_str().unwrap()).join(".")
            + "."
            + &delivered;
    let signature = Hmac::<sha2::Sha256>::new_from_slice(b"a secret of some length")
        .unwrap()
        .chain_update(signed)
        .finalize();
    assert_eq!(
        headers["webhook-signature"],
        format!("v1,{}", BASE64_STANDARD.encode(signature.into_bytes()))
    );
    assert_eq!(headers["webhook-id"], refused["webhook-id"]);
    assert_ne!(
        headers["webhook-timestamp"], refused["webhook-timestamp"],
        "the redirect was not followed"
    );

    second.post("/runs", body).await.ok();
    sleep(700).await;
    skip(3_600);
    sleep(1_200).await;
    assert!(
        received.is_empty(),
        "a delivery that was taken, or a repeated request, makes no other"
    );
}

#[tokio::test]
async fn a_webhook_goes_only_below_an_allowed_address() {
    let (url, received) = receiver().await;
    let allowing = serving(|server| server.webhooks(Webhooks::new(SECRET, [&url]).unwrap()));
    let others =
        ["x", "/../admin", "/%2e%2e/admin", "/..%2fadmin"].map(|end| format!("{url}{end}"));
    let others = others.into_iter().chain([
        url.replace("http:", "https:"),
        url.replace("//", "//me@"),
        "/hooks".into(),
    ]);
    for (api, webhook) in others.map(|other| (&allowing, other)).chain([(&demo(), url.clone())]) {
        api.post("/runs", json!({ "assistant_id": "echo", "input": {}, "webhook": webhook }))
            .await
            .refused(422, "`Server::webhooks`");
    }
    assert!(received.is_empty() && Webhooks::new("short", [&url]).is_err());
}
