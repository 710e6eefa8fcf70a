//! The user's own checks: of a whole state, and of a field's step from one value to the next.

use std::fmt::Display;

use super::panics::guarded;
use super::state::State;

/// A check's verdict, with its message.
pub type Checked = Result<(), String>;

#[diagnostic::on_unimplemented(
    message = "a check returns `Result<(), E>` with an `E` that is `Display`, not `{Self}`",
    note = "return `Ok(())` if all is well, and otherwise a message, as in `Err(\"over the limit\")`"
)]
pub trait Verdict {
    fn into_checked(self) -> Checked;
}

impl<E: Display> Verdict for Result<(), E> {
    fn into_checked(self) -> Checked {
        self.map_err(|error| error.to_string())
    }
}

/// A check that has failed: that of a field, by its index, or else one of the state or a part.
pub(crate) struct Failed {
    pub field: Option<usize>,
    pub message: String,
}

/// The values that some fields had, to be checked against those that they get.
pub(crate) struct Before<S> {
    /// An otherwise default state.
    values: Option<Box<S>>,
    fields: Vec<usize>,
}

impl<S: State> Before<S> {
    pub fn new() -> Self {
        Self { values: None, fields: Vec::new() }
    }

    /// Has `fill` give the field its old value, if the field has a check and has none yet. It says
    /// whether it could.
    pub fn keep(&mut self, field: usize, fill: impl FnOnce(&mut S) -> bool) {
        if S::MANIFEST.fields[field].checked
            && !self.fields.contains(&field)
            && fill(self.values.get_or_insert_default())
        {
            self.fields.push(field);
        }
    }

    /// Runs the checks of the kept fields, and then those of the state.
    pub fn check(&self, state: &S) -> Result<(), Failed> {
        if let Some(old) = &self.values {
            for &field in &self.fields {
                guarded(|| state.__check_field(old, field))
                    .map_err(|message| Failed { field: Some(field), message })?;
            }
        }
        guarded(|| state.__check()).map_err(|message| Failed { field: None, message })
    }
}
