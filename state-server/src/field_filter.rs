//! What clients see of a state: which fields, and in what shape.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};
use state_core::{Change, Effect, Error, Journal, Label, Merge, Spread};

use crate::messages;
use crate::outline::{ENTRY, Outline};
use crate::request::Object;
use crate::secrets::Secrets;

/// Which of the fields that are secret or have limited `readers` are shown all the same.
#[derive(Clone, Debug)]
pub enum Revealed {
    Only(BTreeSet<String>),
    /// For an operator who has the store itself.
    All,
}

impl Default for Revealed {
    fn default() -> Self {
        Self::Only(BTreeSet::new())
    }
}

/// It lists the fields to show. So a private field stays hidden under a name that it once had.
#[derive(Default)]
pub struct FieldFilter {
    shown: BTreeMap<String, Merge>,
    /// The names that serde's `rename` has given to fields.
    json_names: BTreeMap<String, String>,
    /// For the steps that were stored before a field was renamed.
    former_names: BTreeMap<String, String>,
    pub revealed: Revealed,
    pub secrets: Option<Secrets>,
    /// `None` if the graph is not known, and no field is shown.
    outline: Option<Arc<Outline>>,
    /// Where secrets can get to in that graph, and then in the other versions that the filter covers.
    spreads: Vec<Spread>,
}

impl FieldFilter {
    pub fn new(outline: Arc<Outline>, revealed: Revealed) -> Self {
        let own = outline.description.spread(Label::Secret, &BTreeSet::new());
        Self::covering(outline, revealed, vec![own])
    }

    /// A filter that also covers every version of the graph which has written the thread.
    ///
    /// A newer worker can write the thread at any moment, and stores its spread with the first thing
    /// that it writes. So call this after reading what is to be shown.
    pub async fn for_thread(self: &Arc<Self>, journal: &Journal) -> Result<Arc<Self>, Error> {
        let mut others = journal.secret_spreads().await?;
        others.retain(|spread| !self.spreads.iter().any(|known| known.covers(spread)));
        if others.is_empty() {
            return Ok(self.clone());
        }
        let spreads = [&self.spreads[..], &others].concat();
        Ok(Arc::new(match &self.outline {
            Some(outline) => Self::covering(outline.clone(), self.revealed.clone(), spreads),
            None => Self { secrets: Some(Secrets::default()), spreads, ..Self::default() },
        }))
    }

    fn covering(outline: Arc<Outline>, revealed: Revealed, spreads: Vec<Spread>) -> Self {
        let secrets = match &revealed {
            Revealed::Only(names) => Secrets::of(&outline, names, &spreads[1..]),
            Revealed::All => None,
        };
        let is_secret =
            |field| secrets.as_ref().is_some_and(|secrets| secrets.fields.contains(field));
        let shown = outline.fields.iter().filter(|field| match &revealed {
            Revealed::Only(names) => {
                field.readers.is_empty() && !is_secret(&field.name) || names.contains(&field.name)
            }
            Revealed::All => true,
        });
        let shown = shown.map(|field| (field.name.clone(), field.merge)).collect();
        let renamed = outline.fields.iter().filter(|field| field.json_name() != field.name);
        let json_names =
            renamed.map(|field| (field.name.clone(), field.json_name().into())).collect();
        let (former_names, outline) = (outline.former_names(), Some(outline));
        Self { shown, json_names, former_names, revealed, secrets, outline, spreads }
    }

    /// What clients call the field.
    pub fn json_name<'a>(&'a self, field: &'a str) -> &'a str {
        self.json_names.get(field).map_or(field, String::as_str)
    }

    fn name_now<'a>(&'a self, field: &'a str) -> &'a str {
        self.former_names.get(field).map_or(field, String::as_str)
    }

    pub fn shows(&self, field: &str) -> bool {
        matches!(self.revealed, Revealed::All) || self.shown.contains_key(self.name_now(field))
    }

    pub fn is_conversation(&self, field: &str) -> bool {
        self.shown.get(self.name_now(field)) == Some(&Merge::Messages)
    }

    /// The field that a chat is about.
    pub fn conversation(&self) -> Option<&str> {
        let lists = self.shown.keys().filter(|field| self.is_conversation(field));
        lists.min_by_key(|field| *field != "messages").map(String::as_str)
    }

    pub fn values(&self, state: &Object) -> Object {
        let shown =
            state.iter().filter(|(field, _)| self.shows(field)).map(|(field, value)| match value {
                Value::Array(items) if self.is_conversation(field) => {
                    (self.json_name(field).into(), items.iter().map(messages::to_client).collect())
                }
                _ => (self.json_name(field).into(), value.clone()),
            });
        shown.collect()
    }

    /// One task's writes, as it might have returned them in LangGraph.
    pub fn update<'a>(&self, effects: impl IntoIterator<Item = &'a Effect>) -> Value {
        let mut update = Object::new();
        for Effect { field, change, .. } in
            effects.into_iter().filter(|effect| self.shows(&effect.field))
        {
            let (is_conversation, field) =
                (self.is_conversation(field), self.json_name(self.name_now(field)));
            let (mut list, removal) = (field, |key| json!({ "field": field, "remove": key }));
            let item = match change {
                Change::RemoveKey(key) => {
                    list = ENTRY;
                    removal(json!(key))
                }
                Change::RemoveItem(item) => {
                    list = ENTRY;
                    removal(item.clone())
                }
                Change::Remove(_, id) if !is_conversation => json!({ "$remove": id }),
                Change::Append(item) | Change::Replace(_, item) if is_conversation => {
                    messages::to_client(item)
                }
                Change::Append(item) | Change::Replace(_, item) => item.clone(),
                Change::Remove(_, id) => json!({ "type": "remove", "id": id, "content": "" }),
                Change::Put(key, value) => {
                    if let Value::Object(entries) = update.entry(field).or_insert(json!({})) {
                        entries.insert(key.clone(), value.clone());
                    }
                    continue;
                }
                Change::Fold(write) if is_conversation || write.get("$remove").is_some() => {
                    continue;
                }
                Change::Set(value) | Change::Fold(value) | Change::Total(value, _) => {
                    update.insert(field.into(), value.clone());
                    continue;
                }
                _ => continue,
            };
            if let Value::Array(items) = update.entry(list).or_insert(json!([])) {
                items.push(item);
            }
        }
        if update.is_empty() { Value::Null } else { update.into() }
    }
}
