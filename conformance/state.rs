//! The state that every case uses.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use state_core::{Identified, State, Update};

/// One field of each kind that the corpus has.
#[derive(State, Clone, Debug, Default, Serialize)]
pub struct Board {
    #[state(overwrite)]
    pub(crate) a: i64,
    #[state(overwrite)]
    pub(crate) b: i64,
    #[state(overwrite)]
    pub(crate) route: String,
    #[reducer(append)]
    pub(crate) log: Vec<String>,
    #[reducer(merge_map)]
    pub(crate) map: BTreeMap<String, i64>,
    #[reducer(sum)]
    pub(crate) total: i64,
    #[reducer(max)]
    pub(crate) peak: i64,
    #[reducer(messages)]
    pub(crate) messages: Vec<Note>,
}

/// In an update, one with no text is a removal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Note {
    pub id: String,
    pub text: Option<String>,
}

impl Identified for Note {
    fn id(&self) -> Option<&str> {
        Some(&self.id)
    }

    fn set_id(&mut self, id: String) {
        self.id = id;
    }
}

/// An update as the corpus writes it.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Values {
    a: Option<i64>,
    b: Option<i64>,
    route: Option<String>,
    log: Vec<String>,
    map: BTreeMap<String, i64>,
    total: Option<i64>,
    peak: Option<i64>,
    messages: Vec<Note>,
}

impl Values {
    /// The same writes, for the library.
    pub fn update(&self) -> Update<Board> {
        let Self { a, b, route, log, map, total, peak, messages } = self.clone();
        let log: Vec<_> = log.into_iter().map(board::Log).collect();
        let map: Vec<_> = map.into_iter().map(|(key, value)| board::Map(key, value)).collect();
        let whole = (a.map(board::A), b.map(board::B), route.map(board::Route));
        let update =
            Update::new().with((whole, log, map, total.map(board::Total), peak.map(board::Peak)));
        messages.into_iter().fold(update, |update, note| match note.text {
            Some(_) => update.with(board::Messages(note)),
            None => update.with(board::remove::Messages(note.id)),
        })
    }
}

impl Board {
    /// Writes of these fields' whole values.
    pub(crate) fn pick(&self, fields: &[String]) -> serde_json::Result<Update<Self>> {
        let mut all: serde_json::Map<_, _> = serde_json::from_value(serde_json::to_value(self)?)?;
        all.retain(|field, _| fields.contains(field));
        Ok(serde_json::from_value::<Values>(all.into())?.update())
    }
}

/// What an expression can read.
pub(crate) struct Vars {
    pub route: String,
    pub numbers: BTreeMap<&'static str, i64>,
}

impl Vars {
    pub fn of(state: &Board) -> Self {
        let numbers = [
            ("zero", 0),
            ("answer", 0),
            ("a", state.a),
            ("b", state.b),
            ("total", state.total),
            ("peak", state.peak),
            ("log_len", state.log.len() as i64),
            ("map_sum", state.map.values().sum()),
            ("msg_len", state.messages.len() as i64),
        ];
        Self { route: state.route.clone(), numbers: numbers.into() }
    }

    pub fn number(&self, name: &str) -> i64 {
        self.numbers[name]
    }

    pub fn fill(&self, template: &str) -> String {
        let numbers = self.numbers.iter();
        let filled = numbers.fold(template.to_owned(), |text, (name, n)| {
            text.replace(&format!("{{{name}}}"), &n.to_string())
        });
        filled.replace("{route}", &self.route)
    }
}
