//! The command line, as a program on a real file.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use state_core::Threads;
use state_store::Sqlite;

use crate::{PROGRAM, sample};

struct Shell(tempfile::TempDir);

impl Shell {
    async fn new() -> Self {
        let shell = Self(tempfile::tempdir().unwrap());
        sample::fill(&shell.threads(), false).await;
        shell
    }

    fn threads(&self) -> Threads {
        Threads::new(Sqlite::open(self.0.path().join("db")).unwrap())
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command
            .current_dir(&self.0)
            .env("STATE_STORE", "db")
            .env("STATE_USER", "ana")
            .args(line.split(' '));
        command
    }

    /// Asserts the exit code, and that the output has these parts and nothing unprintable.
    #[track_caller]
    fn run(&self, line: &str, code: i32, parts: &[&str]) -> String {
        let output = self.command(line).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(code), "{line}: {text}");
        let squeezed = Vec::from_iter(text.split(' ').filter(|word| !word.is_empty())).join(" ");
        assert!(parts.iter().all(|part| squeezed.contains(part)), "{line}: {text}");
        assert!(
            !text.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'),
            "{text:?}"
        );
        text
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"), 0, &[])).unwrap()
    }

    /// `THREAD QUESTION --digest DIGEST`, as `pending` shows them.
    fn address(&self, thread: &str) -> String {
        let pending = self.json("pending");
        let question = pending
            .as_array()
            .unwrap()
            .iter()
            .find(|question| question["thread"] == thread)
            .unwrap();
        format!(
            "{thread} {} --digest {}",
            question["id"].as_str().unwrap(),
            question["digest"].as_str().unwrap()
        )
    }

    fn files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        self.0
            .path()
            .read_dir()
            .unwrap()
            .map(|file| file.unwrap().path())
            .map(|path| (path.clone(), std::fs::read(path).unwrap()))
            .collect()
    }
}

#[tokio::test]
async fn reading_shows_who_wrote_what_and_changes_nothing() {
    let shell = Shell::new().await;
    let before = shell.files();
    shell.run("threads", 0, &["ask paused 0", "clash stopped 0", "release done 2"]);
    shell.run("threads --status paused --limit 1", 0, &["ask", "there are more"]);
    assert_eq!(shell.json("threads --status paused --after ask")[0]["id"], "pay");
    assert_eq!(shell.json("threads --prefix drop").as_array().unwrap().len(), 1);
    shell.run("show release", 0, &["decision \"roll_back\""]);
    shell.run("show release --step 1", 0, &["next writer", "decision null"]);
    shell.run("show pay", 0, &["spent 7 tokens by pay"]);
    assert_eq!(shell.json("show pay")["state"]["log"][1], sample::HOSTILE);
    shell.run(
        "history clash",
        0,
        &["START -> a, b", "conflict: step 1: `a` and `b` both wrote `laps`"],
    );
    assert_eq!(
        shell.json("history release --from 1 --limit 1")[0]["tasks"],
        json!(["changelog", "metrics", "tests"])
    );
    shell.run("blame release decision", 0, &["2 writer set \"roll_back\""]);
    shell.run("blame drop status", 0, &["1 a set \"a\" (dropped)", "1 b set \"b\"\n"]);
    shell.run(
        "pending",
        0,
        &["\"cents\":18446744073709551615", "\\u001b[2J\\u009b\\u202e\\r", "wants a u8"],
    );
    shell.run("audit release", 0, &["decision owned writer writer"]);
    shell.run("audit drop", 1, &["lossy_reducer", "untyped_node"]);
    shell.run("diagram release --format dot", 0, &["digraph", "owner: writer"]);
    shell.run("prune release --keep 1 --dry-run", 0, &["would prune 2 steps"]);
    shell.run("delete --status done --dry-run", 0, &["release would delete"]);
    shell.run("blame release decison", 2, &["no field `decison`", "decision"]);
    shell.run("show ghost", 3, &["\"ghost\" is not in the store"]);
    shell.run("show release --step 9", 3, &["has steps 0 to 2"]);
    shell.run("threads --store missing", 4, &["no such file"]);
    shell.run("report release --out db", 2, &["is the store itself"]);
    assert!(shell.files() == before);
}

#[tokio::test]
async fn an_answer_is_bound_to_its_digest_and_acted_on_by_the_application() {
    let shell = Shell::new().await;
    let resume = async |id| sample::desk().thread(&shell.threads(), id).resume().await.unwrap();
    let to = shell.address("pay");
    shell.run(&format!("approve {to}0"), 1, &["digest"]);
    shell.run(&format!("answer {to} --value true"), 1, &["approve or reject"]);
    shell.run(&format!("approve {to}"), 0, &["stored"]);
    shell.run(&format!("reject {to} --reason late"), 1, &["\"ana\" has answered it already"]);
    assert_eq!(resume("pay").await.done().unwrap().paid.unwrap()["cents"], u64::MAX);

    let to = shell.address("ask");
    shell.run(&format!("answer {to} --value three"), 2, &["needs its quotes"]);
    shell.run(&format!("answer {to} --value -3"), 0, &[]);
    assert!(resume("ask").await.paused().is_some());
    shell.run("pending", 0, &["reopened the answer by \"ana\" did not fit"]);
    std::fs::write(shell.0.path().join("utf16.json"), b"\xff\xfe3\x00\r\x00\n\x00").unwrap();
    shell.run(&format!("answer {to} --file utf16.json"), 0, &[]);
    assert_eq!(resume("ask").await.done().unwrap().log[2], "3");
    shell.run("pending", 0, &["nothing is pending"]);
}

#[tokio::test]
async fn a_thread_moves_and_a_new_graph_is_checked() {
    let shell = Shell::new().await;
    shell.run("export pay --out pay.json", 0, &[]);
    shell.run("import pay.json --store other", 0, &["imported pay paused"]);
    shell.run("import pay.json --store other", 2, &["in the store already"]);
    assert_eq!(shell.json("export pay --store other"), shell.json("export pay"));
    shell.run(&format!("reject {} --reason no --store other", shell.address("pay")), 0, &[]);

    let description = json!(sample::desk().description()).to_string();
    std::fs::write(shell.0.path().join("same.json"), format!("\u{feff}{description}\r\n")).unwrap();
    std::fs::write(shell.0.path().join("new.json"), description.replace("\"ask\"", "\"inquire\""))
        .unwrap();
    shell.run("check same.json", 0, &["every thread fits"]);
    shell.run("check new.json", 1, &["ask it waits to run the node `ask`"]);
    shell.run("diff same.json same.json", 0, &["no right has changed"]);
    shell.run(
        "diff same.json new.json",
        1,
        &["wider `inquire` now reads", "narrower `ask` no longer reads"],
    );
    shell.run("diff same.json pay.json", 2, &["not the JSON that this command takes"]);
    shell.run("diagram --file new.json", 0, &["flowchart", "inquire"]);
    shell.run("audit --file pay.json", 2, &["not the JSON that this command takes"]);
}

#[tokio::test]
async fn upkeep_spares_unfinished_threads_unless_forced() {
    let shell = Shell::new().await;
    shell.run("prune release pay --keep 1", 0, &["release pruned 2 steps", "pay pruned 0 steps"]);
    shell.run("blame release decision", 0, &["writer", "before 2 were pruned"]);
    shell.threads().journal("unborn").attach("text/plain", b"scan").await.unwrap();
    shell.run("delete unborn", 1, &["it has not run"]);
    shell.run("delete unborn --force", 0, &["unborn deleted"]);
    shell.run("delete unborn --force", 3, &["\"unborn\" is not in the store"]);
    shell.run("delete --older-than 30d", 0, &["no thread matches"]);
    shell.run("delete pay release", 1, &["pay kept: it is paused", "release deleted"]);
    shell.run("delete --older-than 0s --force", 0, &["pay deleted"]);
    assert_eq!(shell.json("threads"), json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn reading_works_beside_a_live_run_and_a_closed_pipe_is_quiet() {
    let shell = Shell::new().await;
    let thread = sample::desk().thread(&shell.threads(), "lap");
    let mut events = thread.run(sample::desk::Log("lap".into())).step_limit(2_000).stream();
    while events.next().await.unwrap().step < 5 {}
    shell.run("threads --prefix lap", 0, &["lap running "]);
    shell.run("prune lap --keep 1", 1, &["held by another run"]);
    let run = tokio::spawn(events.finish());
    shell.run("show lap", 0, &["\"lap 4\""]);
    assert!(run.await.unwrap().unwrap().done().is_some());

    let mut child =
        shell.command("history lap").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[tokio::test]
async fn reads_and_the_steps_of_subgraphs_are_reached_by_path() {
    let shell = Shell::new().await;
    sample::fill_nested(&shell.threads()).await;
    shell.run("blame release decision", 0, &["having read findings: [{"]);
    assert_eq!(shell.json("blame nested laps")[0]["evidence"], json!({ "status": "new" }));
    let calls = [
        "pay read status",
        "called 1/pay/diary (3 steps, committed",
        "called 3/pay/diary (2 steps, open",
    ];
    shell.run("history nested", 0, &calls);
    shell.run("show nested", 0, &["calls 3/pay/diary"]);
    shell.run("show nested --call 3/pay/diary", 0, &["next pay", "laps 2"]);
    shell.run("show nested --call 3/pay/diary --step 0", 0, &["next count", "laps 1"]);
    shell.run(
        "history nested --call 1/pay/diary --from 1",
        0,
        &["step 1: count", "count laps set 1"],
    );
    let blamed = shell.json("blame nested laps --call 3/pay/diary");
    assert_eq!(blamed[0]["evidence"], json!({ "log": [sample::HOSTILE, sample::HOSTILE] }));
    assert_eq!(
        shell.json("export nested --call 1/pay/diary")["steps"][1]["tasks"],
        json!(["count"])
    );
    shell.run("show nested --call 1/pay/dairy", 3, &["did you mean `1/pay/diary`"]);
    shell.run("diagram nested", 0, &["subgraph g0", "|calls|"]);
}

#[tokio::test]
async fn it_lists_and_operates_submitted_runs() {
    use state_core::prelude::*;

    #[derive(State, Clone, Default)]
    struct Parcel {
        what: String,
        got: u8,
    }
    let wait = async |state: Snapshot<Parcel>, cx: NodeContext| {
        Ok(parcel::Got(match &*state.what {
            "hook" => cx.signal("k", "hook").await?,
            "nap" => cx.sleep("k", std::time::Duration::from_secs(3_600)).await.map(|()| 0)?,
            "pay" => cx.approve("k", 1).await?.map_or(0, |_| 1),
            _ => *cx.dependency()?,
        }))
    };
    let graph = Graph::builder().node("n", wait).edge(START, "n").edge("n", END).build().unwrap();
    let shell = Shell(tempfile::tempdir().unwrap());
    let (threads, mut runs) = (shell.threads(), Vec::new());
    let serve = |graph| {
        let worker = state_core::Worker::new(&threads).graph("g", graph);
        tokio::spawn(worker.run(std::future::pending()))
    };
    let (queue, worker) = (state_core::Queue::<Parcel>::new(&threads, "g"), serve(graph.clone()));
    for what in ["hook", "nap", "pay", "lost\u{1b}"] {
        runs.push(queue.submit(what, parcel::What(what.into())).await.unwrap());
        let _ = runs.last().unwrap().outcome::<Parcel>().await;
    }
    worker.abort();
    queue.submit("nap", ()).every("nightly", "0 3 1 1 *", "Asia/Tokyo").await.unwrap();
    shell.run(
        "runs",
        0,
        &["failed", "needs a `u8`", "the signal \"hook\"", "the answer to \"k\"", "until"],
    );
    assert_eq!(shell.json("runs --status set_aside"), json!([]));
    shell.run(
        "timers",
        0,
        &[&format!("nap run {} wakes", runs[1].id()), "0 3 1 1 * in Asia/Tokyo"],
    );
    shell.run("signal hok hook --id 1 --value 7", 3, &["\"hok\""]);
    shell.run("signal hook hook --id 1 --value 7", 0, &["sent"]);
    shell.run("signal hook hook --id 1 --value 7", 0, &["not delivered again"]);
    shell.run(&format!("approve {}", shell.address("pay")), 0, &[]);
    shell.run(&format!("cancel nap {}", runs[1].id()), 0, &["cancelled"]);
    shell.run(&format!("retry nap {}", runs[1].id()), 2, &["it is over"]);
    shell.run("cancel nap 1", 3, &["run 1"]);
    shell.run("history nap", 0, &["abandon"]);
    shell.run("delete nap", 1, &["a schedule waiting"]);
    shell.run(&format!("retry lost\u{1b} {}", runs[3].id()), 0, &["will go on"]);
    serve(graph.provide(9_u8));
    for (run, got) in [(0, 7), (2, 1), (3, 9)] {
        assert_eq!(runs[run].result::<Parcel>().await.unwrap().got, got);
    }
    assert_eq!(shell.json("runs hook")[0]["status"], "done");
}

#[tokio::test]
async fn it_verifies_encrypts_and_erases() {
    let shell = Shell::new().await;
    let is_in_a_file = |text: &str| {
        shell.files().iter().any(|(_, bytes)| String::from_utf8_lossy(bytes).contains(text))
    };
    shell.run("verify", 0, &["every thread is sound"]);
    shell.run("erase release --dry-run", 0, &["release would erase"]);
    shell.run("erase release", 0, &["release erased"]);
    assert_eq!(shell.json("history release").as_array().unwrap().len(), 1);
    shell.run("show release", 0, &["roll_back"]);

    let (old, new) = ("01".repeat(32), "02".repeat(32));
    for (file, keys) in [("old", &old), ("new", &new), ("both", &format!("{new}\r\n{old}"))] {
        std::fs::write(shell.0.path().join(file), format!("{keys}\r\n")).unwrap();
    }
    let to = shell.address("pay");
    assert!(is_in_a_file("roll_back"));
    shell.run("encrypt", 2, &["--key-file", "STATE_KEY"]);
    shell.run("encrypt --key-file old", 1, &["release", "--from-plain"]);
    shell.run("signal pay hook --id 1 --value 7 --key-file old", 4, &["not encrypted"]);
    shell.run("encrypt --from-plain --key-file old", 0, &["every thread is under the first key"]);
    assert!(!is_in_a_file("roll_back"));
    shell.run("show release", 4, &["is encrypted", "STATE_KEY"]);
    shell.run("signal pay hook --id 1 --value 7", 4, &["is encrypted"]);
    shell.run("encrypt --key-file new", 1, &["release", "is encrypted"]);
    shell.run("encrypt --key-file both", 0, &[]);
    shell.run(&format!("approve {to} --key-file new"), 0, &["stored"]);
    assert!(shell.command("verify").env("STATE_KEY", &new).output().unwrap().status.success());

    let file = rusqlite::Connection::open(shell.0.path().join("db")).unwrap();
    file.execute("UPDATE state_notes SET body = x'00' WHERE thread = 'clash'", []).unwrap();
    let report = shell.run("verify --key-file new", 1, &["clash", "is damaged"]);
    assert!(!report.contains("release"), "{report}");
    shell.run("scrub --key-file new", 0, &[]);
}

#[tokio::test]
async fn an_approval_can_edit_its_call() {
    let shell = Shell::new().await;
    let to = shell.address("pay");
    shell.run(&format!("approve {to} --edit {{cents}}"), 2, &["--edit is not JSON"]);
    std::fs::write(shell.0.path().join("edit.json"), "\u{feff}{\"cents\": 120}\r\n").unwrap();
    shell.run(&format!("approve {to} --edit-file edit.json"), 0, &["stored"]);
    let desk = sample::desk().thread(&shell.threads(), "pay").resume().await.unwrap();
    assert_eq!(desk.done().unwrap().paid, Some(json!({ "cents": 120 })));
    shell.run("report pay --out page.html", 0, &[]);
    assert!(
        std::fs::read_to_string(shell.0.path().join("page.html"))
            .unwrap()
            .contains("edited and approved by")
    );
}
