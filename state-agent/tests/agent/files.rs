//! The ready-made files and todos.

use state_agent::parts::Files;

use crate::kit::*;

fn edit(version_of: &str, old: &str, new: &str) -> Value {
    json!({ "path": "a", "version": Files::version(version_of), "replacements": [{ "old": old, "new": new }] })
}

#[tokio::test]
async fn a_change_that_rests_on_an_old_version_or_on_none_is_refused() {
    let reply = calls([
        ("1", "edit_file", edit("aaa b", "b", "c")),
        ("2", "edit_file", edit("aaa b", "aaa", "d")),
        ("3", "edit_file", edit("aaa c", "aa", "d")),
        ("4", "write_file", json!({ "path": "a", "text": "blind" })),
        ("5", "remove_file", json!({ "path": "b", "version": Files::version("gone") })),
        ("6", "write_file", json!({ "path": "c", "text": "x\nc" })),
        ("7", "search_files", json!({ "text": "c" })),
        ("8", "list_files", json!({})),
        ("9", "read_file", json!({ "path": "a" })),
    ]);
    let graph = Clerk::new(then_done(reply)).file_tools().build().unwrap();
    let desk = graph.invoke((tell("go"), file("a", "aaa b"), file("b", "gone"))).await.unwrap();
    let version = format!("version {}\naaa c", Files::version("aaa c"));
    let expected = [
        "Written",
        "!The file \"a\" is not at",
        "!The file has \"aa\" more than once",
        "!The file \"a\" is not at",
        "Removed",
        "Written",
        "a:1: aaa c\nc:2: c\n",
        r#"["a","c"]"#,
        &version,
    ];
    let results = results(&desk.messages);
    assert!(
        results.len() == 9
            && results.iter().zip(expected).all(|(result, start)| result.starts_with(start)),
        "{results:#?}"
    );
}

#[tokio::test]
async fn a_reviewer_sees_a_diff_and_is_not_asked_about_a_stale_edit() {
    let reply = calls([
        ("1", "edit_file", edit("stale", "b", "c")),
        ("2", "edit_file", edit("a\nb\n", "b", "c")),
    ]);
    let agent =
        Clerk::new(then_done(reply)).file_tools().gate_when(|_, _: Reads<(), Desk>, _| Ok(true));
    let thread = agent.build().unwrap().thread(&Threads::in_memory(), "t");
    let question = asked(thread.run((tell("go"), file("a", "a\nb\n"))).await);
    assert_eq!(question.payload["preview"], "--- a\n+++ a\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n");
    let mut edit = question.payload.clone();
    edit["preview"] = "+z".into();
    thread.answer(&question.id, &question.digest, Answer::edit("ana", edit)).await.unwrap();
    let question = asked(thread.resume().await);
    assert_has(question.reopened.as_ref().unwrap(), &["edit its `arguments`"]);
    thread.answer(&question.id, &question.digest, Answer::approve("ana")).await.unwrap();
    assert_eq!(done(thread.resume().await).work.files.contents["a"], "a\nc\n");
}

#[tokio::test]
async fn a_refused_write_of_a_todo_costs_the_other_calls_nothing() {
    let todo =
        |id: &str, status: &str| json!({ "items": [{ "id": id, "text": "do", "status": status }] });
    let reply = calls([
        ("1", "write_todos", todo("a", "pending")),
        ("2", "write_todos", todo("a", "done")),
        ("3", "remove_todo", json!({ "id": "z" })),
        ("4", "write_todos", todo("b", "done")),
        ("5", "list_todos", json!({})),
    ]);
    let desk = Clerk::new(then_done(reply))
        .todo_tools()
        .build()
        .unwrap()
        .invoke(tell("go"))
        .await
        .unwrap();
    let results = results(&desk.messages);
    assert_eq!(
        Vec::from_iter(results.iter().map(|result| result.starts_with('!'))),
        [false, true, true, false, false]
    );
    assert_eq!(
        results[4],
        r#"[{"id":"a","text":"do","status":"pending"},{"id":"b","text":"do","status":"done"}]"#
    );
}
