//! Accepts connections, and closes those that are not used.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::sleep;

/// How long a connection has for the head of its next request.
const HEAD_WITHIN: Duration = Duration::from_secs(10);

/// How long a new connection is left alone, even if the process has no descriptor for another.
const GRACE: Duration = Duration::from_millis(500);

/// How soon to try again to accept one then.
const RETRY: Duration = Duration::from_millis(50);

/// It never ends by itself.
pub async fn listen(listener: TcpListener, routes: Router) {
    let shortage = Arc::new(Notify::new());
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                _ = tokio::spawn(serve(stream, peer, routes.clone(), shortage.clone()))
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(%error, "a connection was not accepted, so idle ones are closed");
                shortage.notify_waiters();
                sleep(RETRY).await;
            }
        }
    }
}

async fn serve(stream: TcpStream, peer: SocketAddr, routes: Router, shortage: Arc<Notify>) {
    // Events are small, and must not wait for one another.
    let _ = stream.set_nodelay(true);
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request| {
        request.extensions_mut().insert(ConnectInfo(peer));
        routes.call(request)
    });
    let mut settings = http1::Builder::new();
    settings.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN);
    let mut connection = pin!(settings.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        () = async { sleep(GRACE).await; shortage.notified().await } => {}
    }
    // A response that is under way is finished first.
    connection.as_mut().graceful_shutdown();
    let _ = connection.await;
}
