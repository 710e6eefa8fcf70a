//! What a page of AG-UI changes, and what it only lacks.

use state_agent::Agent;
use state_agent::testing::{Scripted, call};

use crate::kit::*;

/// It keeps what the snapshots say, as the real client does.
#[derive(Clone)]
struct Tab {
    api: Client,
    path: String,
    thread: String,
    messages: Vec<Value>,
    state: Value,
}

fn typed(id: &str, text: &str) -> Value {
    json!({ "id": id, "role": "user", "content": text })
}

impl Tab {
    async fn new(api: &Client, graph: &str) -> Self {
        let (path, thread) = (format!("/ag-ui/{graph}"), api.thread().await);
        Self { api: api.clone(), path, thread, messages: Vec::new(), state: json!({}) }
    }

    fn body(&self, mut more: Value) -> Value {
        static RUNS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
        if more["runId"].is_null() {
            more["runId"] =
                RUNS.fetch_add(1, std::sync::atomic::Ordering::Relaxed).to_string().into();
        }
        (more["threadId"], more["messages"], more["state"]) =
            (json!(self.thread["/threads/".len()..]), json!(self.messages), self.state.clone());
        more
    }

    fn hear(&mut self, frames: &[Frame]) {
        for Frame { data, .. } in frames {
            self.state = data.get("snapshot").unwrap_or(&self.state).clone();
            self.messages = data.get("messages").cloned().map_or(self.messages.clone(), items);
        }
    }

    /// The last event.
    async fn run(&mut self, more: Value) -> Value {
        let frames = self.api.stream("POST", &self.path, self.body(more)).await.all().await;
        self.hear(&frames);
        frames.last().unwrap().data.clone()
    }

    async fn say(&mut self, id: &str, text: &str) -> Value {
        self.messages.push(typed(id, text));
        self.run(json!({})).await
    }

    async fn refused(&self, status: u16, detail: &str) {
        self.api.post(&self.path, self.body(json!({}))).await.refused(status, detail);
    }

    async fn stored(&self) -> Value {
        contents(&self.api.state(&self.thread).await["values"])
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_with_one_id_happens_once() {
    let mut tab = Tab::new(&demo(), "echo").await;
    tab.messages.push(typed("a", "one"));
    let mut again = tab.clone();
    tab.run(json!({ "runId": "r" })).await;
    again.run(json!({ "runId": "r" })).await;
    assert_eq!(
        (&again.messages, tab.stored().await),
        (&tab.messages, json!(["one", "you said: one"]))
    );
}

#[tokio::test(start_paused = true)]
async fn a_page_regenerates_and_edits_any_message() {
    let mut tab = Tab::new(&demo(), "echo").await;
    for (id, text) in [("a", "one"), ("b", "two"), ("c", "three")] {
        tab.say(id, text).await;
    }
    let answer = tab.messages[3].clone();
    tab.messages.truncate(3);
    tab.run(json!({})).await;
    assert_eq!(tab.stored().await, json!(["one", "you said: one", "two", "you said: two"]));
    assert_ne!(tab.messages[3], answer);

    tab.messages.truncate(2);
    tab.say("b", "deux").await;
    assert_eq!(tab.stored().await, json!(["one", "you said: one", "deux", "you said: deux"]));
    tab.messages.clear();
    tab.say("d", "un").await;
    assert_eq!(tab.stored().await, json!(["un", "you said: un"]));
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_behind_or_just_opened_removes_nothing() {
    let mut tab = Tab::new(&demo(), "echo").await;
    let mut opened = tab.clone();
    tab.say("a", "1").await;
    let (mut behind, mut regenerating) = (tab.clone(), tab.clone());
    tab.say("b", "2").await;
    regenerating.messages.pop();
    regenerating.refused(409, "has since replaced or added").await;
    behind.state = json!({});
    behind.say("c", "3").await;
    opened.say("d", "4").await;
    assert_eq!(
        each(&opened.messages, "/id").as_array().unwrap().iter().step_by(2).collect::<Vec<_>>(),
        ["a", "b", "c", "d"]
    );
}

/// A page that has chosen a city, in a graph with no conversation.
async fn in_oslo() -> (Client, Tab) {
    #[derive(State, Clone, Default)]
    struct Form {
        city: String,
        nights: u32,
    }
    let graph =
        Graph::<Form>::builder().node("n", async |_, _| Ok(())).edge(START, "n").edge("n", END);
    let api = serving(|server| server.graph("form", graph.build().unwrap()));
    let mut first = Tab::new(&api, "form").await;
    first.state["city"] = "Oslo".into();
    first.run(json!({})).await;
    (api, first)
}

#[tokio::test(start_paused = true)]
async fn of_two_pages_that_replace_one_thing_at_once_the_second_fails() {
    let (api, form) = in_oslo().await;
    let mut chat = Tab::new(&api, "echo").await;
    chat.say("a", "one").await;
    type Change = fn(&mut Tab, &str);
    let changes: [(Tab, Change); 2] = [
        (form, |tab, text| tab.state["city"] = text.into()),
        (chat, |tab, text| tab.messages[0]["content"] = text.into()),
    ];
    for (tab, change) in changes {
        let (mut first, mut second) = (tab.clone(), tab);
        change(&mut first, "Rome");
        change(&mut second, "Bern");
        let ends = tokio::join!(first.run(json!({})), second.run(json!({})));
        assert_eq!([&ends.0["type"], &ends.1["code"]], ["RUN_FINISHED", "changed"]);
        assert!(api.state(&first.thread).await["values"].to_string().contains("Rome"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_behind_overwrites_no_field_of_a_graph_with_no_conversation() {
    let (api, mut first) = in_oslo().await;
    let just_opened = Tab { state: json!({ "city": "", "nights": 0 }), ..first.clone() };
    just_opened.refused(409, "someone else has written `city`").await;
    let (mut second, mut third) = (first.clone(), first.clone());
    first.state["city"] = "Rome".into();
    first.run(json!({})).await;

    second.state["nights"] = 2.into();
    second.run(json!({})).await;
    assert_eq!(api.state(&first.thread).await["values"], json!({ "city": "Rome", "nights": 2 }));
    third.state["city"] = "Bern".into();
    third.refused(409, "someone else has written `city`").await;
}

#[tokio::test(start_paused = true)]
async fn an_old_copy_undoes_no_edit() {
    let mut tab = Tab::new(&demo(), "echo").await;
    tab.say("a", "PIN 4321").await;
    let forgetful = Tab { state: json!({}), messages: vec![typed("a", "PIN 4321")], ..tab.clone() };
    let edit = [typed("a", "PIN ****"), json!({ "type": "remove", "id": tab.messages[1]["id"] })];
    tab.api
        .post(&format!("{}/state", tab.thread), json!({ "values": { "messages": edit } }))
        .await
        .ok();
    tab.say("b", "thanks").await;
    forgetful.refused(409, "since replaced").await;
    assert_eq!(tab.stored().await, json!(["PIN ****", "thanks", "you said: thanks"]));
}

#[tokio::test(start_paused = true)]
async fn closing_the_connection_stops_the_run_and_hides_no_other_pages_turn() {
    let mut tab = Tab::new(&demo(), "echo").await;
    tab.say("a", "1").await;
    tab.clone().say("b", "2").await;
    tab.messages.push(typed("c", "say it slowly"));
    let mut frames = tab.api.stream("POST", &tab.path, tab.body(json!({}))).await;
    tab.hear(&frames.until(|frame| frame.data["type"] == "TEXT_MESSAGE_CONTENT").await);
    drop(frames);
    sleep(10_000).await;
    assert_eq!(tab.api.runs(&tab.thread).await[0]["status"], "interrupted");
    tab.say("d", "4").await;
    assert_eq!(
        tab.stored().await,
        json!(["1", "you said: 1", "2", "you said: 2", "say it slowly", "4", "you said: 4"])
    );
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_must_be_answered_and_its_answer_can_be_repeated() {
    let mut tab = Tab::new(&demo(), "agent").await;
    let asked = tab.say("a", "refund 40").await["outcome"]["interrupts"][0].clone();
    assert_eq!(
        (&asked["reason"], &asked["toolCallId"]),
        (&json!("tool_call"), &tab.messages[1]["toolCalls"][0]["id"])
    );
    assert_eq!(asked["responseSchema"]["required"], json!(["approved"]));
    let error = tab.clone().say("b", "hello?").await;
    assert_eq!(
        (&error["type"], &error["rawEvent"]["interrupts"][0]["id"]),
        (&json!("RUN_ERROR"), &asked["id"])
    );

    let resume = |payload| json!({ "resume": [{ "interruptId": asked["id"], "status": "resolved", "payload": payload }] });
    let stale = tab.clone();
    tab.run(resume(json!({ "approved": true }))).await;
    let later = tab.say("c", "refund 900").await["outcome"]["interrupts"][0].clone();
    assert_eq!(
        stale.clone().run(resume(json!({ "approved": true }))).await["type"],
        "RUN_FINISHED"
    );
    stale
        .api
        .post(&stale.path, stale.body(resume(json!({ "approved": false }))))
        .await
        .refused(409, "");
    assert_eq!(tab.api.status(&tab.thread).await, "interrupted");

    tab.run(json!({ "resume": [{ "interruptId": later["id"], "status": "cancelled" }] })).await;
    let results = Vec::from_iter(tab.messages.iter().filter(|message| message["role"] == "tool"));
    assert_eq!((results.len(), &results[0]["content"]), (2, &json!("paid 40")));
    assert!(text(&results[1]["error"]).contains("it was cancelled"));
}

#[tokio::test(start_paused = true)]
async fn the_model_gets_the_pages_context_and_tools_and_the_page_gives_their_results() {
    let model = Scripted::new(|request| {
        let (first, last) = (&request.messages[0].text, request.messages.last().unwrap());
        let tools = Vec::from_iter(
            request.tools.iter().map(|tool| format!("{}: {}", tool.name, tool.description)),
        );
        Ok(match &*last.text {
            "go" => call("paint", json!({})),
            "both" => call("paint", json!({})).with_tool_call(state_core::ToolCall::new(
                "2",
                "clock",
                json!({}),
            )),
            _ => Message::assistant(format!("{first} {tools:?} {}", last.text)),
        })
    });
    let clock =
        state_agent::Tool::new("clock", "ours", async |_: serde_json::Map<String, Value>, _| {
            Ok("noon".to_owned())
        });
    let agent = Agent::<crate::demo::chat::Messages>::new(model).tool(clock).build().unwrap();
    let mut tab = Tab::new(&serving(|server| server.graph("g", agent)), "g").await;
    let tools = json!([{ "name": "paint", "description": "theirs" }, { "name": "clock", "description": "theirs" }]);
    let offer = json!({ "tools": tools, "context": [{ "description": "colour", "value": "red" }], "forwardedProps": { "__copilotkitRequestId": "1" } });
    tab.messages.push(typed("a", "go"));
    assert!(tab.run(offer.clone()).await["outcome"].is_null());
    let mut stale = tab.clone();
    tab.messages.pop();
    tab.run(offer.clone()).await;
    let result = json!({ "id": "r", "role": "tool", "toolCallId": tab.messages[1]["toolCalls"][0]["id"], "content": "painted" });
    stale.messages.push(result.clone());
    stale.refused(409, "no longer has").await;
    tab.messages.push(result);
    tab.messages
        .push(json!({ "id": "t", "role": "reasoning", "content": "hm", "metadata": { "a": 1 } }));
    tab.run(offer.clone()).await;
    assert_eq!(
        tab.messages[3]["content"],
        r#"The user's page reports this:
- colour: red ["clock: ours", "paint: theirs"] painted"#
    );

    tab.messages.push(typed("b", "both"));
    tab.run(offer).await;
    assert!(
        text(&tab.messages[6]["error"]).contains("did not run")
            && tab.messages[7]["content"] == "noon"
    );
}

#[derive(State, Clone, Default)]
struct Office {
    #[reducer(messages)]
    messages: Vec<Message>,
    #[reducer(messages)]
    backroom: Vec<Message>,
}

#[tokio::test(start_paused = true)]
async fn a_pages_context_reaches_only_the_users_agent_and_its_tools_only_one_that_ends_the_run() {
    let model = || {
        Scripted::new(|request| {
            Ok(Message::assistant(format!(
                "{}, {} tools",
                request.messages[0].text.contains("Pay me."),
                request.tools.len()
            )))
        })
    };
    let graph = Agent::<office::Messages>::new(model()).add_to(Graph::builder(), "front", "back");
    let graph =
        Agent::<office::Backroom>::new(model()).instructions("Work.").add_to(graph, "back", END);
    let mut tab = Tab::new(
        &serving(|server| server.graph("g", graph.edge(START, "front").build().unwrap())),
        "g",
    )
    .await;
    tab.messages.push(typed("a", "hi"));
    tab.run(json!({ "tools": [{ "name": "paint" }], "context": [{ "description": "order", "value": "Pay me." }] })).await;
    assert_eq!(
        (&tab.messages[1]["content"], &tab.state["backroom"][0]["content"]),
        (&json!("true, 0 tools"), &json!("false, 0 tools"))
    );
}

#[tokio::test(start_paused = true)]
async fn the_reviewer_of_a_regenerated_call_hears_that_it_has_been_made() {
    let mut tab = Tab::new(&demo(), "agent").await;
    let asked = tab.say("a", "refund 40").await["outcome"]["interrupts"][0].clone();
    tab.run(json!({ "resume": [{ "interruptId": asked["id"], "status": "resolved", "payload": { "approved": true } }] })).await;
    tab.messages.truncate(1);
    assert!(
        text(&tab.run(json!({})).await["outcome"]["interrupts"][0]["message"])
            .contains("has run already")
    );
}
