//! Tables for people and JSON for scripts. Stored text reaches the terminal only through here.

use std::fmt::Display;
use std::io::Write;

use anyhow::Result;
use serde::Serialize;
pub use state_server::__private::wording::*;
use tabwriter::TabWriter;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `value` as JSON, or else the rows as aligned columns.
    pub fn print(
        self,
        value: &impl Serialize,
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Result<()> {
        if self.json {
            return Ok(writeln!(std::io::stdout(), "{}", json(value))?);
        }
        let mut table = TabWriter::new(Vec::new());
        for row in rows {
            writeln!(table, "{}", row.iter().map(text).collect::<Vec<_>>().join("\t"))?;
        }
        Ok(std::io::stdout().write_all(&table.into_inner()?)?)
    }

    /// For text that the library has made printable itself.
    pub fn print_text(self, value: &impl Serialize, text: impl Display) -> Result<()> {
        if self.json { self.print(value, []) } else { Ok(write!(std::io::stdout(), "{text}")?) }
    }
}

/// A row of cells, from anything that displays.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(crate) use row;
