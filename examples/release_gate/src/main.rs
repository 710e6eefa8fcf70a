//! A release gate that cannot lose a verdict: `release_gate [FOLDER]`.
//!
//! The folder holds `tests.txt` (the output of `cargo test`), `metrics.json` and `CHANGELOG.md`.

mod graph;
mod review;

use std::path::PathBuf;

use graph::gate;

const BUNDLED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/release");

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).unwrap_or(BUNDLED.into()));
    let state = graph::graph(review::review)?.invoke(gate::Folder(folder)).await?;
    println!("{state}");
    Ok(())
}

// `tests/examples.rs` runs these.
#[cfg(test)]
mod tests {
    use state_core::prelude::*;
    use state_core::testing::{crash_test, order_test, trace};

    use super::graph::{Gate, Verdict};
    use super::*;

    fn gate() -> Graph<Gate> {
        graph::graph(review::review).unwrap()
    }

    fn release_that_ships() -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        let write =
            |name: &str, bytes: &[u8]| std::fs::write(dir.path().join(name), bytes).unwrap();
        write("tests.txt", include_bytes!("../release/tests.txt"));
        write("metrics.json", br#"{"baseline_error_rate": 0.004, "error_rate": 0.004}"#);
        write(
            "CHANGELOG.md",
            b"## Unreleased\n## 2.4.0\n- Faster.\n## 2.3.0 [YANKED]\n- Known issue.",
        );
        dir
    }

    /// Judges that release, with one file replaced or, for `None`, missing.
    async fn judge(file: &str, contents: Option<&[u8]>) -> Gate {
        let dir = release_that_ships();
        match contents {
            Some(bytes) => std::fs::write(dir.path().join(file), bytes).unwrap(),
            None => std::fs::remove_file(dir.path().join(file)).unwrap(),
        }
        gate().invoke(gate::Folder(dir.path().into())).await.unwrap()
    }

    #[tokio::test]
    async fn the_most_severe_verdict_wins() {
        let cases: [(&str, &[u8], Verdict); 9] = [
            ("other.txt", b"", Verdict::Ship),
            (
                "tests.txt",
                b"running 2 tests\ntest result: FAILED. 1 passed; 1 failed; 0 ignored",
                Verdict::Hold,
            ),
            (
                "tests.txt",
                b"running 1 test\ntest result: ok. 1 passed; 0 failed;\nrunning 9 tests",
                Verdict::Hold,
            ),
            (
                "tests.txt",
                b"running 1 test\r\ntest result: \x1b[32mok\x1b[m. 1 passed; 0 failed;\r\n",
                Verdict::Ship,
            ),
            (
                "metrics.json",
                br#"{"baseline_error_rate": 0.004, "error_rate": 0.02}"#,
                Verdict::RollBack,
            ),
            ("CHANGELOG.md", b"\xef\xbb\xbf## 3.0.0 [YANKED]\n## 2.0.0", Verdict::RollBack),
            ("CHANGELOG.md", b"## 3.0.0\n### Known issues\n- Slow.", Verdict::Hold),
            ("CHANGELOG.md", b"# Log\r## 3.0.0\r- Known issue: slow.", Verdict::Hold),
            ("CHANGELOG.md", b"## 3.0.0\n- Known\xc2\xa0issue: slow.", Verdict::Hold),
        ];
        for (file, contents, verdict) in cases {
            assert_eq!(
                judge(file, Some(contents)).await.decision,
                Some(verdict),
                "{}",
                contents.escape_ascii()
            );
        }
    }

    #[tokio::test]
    async fn a_missing_or_unreadable_file_holds_and_is_named() {
        for (_, file) in graph::REVIEWERS {
            for contents in [None, Some(&b""[..]), Some(b"\x00\xff{")] {
                let report = judge(file, contents).await.to_string();
                assert!(report.contains(file) && report.ends_with("decision: hold"), "{report}");
            }
        }
    }

    #[tokio::test]
    async fn the_gate_is_sound() {
        let dir = release_that_ships();
        let input = || gate::Folder(dir.path().into());
        gate().audit().assert_clean();
        order_test(|| gate().invoke(input())).await.unwrap();
        crash_test(gate, |thread| thread.run(input()), |_| unreachable!()).await.unwrap();
        assert_eq!(
            trace(gate().invoke(input()).stream()).await.assert_one_writer("decision").node,
            "writer"
        );
    }
}
