//! Text files that live in the state.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use similar::TextDiff;
use state_core::PartOf;
use state_core::json::digest;
use state_core::prelude::*;

use crate::{Agent, Conversation, Output, Tool};

/// How many lines one call of `read_file` or `search_files` gives, unless it asks for another number.
const PAGE: usize = 500;

/// After this, a diff settles for more changed lines than there need be.
const DIFF_TIME: Duration = Duration::from_millis(200);

/// Text files. They are part of the thread, and never touch a disk of their own.
#[derive(State, Clone, Debug, Default, PartialEq, Eq)]
pub struct Files {
    /// Each file's text, by its path.
    #[reducer(merge_map)]
    pub contents: BTreeMap<String, String>,
}

type Seen = Reads<files::Contents>;

#[derive(Serialize, Deserialize, JsonSchema)]
struct List {
    /// Lists only the paths that begin with this.
    #[serde(default)]
    prefix: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Read {
    path: String,
    /// How many lines to skip.
    #[serde(default)]
    skip: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Search {
    /// The exact text to look for.
    text: String,
    /// How many matches to skip.
    #[serde(default)]
    skip: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Write {
    path: String,
    text: String,
    /// To replace a file, the version that you last saw of it. Leave it empty for a new file.
    #[serde(default)]
    version: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Edit {
    path: String,
    /// The version that you last saw of the file.
    version: String,
    /// They are made one after the other.
    replacements: Vec<Replacement>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Replacement {
    /// Text that the file has exactly once.
    old: String,
    new: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Remove {
    path: String,
    /// The version that you last saw of the file.
    version: String,
}

impl Files {
    /// What the tools call the version of a file with this text.
    pub fn version(text: &str) -> String {
        digest(&text.into())[..12].into()
    }

    /// `list_files`.
    pub fn list_tool() -> Tool<(), Reads<files::Contents>> {
        Tool::reading(
            "list_files",
            "Lists the paths of the files.",
            async |List { prefix }, seen: Seen, _| {
                Ok(Vec::from_iter(
                    seen.contents().keys().filter(|path| path.starts_with(&prefix)).cloned(),
                ))
            },
        )
    }

    /// `read_file`, which also gives the file's version.
    pub fn read_tool() -> Tool<(), Reads<files::Contents>> {
        Tool::reading(
            "read_file",
            "Gives a file's version and text.",
            async |Read { path, skip }, seen: Seen, _| {
                let text = find(&seen, &path)?;
                Ok(format!(
                    "version {}\n{}",
                    Self::version(text),
                    page(text.split_inclusive('\n'), skip)
                ))
            },
        )
    }

    /// `search_files`.
    pub fn search_tool() -> Tool<(), Reads<files::Contents>> {
        let description = "Lists the lines of all files that have a text in them.";
        Tool::reading("search_files", description, async |Search { text, skip }, seen: Seen, _| {
            let lines = seen
                .contents()
                .iter()
                .flat_map(|(path, file)| file.lines().zip(1_u64..).map(move |line| (path, line)));
            let found = lines.filter(|(_, (line, _))| line.contains(&text));
            let found = page(
                found.map(|(path, (line, number))| format!("{path}:{number}: {line}\n")),
                skip,
            );
            Ok(if found.is_empty() { "No line has that text.".into() } else { found })
        })
    }

    /// `write_file`. It replaces a file only if the call has that file's present version.
    pub fn write_tool() -> Tool<files::Contents, Reads<files::Contents>> {
        let description = "Makes a file, or replaces all of one.";
        Tool::reading("write_file", description, async |write: Write, seen: Seen, _| {
            write.replaced(&seen)?;
            Ok(written(write.path, write.text))
        })
        .idempotent()
        .preview(|write: &Write, seen| Ok(diff(&write.path, write.replaced(&seen)?, &write.text)))
    }

    /// `edit_file`. It refuses an edit that rests on an old version of the file.
    pub fn edit_tool() -> Tool<files::Contents, Reads<files::Contents>> {
        let description =
            "Replaces pieces of a file. Put all your changes to one file in one call.";
        Tool::reading("edit_file", description, async |edit: Edit, seen: Seen, _| {
            let text = edit.apply(&seen)?;
            Ok(written(edit.path, text))
        })
        .idempotent()
        .preview(|edit: &Edit, seen| {
            Ok(diff(&edit.path, find(&seen, &edit.path)?, &edit.apply(&seen)?))
        })
    }

    /// `remove_file`. It needs the file's present version too.
    pub fn remove_tool() -> Tool<files::remove::Contents, Reads<files::Contents>> {
        Tool::reading(
            "remove_file",
            "Removes a file.",
            async |Remove { path, version }, seen: Seen, _| {
                at_version(&seen, &path, &version)?;
                Ok(Output::text("Removed.").writing(files::remove::Contents(path)))
            },
        )
        .idempotent()
        .preview(|Remove { path, version }, seen| {
            Ok(diff(path, at_version(&seen, path, version)?, ""))
        })
    }
}

impl<M: Conversation> Agent<M> {
    /// Adds all the tools of the state's [`Files`]. If you [gate](Self::gate_when) those that write, their
    /// reviewer sees a diff.
    pub fn file_tools(self) -> Self
    where
        Files: PartOf<M::State>,
    {
        let reader =
            self.tool(Files::list_tool()).tool(Files::read_tool()).tool(Files::search_tool());
        reader.tool(Files::write_tool()).tool(Files::edit_tool()).tool(Files::remove_tool())
    }
}

impl Write {
    /// The text that it would replace.
    fn replaced<'a>(&self, seen: &'a Seen) -> Result<&'a str, String> {
        match self.version.is_empty() && !seen.contents().contains_key(&self.path) {
            true => Ok(""),
            false => at_version(seen, &self.path, &self.version),
        }
    }
}

impl Edit {
    fn apply(&self, seen: &Seen) -> Result<String, String> {
        let text = at_version(seen, &self.path, &self.version)?.to_owned();
        self.replacements.iter().try_fold(text, |text, Replacement { old, new }| match (text.find(old), text.rfind(old)) {
            (Some(first), Some(last)) if first == last => Ok(text.replacen(old, new, 1)),
            (Some(_), _) => Err(format!("The file has {old:?} more than once, so nothing was changed. Give more of the text around it.")),
            (None, _) => Err(format!("The file does not have {old:?}, so nothing was changed.")),
        })
    }
}

fn find<'a>(seen: &'a Seen, path: &str) -> Result<&'a str, String> {
    seen.contents()
        .get(path)
        .map(String::as_str)
        .ok_or_else(|| format!("There is no file {path:?}."))
}

/// The refusal does not give the present version, since the model should look before it writes.
fn at_version<'a>(seen: &'a Seen, path: &str, version: &str) -> Result<&'a str, String> {
    Some(find(seen, path)?).filter(|text| Files::version(text) == version).ok_or_else(|| {
        format!("The file {path:?} is not at the version {version:?}, so nothing was changed. Read it again first.")
    })
}

fn written(path: String, text: String) -> Output<files::Contents> {
    Output::text(format!("Written. Its version is now {}.", Files::version(&text)))
        .writing(files::Contents(path, text))
}

fn page(lines: impl Iterator<Item: AsRef<str>>, skip: usize) -> String {
    let (mut lines, mut text) = (lines.skip(skip), String::new());
    lines.by_ref().take(PAGE).for_each(|line| text += line.as_ref());
    match lines.count() {
        0 => text,
        left => format!("{text}[{left} more lines. To read on, skip {}.]", skip + PAGE),
    }
}

fn diff(path: &str, old: &str, new: &str) -> String {
    TextDiff::configure()
        .timeout(DIFF_TIME)
        .diff_lines(old, new)
        .unified_diff()
        .header(path, path)
        .to_string()
}
