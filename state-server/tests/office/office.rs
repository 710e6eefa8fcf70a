//! The server that the console's browser tests drive: `office STORE PREFIX --port PORT`.

#[path = "../../examples/demo/graphs.rs"]
mod demo;
mod graphs;

use axum::Router;
use state_server::Server;
use state_store::Access;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, store, prefix, _, port] = &Vec::from_iter(std::env::args())[..] else {
        anyhow::bail!("usage: office STORE PREFIX --port PORT");
    };
    let threads = state_store::open(store, Access::Create).await?;
    let server = graphs::host(demo::host(Server::new(&threads))?)?;
    let (routes, background) = server.allow(async |attempt| attempt.identity.name == "ops").mount();
    let routes = if prefix.is_empty() { routes } else { Router::new().nest(prefix, routes) };
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port.parse()?)).await?;
    tokio::spawn(background.run(std::future::pending()));
    Ok(axum::serve(listener, routes).await?)
}
