//! Traces through a real OTLP exporter, and metrics. Each is global, so it has a process of its own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use state_core::{Envelope, Queue};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::prelude::*;

use crate::kit::*;
use crate::support::process::{child, child_task};
use crate::{Site, until_paused};

fn export_traces(endpoint: &str) -> SdkTracerProvider {
    let exporter = SpanExporter::builder()
        .with_http()
        .with_protocol(Protocol::HttpJson)
        .with_endpoint(endpoint);
    let provider =
        SdkTracerProvider::builder().with_batch_exporter(exporter.build().unwrap()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let ours = tracing_subscriber::filter::filter_fn(|span| {
        span.target().starts_with("state_core") || span.target() == "app"
    });
    tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(layer.with_filter(ours)),
    )
    .unwrap();
    state_core::propagate_traces(
        |span| {
            let mut headers = HashMap::new();
            TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
            headers.remove("traceparent")
        },
        |span, parent| {
            let headers = HashMap::from([("traceparent".to_owned(), parent.to_owned())]);
            let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
        },
    );
    provider
}

/// Two questions, and then a call to a service that shares nothing with it but an envelope.
fn asking_twice() -> Graph<Doc> {
    let call_service = async |_, cx: NodeContext| {
        let sent = serde_json::to_string(&cx.envelope())?;
        let envelope: Envelope = serde_json::from_str(&sent)?;
        let service = loggers("service").paths("START service END").build()?;
        tokio::spawn(service.invoke(()).envelope(envelope).into_future()).await??;
        Ok(())
    };
    let graph =
        Graph::builder().nodes("first second", async |_, cx| Ok(cx.ask::<()>("k", ()).await?));
    graph.node("last", call_service).paths("START first second last END").build().unwrap()
}

#[test]
#[ignore = "a child process of another test"]
fn child_goes_on() {
    let task = child_task();
    let [part, name, endpoint] = Vec::from_iter(task.split(' '))[..] else { panic!() };
    let provider = export_traces(endpoint);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let site = Site::named(name.into()).await;
        let thread = asking_twice().thread(&site.threads, "t");
        match part {
            "submit" => {
                let submit = Queue::<Doc>::new(&site.threads, "g").submit("t", ()).into_future();
                submit.instrument(tracing::info_span!(target: "app", "handler")).await.unwrap();
            }
            "worker" => {
                let run = thread.run_handle(thread.runs(None, 1).await.unwrap()[0].id);
                let worker = state_core::Worker::new(&site.threads).graph("g", asking_twice());
                worker.run(async { drop(paused(run.outcome::<Doc>().await)) }).await.unwrap();
            }
            _ => {
                reply(&thread, Answer::value("ana", ())).await;
                let handle = site.temporal.start("g", 1, thread.resume()).await.unwrap();
                let finish = async {
                    until_paused(&handle).await;
                    reply(&thread, Answer::value("ana", ())).await;
                    handle.result().await.unwrap();
                };
                site.temporal
                    .worker(&site.threads)
                    .graph("g", 1, asking_twice())
                    .run(finish)
                    .await
                    .unwrap();
            }
        }
    });
    provider.shutdown().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Temporal; run scripts/test-services temporal"]
async fn one_trace_goes_through_a_queue_a_pause_temporal_and_an_envelope() {
    let (site, spans) = (Site::new().await, Arc::new(Mutex::new(Vec::<Value>::new())));
    let collected = spans.clone();
    let collect = async move |axum::Json(batch): axum::Json<Value>| {
        let all = batch["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap();
        collected.lock().unwrap().extend(all.iter().cloned());
        "{}"
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}/v1/traces", listener.local_addr().unwrap());
    let collector = axum::Router::new().route("/v1/traces", axum::routing::post(collect));
    tokio::spawn(axum::serve(listener, collector).into_future());
    for part in ["submit", "worker", "temporal"] {
        let mut process =
            child("observed::child_goes_on", &format!("{part} {} {endpoint}", site.name));
        assert!(process.env("NO_PROXY", "127.0.0.1").status().unwrap().success());
    }
    let spans = spans.lock().unwrap();
    let parent = |span: &&Value| spans.iter().find(|other| other["spanId"] == span["parentSpanId"]);
    let mut tasks = Vec::new();
    for span in spans.iter().filter(|span| span["name"] == "task") {
        let root = std::iter::successors(Some(span), parent).last().unwrap();
        assert_eq!(
            (&root["name"], &root["traceId"]),
            (&json!("handler"), &span["traceId"]),
            "{span}"
        );
        let task = span["attributes"].as_array().unwrap().iter().find(|pair| pair["key"] == "task");
        tasks.push(task.unwrap()["value"]["stringValue"].as_str().unwrap());
    }
    tasks.sort_unstable();
    assert_eq!(tasks, ["first", "first", "last", "second", "second", "service"]);
}

#[tokio::test]
#[ignore = "a child process of another test"]
async fn child_measures() {
    let recorder = DebuggingRecorder::new();
    let snapshots = recorder.snapshotter();
    recorder.install().unwrap();
    let flaky =
        single::<Doc, _, _>(async |_, cx| if cx.attempt() < 3 { Err("no".into()) } else { Ok(()) });
    flaky.retry("n", at_once(3)).build().unwrap().invoke(()).await.unwrap();
    let clash =
        Graph::<Doc>::builder().nodes("a b", async |_, _| Ok(Update::new().with(doc::Count(1))));
    refused!(on_thread(clash.paths("START a END, START b END")).0.run(()).await, Conflict; "`count`");

    let threads = Threads::in_memory();
    paused(asking_twice().thread(&threads, "t").run(()).await);
    for thread in ["u", "u", "v"] {
        Queue::<Doc>::new(&threads, "g").submit(thread, ()).await.unwrap();
    }
    let later = std::time::SystemTime::now() + std::time::Duration::from_secs(600);
    threads.clock(move || later).record_gauges(&["g"]).await.unwrap();

    let mut seen =
        Vec::from_iter(snapshots.snapshot().into_vec().into_iter().map(|(key, _, _, value)| {
            let value = match value {
                DebugValue::Counter(count) => count,
                DebugValue::Gauge(level) if level.0 >= 600.0 => level.0 as u64 / 100 * 100,
                DebugValue::Gauge(level) => level.0 as u64,
                DebugValue::Histogram(times) => times.len() as u64,
            };
            let labels =
                String::from_iter(key.key().labels().map(|label| format!(" {}", label.value())));
            format!("{}{labels} {value}", key.key().name())
        }));
    seen.sort();
    let expected = [
        "state_conflicts_total Doc count 1",
        "state_open_questions 1",
        "state_queue_age_seconds g 600",
        "state_queue_depth g 3",
        "state_retries_total Doc n 2",
        "state_runs_total conflict 1",
        "state_runs_total done 1",
        "state_runs_total paused 1",
        "state_step_seconds Doc 2",
    ];
    assert_eq!(seen, expected);
}

#[test]
fn runs_steps_queues_questions_retries_and_conflicts_are_measured() {
    assert!(child("observed::child_measures", "").status().unwrap().success());
}
