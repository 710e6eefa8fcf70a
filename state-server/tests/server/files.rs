//! Images and documents in messages.

use crate::kit::*;

/// "hello", with its SHA-256.
const DATA: &str = "aGVsbG8=";
const HASH: &str = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824";

fn with(block: Value) -> Value {
    json!({ "messages": [{ "id": "m", "type": "human", "content": [{ "type": "text", "text": "look" }, block] }] })
}

#[tokio::test(start_paused = true)]
async fn a_file_is_kept_as_an_attachment_and_comes_back_in_the_block_that_brought_it() {
    let api = demo();
    let blocks = [
        json!({ "type": "image", "mimeType": "image/png", "data": DATA, "metadata": { "name": "a.png", "filename": "a.png" } }),
        json!({ "type": "file", "mime_type": "application/pdf", "data": DATA, "metadata": { "name": "a.pdf", "filename": "a.pdf" } }),
        json!({ "type": "image_url", "image_url": { "url": format!("data:image/png;base64,{DATA}") } }),
    ];
    for block in blocks {
        let thread = api.thread().await;
        let values = api.wait(&thread, "echo", with(block.clone())).await;
        let back = &values["messages"][0]["content"][1];
        assert!(
            block.as_object().unwrap().iter().all(|(key, value)| back[key] == *value),
            "{back}"
        );
        assert_eq!(
            (
                &api.state(&thread).await["values"],
                &api.history(&thread).await[1]["values"]["messages"][0]
            ),
            (&values, &values["messages"][0])
        );

        let journal = api.threads.journal(&thread["/threads/".len()..]);
        let stored = journal.view(None).await.unwrap().state["messages"][0].clone();
        assert_eq!(
            (&stored["text"], &stored["attachments"][0]["$attachment"]),
            (&json!("look"), &json!(HASH))
        );
        api.wait(&thread, "echo", values).await;
        assert_eq!(
            journal.view(None).await.unwrap().state["messages"][0],
            stored,
            "an echo changes nothing"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_is_fetched_only_by_one_who_may_see_what_names_it() {
    let api = serving(|server| {
        server.bearer_tokens(["ana", "bob"].map(|name| (name, Identity::new(name))))
    });
    let (ana, thread) = (api.by("ana"), api.by("ana").thread().await);
    ana.wait(
        &thread,
        "echo",
        with(json!({ "type": "file", "mimeType": "text/html", "data": DATA })),
    )
    .await;
    let path = format!("{thread}/attachments/{HASH}");
    assert_eq!(ana.get(&path).await.ok(), "hello");
    assert_eq!(ana.open("GET", &path, "").await.headers()["content-security-policy"], "sandbox");
    api.by("bob").get(&path).await.refused(403, "Read");

    let private = api
        .threads
        .journal(&thread["/threads/".len()..])
        .attach("text/plain", b"private")
        .await
        .unwrap();
    ana.get(&format!("{thread}/attachments/{}", private.sha256())).await.refused(404, "attachment");
}

#[tokio::test(start_paused = true)]
async fn older_files_that_would_not_fit_in_a_body_keep_their_names() {
    let api = serving(|server| server.max_body_bytes(10_000));
    let (thread, mut values) = (api.thread().await, Value::Null);
    for letter in ["A", "B"] {
        let block =
            json!({ "type": "file", "mimeType": "application/pdf", "data": letter.repeat(6_000) });
        values = api
            .wait(&thread, "echo", json!({ "messages": [{ "role": "user", "content": [block] }] }))
            .await;
    }
    assert_eq!(values["messages"][0]["additional_kwargs"]["attachments"][0]["size"], 4_500);
    assert_eq!(values["messages"][2]["content"][0]["data"], "B".repeat(6_000));
    assert_eq!(
        api.wait(&thread, "echo", values.clone()).await["messages"][0],
        values["messages"][0]
    );
}

#[tokio::test(start_paused = true)]
async fn a_file_that_cannot_be_read_is_refused_with_the_cause() {
    let api = demo();
    let refusals = [
        (
            json!({ "type": "image_url", "image_url": "https://example.com/a.png" }),
            "fetches no URL",
        ),
        (json!({ "type": "image", "data": DATA }), "no media type"),
        (json!({ "type": "image", "mimeType": "image/png", "data": "?" }), "not in Base64"),
    ];
    for (block, detail) in refusals {
        api.post("/runs/wait", json!({ "assistant_id": "echo", "input": with(block) }))
            .await
            .refused(422, detail);
    }
}
