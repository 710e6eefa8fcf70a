//! Each mistake that the compiler catches, with its exact message.

/// Messages change with the compiler, so the snapshots are those of this one.
const PINNED: &str = "rustc 1.95.";

#[test]
fn mistakes_do_not_compile() {
    let version = std::process::Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()))
        .arg("-V")
        .output()
        .unwrap();
    let cases = trybuild::TestCases::new();
    if version.stdout.starts_with(PINNED.as_bytes()) {
        return cases.compile_fail("tests/ui/*.rs");
    }
    // On another compiler each must still fail, in whatever words: copies take new snapshots.
    let copies = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("ui");
    if std::env::var_os("TRYBUILD").is_some() {
        return cases.compile_fail(copies.join("*.rs"));
    }
    std::fs::create_dir_all(&copies).unwrap();
    for file in std::fs::read_dir("tests/ui").unwrap().flatten() {
        std::fs::copy(file.path(), copies.join(file.file_name())).unwrap();
    }
    let again = std::process::Command::new(std::env::current_exe().unwrap())
        .env("TRYBUILD", "overwrite")
        .status();
    assert!(again.unwrap().success());
}

#[test]
fn the_readme_quotes_the_real_error() {
    let quoted = include_str!("../../README.md")
        .split("```text")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    assert!(
        quoted.lines().all(|line| include_str!("ui/second_writer.stderr").contains(line)),
        "{quoted}"
    );
}
