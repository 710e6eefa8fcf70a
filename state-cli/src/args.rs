//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};
use state_core::{RunStatus, Status};

const EXIT_CODES: &str = "Exit codes: 0 done; 1 refused, or there are findings; 2 bad usage or input; \
    3 no such thread or step; 4 the store failed, or data is damaged or too new.";

/// Reads and operates stored threads, whatever graph wrote them.
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES)]
pub struct Args {
    /// A SQLite file, or a postgres:// URL
    #[arg(
        long,
        global = true,
        env = "STATE_STORE",
        hide_env_values = true,
        value_name = "PATH_OR_URL"
    )]
    pub store: Option<String>,
    /// A file with the keys of an encrypted store, the newest first; or put them in STATE_KEY
    #[arg(long, global = true, env = "STATE_KEY_FILE", value_name = "FILE")]
    pub key_file: Option<PathBuf>,
    /// Prints JSON instead of tables
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Lists threads with their status
    Threads {
        /// running, paused, stopped or done
        #[arg(long)]
        status: Option<Status>,
        /// Only ids that begin with this
        #[arg(long, default_value = "")]
        prefix: String,
        /// Starts after this id
        #[arg(long)]
        after: Option<String>,
        /// At most this many
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Shows a thread's state
    Show {
        thread: String,
        /// After this step, instead of now
        #[arg(long)]
        step: Option<u64>,
        /// Of the subgraph call with this path, as `history` and `show` list it
        #[arg(long, value_name = "PATH")]
        call: Option<String>,
    },
    /// Shows a thread's steps, with their tasks, subgraph calls, writes, routes and spending
    History {
        thread: String,
        /// Starts at this step
        #[arg(long, default_value_t = 0)]
        from: u64,
        /// At most this many steps
        #[arg(long)]
        limit: Option<usize>,
        /// Of the subgraph call with this path, as `history` and `show` list it
        #[arg(long, value_name = "PATH")]
        call: Option<String>,
    },
    /// Shows every write to a field, with its step, its author and what that read
    Blame {
        thread: String,
        field: String,
        /// Of the subgraph call with this path, as `history` and `show` list it
        #[arg(long, value_name = "PATH")]
        call: Option<String>,
    },
    /// Lists the open questions of all threads, each with the exact call and its digest
    Pending,
    /// Approves a call. A worker then acts on it, or the application when it resumes the thread
    Approve {
        #[command(flatten)]
        to: Addressed,
        #[command(flatten)]
        edit: EditedCall,
    },
    /// Rejects a call
    Reject {
        #[command(flatten)]
        to: Addressed,
        /// Why; the node is told
        #[arg(long)]
        reason: String,
    },
    /// Answers a question with JSON. One that the program cannot decode reopens the question
    Answer {
        #[command(flatten)]
        to: Addressed,
        #[command(flatten)]
        value: AnswerValue,
    },
    /// Lists submitted runs: all of one thread's, or else those of all threads that are unfinished
    Runs {
        thread: Option<String>,
        /// queued, running, paused, done, failed, cancelled or set_aside
        #[arg(long)]
        status: Option<RunStatus>,
        /// At most this many
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Lists the next sleeps, timeouts, delayed runs and schedules to come due
    Timers {
        /// At most this many
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Sends a signal to a thread that exists or has a run waiting
    Signal {
        thread: String,
        name: String,
        /// Tells it from other signals of its name; one id is delivered once
        #[arg(long)]
        id: String,
        #[command(flatten)]
        value: AnswerValue,
    },
    /// Cancels a run, so that its thread takes the next input
    Cancel(WhichRun),
    /// Has a worker go on with a run that failed, was set aside or waits at a breakpoint
    Retry(WhichRun),
    /// Audits a graph, and fails if there are findings
    Audit(GraphSource),
    /// Draws a graph, with who writes which field
    Diagram {
        #[command(flatten)]
        graph: GraphSource,
        #[arg(long, value_enum, default_value_t = Format::Mermaid)]
        format: Format,
    },
    /// Lists the threads that a new version of a graph would strand, and fails if there are any
    Check {
        /// The JSON of the new `graph.description()`
        description: PathBuf,
    },
    /// Says who has gained or lost the right to write or read what, and fails if a right has widened
    Diff {
        /// The JSON of the old `graph.description()`
        old: PathBuf,
        /// The JSON of the new one
        new: PathBuf,
    },
    /// Writes a whole thread as JSON, for `import`
    Export {
        thread: String,
        /// A file, instead of standard output
        #[arg(long)]
        out: Option<PathBuf>,
        /// Only the steps of the subgraph call with this path, to read and not to import
        #[arg(long, value_name = "PATH")]
        call: Option<String>,
    },
    /// Adds an exported thread to the store, which is made if need be
    Import {
        /// The export, or - for standard input
        file: PathBuf,
    },
    /// Forgets old steps. The state, pauses and approvals stay
    Prune {
        #[command(flatten)]
        which: Selection,
        /// How many of the latest steps to keep
        #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
        keep: u64,
    },
    /// Destroys the past of threads, and scrubs the store. The state and the open step stay
    Erase(Selection),
    /// Destroys what the database still has of deleted and pruned data, and empties the cache
    Scrub,
    /// Writes the whole store again under the first key, to convert it or to retire a key
    Encrypt {
        /// Takes what is not encrypted too, whoever wrote it
        #[arg(long)]
        from_plain: bool,
    },
    /// Checks the whole store, and names each damaged thread
    Verify,
    /// Deletes threads that are done
    Delete {
        #[command(flatten)]
        which: Selection,
        /// Also those that are running, paused or stopped, or have requests or schedules waiting
        #[arg(long)]
        force: bool,
    },
    /// Writes one HTML page that shows who wrote what, step by step
    Report {
        thread: String,
        /// The file to write
        #[arg(long)]
        out: PathBuf,
    },
    /// Serves the inbox and the pages of all threads, on 127.0.0.1
    Serve {
        /// With 0, any that is free
        #[arg(long, default_value_t = 8123)]
        port: u16,
        /// Who answers there
        #[arg(long, env = "STATE_USER", default_value = "local")]
        by: String,
        /// A role that they have, for a gate that requires one; it can be repeated
        #[arg(long = "role", value_name = "ROLE")]
        roles: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct Addressed {
    pub thread: String,
    /// The question's id, from `pending`
    pub question: String,
    /// The digest that `pending` showed beside the call that you read
    #[arg(long)]
    pub digest: String,
    /// Who answers
    #[arg(long, env = "STATE_USER")]
    pub by: String,
    /// A role that they have, for a gate that requires one; it can be repeated
    #[arg(long = "role", value_name = "ROLE")]
    pub roles: Vec<String>,
}

#[derive(clap::Args)]
pub struct WhichRun {
    pub thread: String,
    /// The run's id, from `runs`
    pub run: u64,
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct EditedCall {
    /// The whole call to run instead. One that the program refuses reopens the question
    #[arg(long, allow_hyphen_values = true, value_name = "JSON")]
    pub edit: Option<String>,
    /// A file with that call's JSON, or - for standard input
    #[arg(long, value_name = "FILE")]
    pub edit_file: Option<PathBuf>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct AnswerValue {
    /// The value, such as 3, true or '"text"'
    #[arg(long, allow_hyphen_values = true, value_name = "JSON")]
    pub value: Option<String>,
    /// A file with the value's JSON, or - for standard input
    #[arg(long)]
    pub file: Option<PathBuf>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct GraphSource {
    /// The thread whose graph is meant
    pub thread: Option<String>,
    /// A file with the JSON of `graph.description()`, instead
    #[arg(long)]
    pub file: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Mermaid,
    Dot,
}

#[derive(clap::Args)]
pub struct Selection {
    /// The threads; or choose them with --status and --older-than
    #[arg(required_unless_present_any = ["status", "older_than"], conflicts_with_all = ["status", "older_than"])]
    pub threads: Vec<String>,
    /// Every thread with this status
    #[arg(long)]
    pub status: Option<Status>,
    /// Every thread whose status was last set this long ago, such as 30d
    #[arg(long, value_parser = humantime::parse_duration)]
    pub older_than: Option<Duration>,
    /// Says what would be done, and changes nothing
    #[arg(long)]
    pub dry_run: bool,
}
