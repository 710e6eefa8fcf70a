//! A real file: its size, its faults, a stored version 1, and processes that are killed.

use std::io::Write;
use std::path::Path;

use state_store::{Access, Sqlite};

use crate::gates::{Till, till};
use crate::kit::*;
use crate::support::process::{Running, child, child_task, eventually};

fn open(path: impl AsRef<Path>) -> Threads {
    Threads::new(Sqlite::open(path).unwrap())
}

fn appending(steps: u64) -> Graph<Doc> {
    let graph = single::<Doc, _, _>(async |state, _| {
        Ok((doc::Count(state.count + 1), log("x".repeat(1_024))))
    });
    graph
        .route("n", ["n", END], move |state| if state.count < steps { "n" } else { END })
        .build()
        .unwrap()
}

#[tokio::test]
async fn storage_grows_with_what_is_written() {
    for (runs, steps, limit) in [(1, 2_000, 4_000_000), (2_000, 1, 8_000_000)] {
        let dir = tempfile::tempdir().unwrap();
        let thread = appending(steps).thread(&open(dir.path().join("db")), "t");
        for _ in 0..runs {
            done(thread.run(()).step_limit(2_000).await);
        }
        assert_eq!(
            (thread.state().await.unwrap().log.len(), thread.info().await.unwrap().base),
            (2_000, 0)
        );
        drop(thread);
        let bytes: u64 = dir
            .path()
            .read_dir()
            .unwrap()
            .map(|file| file.unwrap().metadata().unwrap().len())
            .sum();
        assert!(bytes <= limit, "{runs} runs took {bytes} bytes");
    }
}

#[tokio::test]
async fn a_damaged_record_is_named_and_loses_nothing_else() {
    let damages = [
        (
            "UPDATE state_records SET body = replace(body, 'xxx', 'xyx') WHERE slot = (1 << 32) + 2",
            "step 2 of thread \"hurt\" is damaged",
        ),
        ("DELETE FROM state_records WHERE slot = (1 << 32) + 2", "step 2 is missing"),
        ("DELETE FROM state_records WHERE slot = (1 << 32) + 3", "step 3 is missing"),
        (
            "UPDATE state_records SET body = '4' || substr(body, 2) WHERE slot = (1 << 32) + 2",
            "format 4",
        ),
    ];
    for (damage, message) in damages {
        let dir = tempfile::tempdir().unwrap();
        let [hurt, whole] =
            ["hurt", "whole"].map(|id| appending(3).thread(&open(dir.path().join("db")), id));
        done(hurt.run(()).await);
        done(whole.run(()).await);
        rusqlite::Connection::open(dir.path().join("db")).unwrap().execute(damage, []).unwrap();
        refused!(hurt.state().await; message);
        assert_eq!((hurt.state_at(1).await.unwrap().count, done(hurt.fork(1).await).count), (1, 3));
        assert_eq!(whole.state().await.unwrap().count, 3);
    }
}

#[tokio::test]
async fn a_thread_whose_newest_records_are_gone_does_not_go_back_in_time() {
    for kept in [0, 2, 3] {
        let dir = tempfile::tempdir().unwrap();
        let thread = appending(1).thread(&open(dir.path().join("db")), "t");
        done(thread.run(()).await);
        done(thread.run(()).await);
        let db = rusqlite::Connection::open(dir.path().join("db")).unwrap();
        db.execute("DELETE FROM state_records WHERE slot >= (1 << 32) + ?1", [kept]).unwrap();
        refused!(thread.state().await, Damaged; &format!("step {kept} is missing"));
        refused!(thread.export().await, Damaged;);
        refused!(thread.run(()).await, Damaged;);
    }
}

#[tokio::test]
async fn format_1_is_read_as_it_is_and_upgraded_once_by_ten_writers() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    std::fs::write(&path, include_bytes!("../stores/v1.db")).unwrap();
    let reader = Threads::new(Sqlite::open_with(&path, Access::Read).unwrap()).journal("paused");
    let before = reader.export().await.unwrap();
    assert!(std::fs::read(&path).unwrap() == include_bytes!("../stores/v1.db"));
    std::thread::scope(|writers| (0..10).for_each(|_| drop(writers.spawn(|| open(&path)))));
    assert_eq!(open(&path).journal("paused").export().await.unwrap(), before);
    let db = rusqlite::Connection::open(&path).unwrap();
    let upgraded = "SELECT version, end_step FROM state_format, state_threads";
    let upgraded = db.query_row(upgraded, [], |row| Ok((row.get(0)?, row.get(1)?))).unwrap();
    assert_eq!(upgraded, (3, reader.info().await.unwrap().steps.end as i64));
}

#[test]
fn a_file_that_is_no_store_is_refused_and_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let path = |name: &str| dir.path().join(name);
    std::fs::write(
        path("notes.txt"),
        "These are someone's notes, and long enough to be taken for a header.\n".repeat(9),
    )
    .unwrap();
    refused!(Sqlite::open(path("notes.txt")); "notes.txt", "not a database");
    assert!(std::fs::read_to_string(path("notes.txt")).unwrap().starts_with("These"));
    refused!(Sqlite::open(path("no/folder/db")); "folder exists");
    refused!(Sqlite::open_with(path("missing"), Access::Read); "no such file");
    for mistake in ["postgres://ana:secret@db/app", "host=db password=secret"] {
        let error = Sqlite::open(path(mistake)).unwrap_err().to_string();
        assert!(error.contains("connection string") && !error.contains("secret"), "{error}");
    }
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);

    drop(open(path("db")));
    rusqlite::Connection::open(path("db"))
        .unwrap()
        .execute("UPDATE state_format SET version = 4", [])
        .unwrap();
    refused!(Sqlite::open(path("db")); "format 4", "upgrade");
}

#[cfg(unix)]
#[tokio::test]
async fn a_reader_leaves_every_file_alone_and_sees_a_writer_that_comes_later() {
    let (dir, links) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let path = |name: &str| dir.path().join(name);
    let files = || {
        let all = dir.path().read_dir().unwrap().map(|file| file.unwrap().path());
        std::collections::BTreeMap::from_iter(
            all.map(|file| (file.clone(), std::fs::read(file).unwrap())),
        )
    };
    // One file was closed. The other is a copy of it and its log, from while it was open.
    let writer = open(path("closed ?#%"));
    done(appending(1).thread(&writer, "t").run(()).await);
    for suffix in ["", "-wal"] {
        std::fs::copy(path(&format!("closed ?#%{suffix}")), path(&format!("copy{suffix}")))
            .unwrap();
    }
    drop(writer);
    for name in ["closed ?#%", "copy"] {
        let (before, link) = (files(), links.path().join(name));
        std::os::unix::fs::symlink(path(name), &link).unwrap();
        let read = || {
            appending(1).thread(&Threads::new(Sqlite::open_with(&link, Access::Read).unwrap()), "t")
        };
        let reader = read();
        assert_eq!(read().state().await.unwrap().count, 1);
        assert!(files() == before, "{name}");
        done(appending(1).thread(&open(path(name)), "t").run(()).await);
        assert_eq!(reader.state().await.unwrap().count, 2);
        let writer = appending(1).thread(&open(path(name)), "t");
        done(writer.run(()).await);
        assert_eq!(reader.state().await.unwrap().count, 3);
    }
}

/// Runs a thread where it must fail, and prints why.
#[tokio::test]
#[ignore = "a child process of other tests"]
async fn child_meets_a_bad_disk() {
    let error = match Sqlite::open(child_task()) {
        Ok(store) => appending(2_000)
            .thread(&Threads::new(store), "t")
            .run(())
            .step_limit(2_000)
            .await
            .unwrap_err()
            .to_string(),
        Err(error) => error.to_string(),
    };
    eprintln!("{error}");
}

#[cfg(unix)]
#[tokio::test]
async fn a_full_disk_stops_the_run_and_loses_no_committed_step() {
    let dir = tempfile::tempdir().unwrap();
    let db = dir.path().join("db");
    let test = child("sqlite::child_meets_a_bad_disk", "");
    let mut limited = std::process::Command::new("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 600; exec \"$@\"", "sh"])
        .arg(test.get_program())
        .args(test.get_args());
    let error = String::from_utf8(limited.env("CHILD_TASK", &db).output().unwrap().stderr).unwrap();
    assert!(error.contains("the store failed") && error.contains("disk has room"), "{error}");
    let thread = appending(200).thread(&open(&db), "t");
    assert!((1..200).contains(&thread.state().await.unwrap().count));
    assert_eq!(done(thread.resume().take_over().step_limit(200).await).log.len(), 200);
}

#[cfg(unix)]
#[tokio::test]
async fn a_read_only_file_is_refused() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::os::unix::process::CommandExt;
    let dir = tempfile::tempdir().unwrap();
    let (db, program) = (dir.path().join("db"), dir.path().join("test"));
    done(appending(1).thread(&open(&db), "t").run(()).await);
    std::fs::set_permissions(&db, PermissionsExt::from_mode(0o444)).unwrap();
    std::fs::set_permissions(dir.path(), PermissionsExt::from_mode(0o777)).unwrap();
    // Permissions do not bind root, so the child runs as nobody, from where nobody can reach it.
    let test = child("sqlite::child_meets_a_bad_disk", "");
    assert!(
        std::process::Command::new("cp")
            .arg(test.get_program())
            .arg(&program)
            .status()
            .unwrap()
            .success()
    );
    let mut command = std::process::Command::new(program);
    if db.metadata().unwrap().uid() == 0 {
        command.uid(65_534);
    }
    let error = String::from_utf8(
        command.args(test.get_args()).env("CHILD_TASK", &db).output().unwrap().stderr,
    )
    .unwrap();
    assert!(error.contains("read-only"), "{error}");
    assert_eq!(dir.path().read_dir().unwrap().count(), 2);
    let reader =
        appending(1).thread(&Threads::new(Sqlite::open_with(&db, Access::Read).unwrap()), "t");
    assert_eq!(reader.state().await.unwrap().count, 1);
    refused!(reader.run(()).await, Store; "reading only");
}

/// The graph of `tests/stores/v1.db`. Changing it would test a migration instead of the format.
fn version_1_graph() -> Graph<Doc> {
    let inner = till().build().unwrap();
    let refund = move |_, cx: NodeContext| {
        let inner = inner.clone();
        async move {
            let cents = cx.once("draft", async { Ok(24_000 * note(&cx, "draft") as u64) }).await?;
            cx.charge("tokens", 5).await?;
            let till: Till = cx.call("refund", &inner, till::Cents(cents)).await?;
            Ok((doc::Count(till.paid[0]), log(cx.caller::<String>()?)))
        }
    };
    let worker = async |item: u64, cx: NodeContext| {
        Ok((doc::Total(item), doc::Notes(item.to_string(), note(&cx, "worker").to_string())))
    };
    let graph = loggers("first early last late").node("refund", refund).worker("w", worker).map(
        "first",
        |_| [1_u64, 2],
        "w",
        "last",
    );
    graph
        .paths("START first refund, START early, last END, late END")
        .join(["early", "refund"], "late")
        .build()
        .unwrap()
}

#[tokio::test]
async fn a_version_1_store_is_opened_and_finished() {
    let (dir, tally) = (tempfile::tempdir().unwrap(), Tally::default());
    std::fs::write(dir.path().join("db"), include_bytes!("../stores/v1.db")).unwrap();
    let thread =
        version_1_graph().provide(tally.clone()).thread(&open(dir.path().join("db")), "paused");
    reply(&thread, Answer::approve("ana")).await;
    let state = done(thread.resume().await);
    assert_eq!(
        (state.count, state.total, state.log.join(" ")),
        (24_000, 3, "early first ada last late".into())
    );
    assert_eq!(
        (tally.all().len(), thread.view(None).await.unwrap().spent.total("tokens")),
        (1, 10)
    );
    assert_eq!(thread.questions().await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_version_1_thread_goes_on_under_a_worker() {
    let (dir, tally) = (tempfile::tempdir().unwrap(), Tally::default());
    std::fs::write(dir.path().join("db"), include_bytes!("../stores/v1.db")).unwrap();
    let threads = open(dir.path().join("db"));
    let worker = state_core::Worker::new(&threads).graph("g", version_1_graph().provide(tally));
    tokio::spawn(worker.run(std::future::pending()));
    let run = state_core::Queue::<Doc>::new(&threads, "g").adopt("paused").await.unwrap().unwrap();
    assert_eq!(paused(run.outcome::<Doc>().await).questions.len(), 1);
    reply(run.thread(), Answer::approve("ana")).await;
    assert_eq!(run.result::<Doc>().await.unwrap().count, 24_000);
}

const LAPS: u64 = 6;

/// Each lap has two parallel effects. The file is the outside world, and is told all that happens.
fn effectful(world: &Path) -> Graph<Doc> {
    fn tell(cx: &NodeContext, line: String) -> NodeResult {
        Ok(cx.dependency::<std::fs::File>()?.write_all(format!("{line}\n").as_bytes())?)
    }
    let effect = async |state: Snapshot<Doc>, cx: NodeContext| {
        let name = format!("{}{}", cx.task(), state.count);
        tell(&cx, format!("step {}", cx.step()))?;
        cx.once("effect", async {
            tell(&cx, format!("effect {name} {}", cx.idempotency_key("effect")))
        })
        .await?;
        tell(&cx, format!("recorded {name}"))?;
        Ok(log(name))
    };
    let graph = Graph::<Doc>::builder()
        .nodes("a b", effect)
        .node("lap", async |state, _| Ok(doc::Count(state.count + 1)));
    let graph = graph.paths("START a lap, START b lap").route_many("lap", ["a", "b", END], |s| {
        if s.count < LAPS { Goto::to("a").and("b") } else { Goto::none() }
    });
    graph
        .build()
        .unwrap()
        .provide(std::fs::File::options().create(true).append(true).open(world).unwrap())
}

#[tokio::test]
#[ignore = "a child process of other tests"]
async fn child_works_until_killed() {
    let dir = std::path::PathBuf::from(child_task());
    let threads = open(dir.join("db"));
    let mut id = threads.list(None, None, usize::MAX).await.unwrap().len().saturating_sub(1);
    std::fs::write(dir.join("started"), "").unwrap();
    loop {
        finish(&dir, &threads, id).await;
        id += 1;
    }
}

async fn finish(dir: &Path, threads: &Threads, id: usize) -> Doc {
    let thread = effectful(&dir.join(format!("world{id}"))).thread(threads, id.to_string());
    done(
        if thread.info().await.is_ok() { thread.resume() } else { thread.run(()) }
            .take_over()
            .await,
    )
}

/// `KILLS=1000` makes it a soak test.
#[tokio::test]
async fn sigkill_at_random_moments_loses_no_step_and_repeats_no_recorded_effect() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(7));
    let kills = std::env::var("KILLS").map_or(12, |kills| kills.parse().unwrap());
    for _ in 0..kills {
        let mut worker = Running(
            child("sqlite::child_works_until_killed", dir.path().to_str().unwrap())
                .spawn()
                .unwrap(),
        );
        eventually(|| std::fs::remove_file(dir.path().join("started")).ok());
        std::thread::sleep(std::time::Duration::from_micros(rng.u64(..25_000)));
        assert_eq!(worker.0.try_wait().unwrap(), None, "it failed by itself");
    }
    let threads = open(dir.path().join("db"));
    let (count, mut repeats) =
        (threads.list(None, None, usize::MAX).await.unwrap().len().max(1), 0);
    for id in 0..count {
        let expected =
            Vec::from_iter((0..LAPS).flat_map(|lap| [format!("a{lap}"), format!("b{lap}")]));
        assert_eq!(finish(dir.path(), &threads, id).await.log, expected);
        let (mut step, mut recorded, mut keys) = (0, Vec::new(), std::collections::BTreeMap::new());
        for line in std::fs::read_to_string(dir.path().join(format!("world{id}"))).unwrap().lines()
        {
            match Vec::from_iter(line.split(' '))[..] {
                ["step", now] => assert!(
                    std::mem::replace(&mut step, now.parse().unwrap()) <= step,
                    "a committed step ran again"
                ),
                ["recorded", name] => recorded.push(name),
                ["effect", name, key] => {
                    assert!(!recorded.contains(&name), "a recorded effect ran again");
                    repeats += keys
                        .insert(name, key)
                        .inspect(|first| assert_eq!(*first, key))
                        .iter()
                        .count();
                }
                _ => panic!("{line}"),
            }
        }
    }
    println!(
        "{kills} kills over {count} threads; {repeats} unrecorded effects ran again, each under its first key"
    );
}
