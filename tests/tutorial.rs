//! Follows `docs/tutorial.md` as its reader does, and checks that it quotes real code and real output.

mod support;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use support::process::{Running, example};

fn quoted(language: &str) -> Vec<&'static str> {
    let blocks = include_str!("../docs/tutorial.md").split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

fn stage(number: u8, folder: &Path) -> Command {
    let mut command = Command::new(example(&format!("tutorial_{number}")));
    command.current_dir(folder).env("RUST_BACKTRACE", "0");
    command
}

#[test]
fn its_code_is_that_of_the_stages() {
    let files = std::fs::read_dir("examples/tutorial").unwrap();
    let code =
        String::from_iter(files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()));
    let unindented = |text: &str| Vec::from_iter(text.lines().map(str::trim)).join("\n");
    assert!(quoted("rust").len() >= 8);
    for block in [quoted("rust"), quoted("jsx")].concat() {
        assert!(unindented(&code).contains(&unindented(block)), "no stage has:\n{block}");
    }
}

#[test]
fn its_output_is_what_the_stages_print() {
    let (dir, mut printed) = (tempfile::tempdir().unwrap(), String::new());
    let mut run = |number: u8, words: &[&str]| {
        let output = stage(number, dir.path()).args(words).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        printed += &text;
        (output.status.success(), text)
    };
    assert_eq!([1, 2, 3].map(|number| run(number, &[]).0), [true, false, true]);
    assert!(run(4, &["Hello!"]).0 && run(4, &["Is anybody there?"]).0);
    assert!(!run(4, &[""]).0 && run(5, &["My lamp has not come!"]).0);
    for approving_stage in [6, 8] {
        let (_, waiting) = run(6, &["It is broken, so I want a refund."]);
        let approve = Vec::from_iter(waiting.lines().last().unwrap().split(' '));
        assert!(!run(6, &["Hello?"]).0 && !run(6, &["approve", approve[1], "another"]).0);
        assert_eq!(run(approving_stage, &approve).1, "Done: paid 2400 cents for A-17.\n");
        assert!(!run(approving_stage, &approve).0);
    }
    // Words in capitals stand for what differs from run to run.
    for line in quoted("text").concat().lines().filter(|line| !line.contains("DIGEST")) {
        assert!(printed.contains(line), "no stage prints {line:?} in:\n{printed}");
    }
}

#[test]
fn its_server_takes_its_request_and_asks() {
    let dir = tempfile::tempdir().unwrap();
    let mut server = Running(stage(7, dir.path()).arg("0").stdout(Stdio::piped()).spawn().unwrap());
    let console = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let curl = quoted("sh").into_iter().find(|block| block.contains("curl")).unwrap();
    let http = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let [_, header, _, body, _] = Vec::from_iter(curl.split('\''))[..] else { panic!("{curl}") };
    let (name, value) = header.split_once(": ").unwrap();
    let reply = http.post(console.replace("console", "runs/wait")).header(name, value).send(body);
    let values: Value = reply.unwrap().body_mut().read_json().unwrap();
    let call = &values["__interrupt__"][0]["value"]["payload"]["arguments"];
    assert_eq!(*call, json!({ "order": "A-17", "cents": 2400 }));
}
