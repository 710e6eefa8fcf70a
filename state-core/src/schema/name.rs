//! Names of nodes, and how messages show them.

use std::fmt::Display;

/// Where a run begins. As an author or owner, it is the run's input.
pub const START: &str = "START";

/// Where a branch ends. Reaching it stops no other branch.
pub const END: &str = "END";

/// Stands for all the nodes of a graph, in a retry, a timeout, a fallback or a cap.
pub const EVERY_NODE: &str = "*";

/// A node's name: a `&str`, a `String` or an owner's marker.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the name of a node",
    note = "a name is a `&str`, a `String` or an owner's marker; only a node can return a `Goto`"
)]
pub trait Name {
    /// The name as text.
    fn name(&self) -> &str;
}

impl Name for str {
    fn name(&self) -> &str {
        self
    }
}

impl Name for String {
    fn name(&self) -> &str {
        self
    }
}

impl<N: Name + ?Sized> Name for &N {
    fn name(&self) -> &str {
        (**self).name()
    }
}

/// Formats `a`, `b` and `c`, cut short when there are many.
pub(crate) fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 12;
    let mut items = items.into_iter();
    let mut shown: Vec<String> =
        items.by_ref().take(SHOWN).map(|item| format!("`{item}`")).collect();
    match items.count() {
        0 => {}
        more => shown.push(format!("{more} more")),
    }
    match shown.split_last() {
        None => "none".into(),
        Some((last, [])) => last.clone(),
        Some((last, rest)) => format!("{} and {last}", rest.join(", ")),
    }
}

/// "; did you mean `x`?", or nothing if no known name is close.
pub(crate) fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let scored = known.into_iter().map(|known| (strsim::jaro_winkler(name, known), known));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, best)) if score > 0.8 => format!("; did you mean `{best}`?"),
        _ => String::new(),
    }
}

/// Text with control and invisible characters spelt out, so that it cannot redraw a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        // `str::escape_debug` spares a combining mark that follows a character; `char`'s does not.
        let combines = at > 0 && !c.is_ascii() && format!("a{c}").escape_debug().count() == 2;
        if combines || matches!(c, '"' | '\'' | '\\') {
            shown.push(c);
        } else {
            shown.extend(c.escape_debug());
        }
    }
    shown
}
