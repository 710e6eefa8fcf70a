//! What happens with no request: crons, and the end of temporary threads.

use crate::kit::*;

#[tokio::test(start_paused = true)]
async fn a_cron_on_a_thread_goes_on_from_its_state_and_one_on_none_begins_afresh() {
    let api = demo();
    let (thread, body) = (
        api.thread().await,
        json!({ "assistant_id": "echo", "schedule": "* * * * *", "input": says("tick") }),
    );
    let on_thread = api.post(&format!("{thread}/runs/crons"), body.clone()).await.ok();
    let own = text(&api.post("/runs/crons", body).await.ok()["cron_id"]);
    sleep(125_000).await;
    let off = api
        .send(
            "PATCH",
            &format!("/runs/crons/{}", text(&on_thread["cron_id"])),
            json!({ "enabled": false }),
        )
        .await
        .ok();
    assert_eq!(
        (&off["enabled"], &off["next_run_date"], &off["schedule"]),
        (&json!(false), &Value::Null, &json!("* * * * *"))
    );
    api.send("DELETE", &format!("/runs/crons/{own}"), "").await.ok();
    sleep(1_000).await;

    let runs = api.runs(&thread).await.len();
    assert!(runs >= 2 && api.runs(&format!("/threads/{own}")).await.len() == runs);
    sleep(125_000).await;
    assert_eq!(items(contents(&api.state(&thread).await["values"])).len(), 2 * runs);
    assert_eq!(
        contents(&api.state(&format!("/threads/{own}")).await["values"]),
        json!(["tick", "you said: tick"])
    );
    assert_eq!(api.post("/runs/crons/search", json!({})).await.ok(), json!([off]));

    api.post("/runs/crons", json!({ "assistant_id": "echo", "schedule": "often" }))
        .await
        .refused(422, "not a cron pattern");
    api.send("DELETE", &thread, "").await.ok();
    assert_eq!(api.post("/runs/crons/count", json!({})).await.ok(), 0);
    assert_eq!(api.post("/threads/count", json!({})).await.ok(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_temporary_thread_is_deleted_after_a_day_unless_it_waits_or_has_had_an_approval() {
    let api = demo();
    let paused = api.post("/runs/wait", json!({ "assistant_id": "refund" })).await.ok();
    let paid = format!("/threads/{}", api.threads.list(None, None, 1).await.unwrap()[0].id);
    api.resume(&paid, "refund", approving(&paused)).await.ok();
    for graph in ["echo", "refund"] {
        api.post("/runs/wait", json!({ "assistant_id": graph })).await.ok();
    }
    for (hours, left) in [(23, 3), (25, 2)] {
        let later = std::time::SystemTime::now() + std::time::Duration::from_secs(hours * 3_600);
        let _server = Client::of(api.threads.clone().clock(move || later), |server| server);
        sleep(1_000).await;
        assert_eq!(api.threads.list(None, None, 9).await.unwrap().len(), left);
    }
    assert_eq!(api.post("/threads/count", json!({ "status": "interrupted" })).await.ok(), 1);
    assert_eq!(api.post("/threads/count", json!({ "status": "idle" })).await.ok(), 1);
}
