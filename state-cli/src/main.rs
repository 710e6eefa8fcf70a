//! Reads and operates stored threads, whatever graph wrote them.

mod args;
mod blame;
mod files;
mod graphs;
mod inspect;
mod output;
mod pages;
mod progress;
mod review;
mod runs;
mod store;
mod upkeep;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use state_core::{Answer, Error};
use state_server::Identity;
use state_store::{Access, OpenError};

use args::{Args, Command};
use output::{Output, text};
use store::Store;

/// What `audit`, `diff` and `check` end with if they find something.
#[derive(Debug)]
struct Findings;

impl std::fmt::Display for Findings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("there are findings")
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = run(Args::parse()).await else { return ExitCode::SUCCESS };
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(std::io::stderr(), "state-cli: {}", text(format_args!("{error:#}")));
    ExitCode::from(match error.downcast_ref() {
        Some(Error::AnswerRefused { .. } | Error::Busy { .. }) => 1,
        Some(Error::NotFound { .. }) => 3,
        Some(Error::Store(_) | Error::Damaged { .. } | Error::NewerFormat { .. }) => 4,
        _ if error.is::<OpenError>() => 4,
        _ if error.is::<Findings>() => 1,
        _ => 2,
    })
}

async fn run(args: Args) -> Result<()> {
    let (store, out) =
        (Store { location: args.store, key_file: args.key_file }, Output { json: args.json });
    match args.command {
        Command::Threads { status, prefix, after, limit } => {
            inspect::threads(out, &store.open(Access::Read).await?, status, &prefix, after, limit)
                .await
        }
        Command::Show { thread, step, call } => {
            inspect::show(out, &store.read(&thread).await?, call.as_deref(), step).await
        }
        Command::History { thread, from, limit, call } => {
            inspect::history(out, &store.read(&thread).await?, call.as_deref(), from, limit).await
        }
        Command::Blame { thread, field, call } => {
            blame::blame(out, &store.read(&thread).await?, call.as_deref(), &field).await
        }
        Command::Pending => review::pending(out, &store.open(Access::Read).await?).await,
        Command::Approve { to, edit } => {
            review::answer(out, &store, edit.approval(&to.by)?, to).await
        }
        Command::Reject { to, reason } => {
            review::answer(out, &store, Answer::reject(&to.by, reason), to).await
        }
        Command::Answer { to, value } => {
            review::answer(out, &store, Answer::json(&to.by, value.read()?), to).await
        }
        Command::Runs { thread, status, limit } => {
            runs::runs(out, &store.open(Access::Read).await?, thread, status, limit).await
        }
        Command::Timers { limit } => {
            runs::timers(out, &store.open(Access::Read).await?, limit).await
        }
        Command::Signal { thread, name, id, value } => {
            let journal = store.open(Access::Write).await?.journal(thread);
            runs::signal(out, &journal, &name, &id, value.read()?).await
        }
        Command::Cancel(which) => runs::cancel(out, &which.find(&store).await?).await,
        Command::Retry(which) => runs::retry(out, &which.find(&store).await?).await,
        Command::Audit(graph) => graphs::audit(out, &graph.load(&store).await?),
        Command::Diagram { graph, format } => {
            graphs::diagram(out, &graph.load(&store).await?, format)
        }
        Command::Check { description } => {
            graphs::check(out, &files::read_json(&description)?, &store).await
        }
        Command::Diff { old, new } => {
            graphs::diff(out, &files::read_json(&old)?, &files::read_json(&new)?)
        }
        Command::Export { thread, out, call } => {
            let journal = store.read(&thread).await?;
            let export = match call {
                Some(path) => output::json(&journal.call(&path).await?),
                None => output::json(&journal.export().await?),
            };
            files::write(out.as_deref(), &store, &(export + "\n"))
        }
        Command::Import { file } => upkeep::import(out, files::read_json(&file)?, &store).await,
        Command::Prune { which, keep } => upkeep::prune(out, &store, &which, keep).await,
        Command::Erase(which) => upkeep::erase(out, &store, &which).await,
        Command::Scrub => Ok(store.open(Access::Write).await?.scrub().await?),
        Command::Encrypt { from_plain } => upkeep::encrypt(out, &store, from_plain).await,
        Command::Verify => upkeep::verify(out, &store).await,
        Command::Delete { which, force } => upkeep::delete(out, &store, &which, force).await,
        Command::Report { thread, out } => pages::write_report(&store, &thread, &out).await,
        Command::Serve { port, by, roles } => {
            pages::serve(&store, port, Identity::new(by).with_roles(roles)).await
        }
    }
}
