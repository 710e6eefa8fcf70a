//! How each reviewer reads its file. What it cannot make sense of is an error, never a pass.

use serde::Deserialize;
use state_core::prelude::*;

use super::graph::{Finding, Verdict};

pub async fn review(text: String, cx: NodeContext) -> NodeResult<Finding> {
    let text = text.replace('\r', "\n").replace('\u{a0}', " ");
    let (verdict, reason) = match cx.task().node.as_str() {
        "tests" => tests(&text)?,
        "metrics" => metrics(&text)?,
        _ => changelog(&text)?,
    };
    Ok(Finding { verdict, reason })
}

/// Ships only if every suite that started has a result, and none failed.
fn tests(output: &str) -> NodeResult<(Verdict, String)> {
    let lines = |start: &'static str| {
        output.lines().map(str::trim).filter(move |line| line.starts_with(start))
    };
    let count = |outcome: &str| -> NodeResult<u128> {
        let counts = lines("test result:").map(|line| {
            let before =
                line.split_once(outcome).and_then(|(before, _)| before.split_whitespace().last());
            before.and_then(|count| count.parse::<u64>().ok()).map(u128::from)
        });
        Ok(counts.sum::<Option<u128>>().ok_or("a `test result:` line is cut short")?)
    };
    let (passed, failed) = (count(" passed;")?, count(" failed;")?);
    let started = lines("running ")
        .filter(|line| line.ends_with(" test") || line.ends_with(" tests"))
        .count();
    let broke =
        ["could not compile", "test failed, to rerun"].iter().any(|sign| output.contains(sign));
    Ok(match () {
        () if failed > 0 => {
            (Verdict::Hold, format!("{failed} of {} tests failed", passed + failed))
        }
        () if broke || started > lines("test result:").count() => {
            (Verdict::Hold, "the test run did not finish".into())
        }
        () if passed == 0 => {
            return Err(
                "it shows no test that passed; save the output of `cargo test` in it".into()
            );
        }
        () => (Verdict::Ship, format!("{passed} tests passed")),
    })
}

#[derive(Deserialize)]
struct Metrics {
    baseline_error_rate: f64,
    error_rate: f64,
}

/// Holds above one and a half times the baseline, and rolls back above three times.
fn metrics(json: &str) -> NodeResult<(Verdict, String)> {
    let Metrics { baseline_error_rate: baseline, error_rate: rate } = serde_json::from_str(json)?;
    if ![baseline, rate].iter().all(|rate| (0.0..=1.0).contains(rate)) {
        return Err("an error rate is a fraction from 0 to 1".into());
    }
    let verdict = match () {
        () if rate > 3.0 * baseline => Verdict::RollBack,
        () if rate > 1.5 * baseline => Verdict::Hold,
        () => Verdict::Ship,
    };
    Ok((verdict, format!("the error rate is {:.2}%, from {:.2}%", rate * 100.0, baseline * 100.0)))
}

/// Reads the newest release: one that is yanked rolls back, and a known issue holds.
fn changelog(markdown: &str) -> NodeResult<(Verdict, String)> {
    let is_release = |line: &&str| {
        line.starts_with('#')
            && line.as_bytes().windows(2).any(|pair| pair[0].is_ascii_digit() && pair[1] == b'.')
    };
    let mut lines = markdown.lines().map(str::trim).skip_while(|line| !is_release(line));
    let heading = lines.next().ok_or("it has no heading with a version, such as `## 2.4.0`")?;
    let release = heading.trim_start_matches(['#', ' ']);
    let known_issue = lines
        .take_while(|line| !is_release(line))
        .any(|line| line.to_lowercase().contains("known issue"));
    Ok(match () {
        () if release.to_lowercase().contains("yanked") => {
            (Verdict::RollBack, format!("the newest release is {release}"))
        }
        () if known_issue => (Verdict::Hold, format!("{release} has a known issue")),
        () => (Verdict::Ship, format!("{release} has no known issue")),
    })
}
