//! Puts calls together from their pieces. Servers number the pieces from 0, from 1, all alike or not at
//! all, so a number never makes a call, and never joins two by itself.

use serde::de::IgnoredAny;
use serde_json::Value;
use state_core::ToolCall;

use crate::model::ModelError;
use crate::provider::blocks::{Block, Fields, arguments};
use crate::provider::text;

/// A call, or a piece of one. What a server has left out is empty.
#[derive(Default)]
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    fields: Fields,
    /// Since its arguments began, a piece has given its name again and nothing else.
    is_named_again: bool,
}

#[derive(Default)]
pub(super) struct Calls(Vec<Call>);

impl Calls {
    pub fn add(&mut self, piece: &Value) {
        let piece = Call::read(piece);
        let at_index = |call: &Call| piece.index.is_none() || call.index == piece.index;
        let has_id = |call: &Call| {
            !piece.id.is_empty() && call.id == piece.id && (at_index(call) || piece.name.is_empty())
        };
        let known = self.0.iter().rposition(has_id).or_else(|| self.0.iter().rposition(at_index));
        match known.map(|at| &mut self.0[at]) {
            Some(call) if !call.is_followed_by(&piece) => call.extend(piece),
            Some(call) if piece.name.is_empty() => {
                let name = call.name.clone();
                self.0.push(Call { name, ..piece });
            }
            _ => self.0.push(piece),
        }
    }

    pub fn blocks(mut self) -> impl Iterator<Item = Result<Block, ModelError>> {
        // Only now is it certain that no name comes for a piece with a number of its own.
        self.0.dedup_by(|piece, call| {
            let goes_on = piece.id.is_empty() && piece.name.is_empty() && !call.is_whole();
            if goes_on {
                call.arguments += &piece.arguments;
            }
            goes_on
        });
        let is_blank = |call: &Call| {
            call.id.is_empty() && call.name.is_empty() && call.arguments.trim().is_empty()
        };
        self.0.into_iter().filter(move |call| !is_blank(call)).map(|call| match &*call.name {
            "" => Err(ModelError::nameless_call()),
            name => Ok(Block::Call(
                ToolCall::new(call.id, name, arguments(&call.arguments)),
                call.fields,
            )),
        })
    }
}

impl Call {
    fn read(piece: &Value) -> Self {
        let function = &piece["function"];
        let arguments = match &function["arguments"] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            object => object.to_string(),
        };
        // Gemini's compatible endpoint signs a call here.
        let signature = piece.get("extra_content").filter(|extra| !extra.is_null());
        Self {
            index: piece["index"].as_u64(),
            id: text(&piece["id"]).into(),
            name: text(&function["name"]).into(),
            arguments,
            fields: Fields::from_iter(
                signature.map(|extra| ("extra_content".into(), extra.clone())),
            ),
            is_named_again: false,
        }
    }

    /// Whether the piece begins another call, though it has this call's number.
    fn is_followed_by(&self, piece: &Self) -> bool {
        let differs = |own: &str, new: &str| !own.is_empty() && !new.is_empty() && own != new;
        let is_named = !piece.name.is_empty();
        // A server that gives ids gives each call a new one.
        let lacks_new_id = !self.id.is_empty() && !differs(&self.id, &piece.id);
        let is_midway =
            !self.arguments.is_empty() && !piece.arguments.is_empty() && !piece.opens_an_object();
        if differs(&self.name, &piece.name) {
            return !(lacks_new_id && piece.id.is_empty() && self.arguments.is_empty());
        }
        if is_named && differs(&self.id, &piece.id) {
            return !is_midway || self.is_whole();
        }
        (is_named || self.is_named_again)
            && piece.opens_an_object()
            && self.is_whole()
            && !(lacks_new_id && self.is_replaced_by(piece))
    }

    fn opens_an_object(&self) -> bool {
        self.arguments.trim_start().starts_with('{')
    }

    fn is_whole(&self) -> bool {
        self.arguments.trim_end().ends_with('}')
            && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok()
    }

    /// Some servers open a call with `{}`, and some send its arguments once more at the end.
    fn is_replaced_by(&self, piece: &Self) -> bool {
        piece.opens_an_object()
            && self.is_whole()
            && (self.arguments == "{}" || arguments(&self.arguments) == arguments(&piece.arguments))
    }

    fn extend(&mut self, piece: Self) {
        if self.is_replaced_by(&piece) {
            self.arguments.clear();
        }
        self.is_named_again = !self.arguments.is_empty()
            && !piece.name.is_empty()
            && piece.id.is_empty()
            && piece.arguments.is_empty();
        if self.id.is_empty() {
            self.id = piece.id;
        }
        // A name can come in pieces too.
        if self.name != piece.name {
            self.name += &piece.name;
        }
        self.arguments += &piece.arguments;
        self.fields.extend(piece.fields);
    }
}
