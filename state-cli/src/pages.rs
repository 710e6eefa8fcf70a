//! `report` and `serve`.

use std::io::Write;
use std::net::Ipv4Addr;
use std::path::{Path, absolute};

use anyhow::{Context, Result};
use state_server::__private::{CommandLine, report, serve_console};
use state_server::Identity;
use state_store::Access;
use tokio::net::TcpListener;

use crate::{Store, files};

/// A URL is left out, since it may hold a password. The command then takes it from `STATE_STORE`.
fn command_line(store: &Store) -> Result<CommandLine> {
    let file = store.location.as_deref().map(Path::new).filter(|path| path.is_file());
    let mut words = Vec::new();
    for (option, path) in [("--store", file), ("--key-file", store.key_file.as_deref())] {
        if let Some(path) = path {
            words.extend([option.into(), absolute(path)?.display().to_string()]);
        }
    }
    Ok(CommandLine(words))
}

pub async fn write_report(store: &Store, thread: &str, out: &Path) -> Result<()> {
    let page = report(&store.read(thread).await?, &command_line(store)?).await?;
    files::write(Some(out), store, &page)
}

pub async fn serve(store: &Store, port: u16, who: Identity) -> Result<()> {
    let threads = store.open(Access::Write).await?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener
        .with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    writeln!(std::io::stdout(), "http://{}/console", listener.local_addr()?)?;
    Ok(serve_console(&threads, listener, who, command_line(store)?).await?)
}
