//! Connections that are not used, and the end of a server.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tower::ServiceExt;

use crate::kit::*;

#[tokio::test]
async fn a_connection_that_leaves_its_request_unfinished_is_closed() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, server) = (listener.local_addr().unwrap(), Server::new(&Threads::in_memory()));
    let server = server.graph("g", parallel(&["n"], async |_| Ok(String::new())));
    tokio::spawn(server.serve_on(listener, std::future::pending()));
    let cases = [
        ("", ""),
        ("GET /ok HTTP/1.1\r\nhost: loc", ""),
        ("GET /ok HTTP/1.1\r\nhost: localhost\r\n\r\n", "200 OK"),
        ("POST /threads HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\n{", "408"),
    ];
    let mut open = Vec::new();
    for (sent, _) in cases {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(sent.as_bytes()).await.unwrap();
        open.push(stream);
    }
    // The sockets need real time, and the limits are then reached without waiting for them.
    sleep(500).await;
    tokio::time::pause();
    sleep(75_000).await;
    tokio::time::resume();
    for (mut stream, (_, answer)) in open.into_iter().zip(cases) {
        let mut got = String::new();
        let closed = tokio::time::timeout(Duration::from_secs(5), stream.read_to_string(&mut got));
        closed.await.expect("it is still open").unwrap();
        assert!(got.contains(answer), "{got}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_says_so_and_has_a_deadline() {
    let (threads, stop) = (Threads::in_memory(), Arc::new(Notify::new()));
    let graph = |millis| {
        parallel(&["n"], move |_| async move {
            sleep(millis).await;
            Ok("done".into())
        })
    };
    let server = Server::new(&threads).graph("short", graph(5_000)).graph("long", graph(900_000));
    let (routes, background) = server.mount();
    let ended = tokio::spawn(background.run(stop.clone().notified_owned()));
    let submit = |name| state_core::Queue::<Desk>::new(&threads, name).submit(name, ());
    let [short, long] = [submit("short").await.unwrap(), submit("long").await.unwrap()];
    let health = async || {
        let request = Request::get("/ok").body(Body::empty()).unwrap();
        routes.clone().oneshot(request).await.unwrap().status()
    };
    sleep(1_000).await;
    assert_eq!(health().await, 200);
    stop.notify_one();
    sleep(19_000).await;
    assert_eq!((health().await.as_u16(), ended.is_finished()), (503, false));
    assert_eq!(short.thread().view(None).await.unwrap().state["log"], json!(["done"]));
    sleep(2_000).await;
    assert!(ended.is_finished());

    let _next = Client::of(threads.clone(), |server| server.graph("long", graph(0)));
    assert_eq!(long.result::<Desk>().await.unwrap().log, ["done"]);
}
