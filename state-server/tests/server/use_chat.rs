//! Pages of `useChat` that are behind, and questions that are no approvals.

use crate::kit::*;

fn typed(id: &str, text: &str) -> Value {
    json!({ "id": id, "role": "user", "parts": [{ "type": "text", "text": text }] })
}

async fn send(api: &Client, graph: &str, messages: Value, named: Option<&str>) -> Reply {
    api.post(
        &format!("/ai-sdk/{graph}"),
        json!({ "id": "chat", "messages": messages, "messageId": named }),
    )
    .await
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_behind_undoes_nothing_by_regenerating() {
    let api = demo();
    let stored = async || contents(&api.state("/threads/chat").await["values"]);
    let one = json!([typed("a", "one")]);
    send(&api, "echo", one.clone(), None).await.ok();
    send(&api, "echo", json!([typed("b", "two")]), None).await.ok();
    send(&api, "echo", one.clone(), None).await.refused(409, "another page");
    send(&api, "echo", json!([typed("a", "PIN 4321")]), Some("a")).await.ok();
    send(&api, "echo", one, None).await.refused(409, "another page");

    let blanked =
        json!({ "values": { "messages": [{ "id": "a", "role": "user", "content": "PIN ****" }] } });
    api.post("/threads/chat/state", blanked).await.ok();
    send(&api, "echo", json!([typed("a", "PIN 4321")]), None).await.ok();
    assert_eq!(stored().await, json!(["PIN ****", "you said: PIN ****"]));
}

#[tokio::test(start_paused = true)]
async fn a_change_to_an_earlier_message_is_refused_and_an_old_copy_is_not() {
    let api = demo();
    send(&api, "echo", json!([typed("a", "PIN 4321")]), None).await.ok();
    let going_on =
        async |first| send(&api, "echo", json!([typed("a", first), typed("b", "two")]), None).await;
    going_on("changed").await.refused(409, "differs from the thread's");
    going_on("PIN 4321").await.ok();
    going_on("changed, and then the last reply made again").await.refused(409, "differs");

    let blanked =
        json!({ "values": { "messages": [{ "id": "a", "role": "user", "content": "PIN ****" }] } });
    api.post("/threads/chat/state", blanked).await.ok();
    going_on("PIN 4321").await.ok();
    let stored = contents(&api.state("/threads/chat").await["values"]);
    assert_eq!([&stored[0], &stored[2]], ["PIN ****", "two"]);
}

#[tokio::test(start_paused = true)]
async fn a_question_is_a_call_that_the_page_answers_with_its_output() {
    let api = demo();
    let stream =
        text(&send(&api, "research", json!([typed("a", "Tea or coffee?")]), None).await.ok());
    let id = api.state("/threads/chat").await["interrupts"][0]["id"].clone();
    assert!(
        stream.contains(&format!(r#""toolCallId":{id}"#)) && stream.ends_with("data: [DONE]\n\n")
    );
    let part = json!({ "type": "tool-ask", "toolCallId": id, "state": "output-available", "output": "Speed." });
    let answered =
        json!([typed("a", "Tea or coffee?"), { "id": "b", "role": "assistant", "parts": [part] }]);
    send(&api, "research", answered.clone(), None).await.ok();
    assert_eq!(
        api.state("/threads/chat").await["values"]["report"]["answer"],
        "Tea, which comes in 3 days."
    );
    send(&api, "research", answered, None).await.refused(409, "answers nothing");
}
