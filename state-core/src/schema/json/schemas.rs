//! JSON Schemas of a state and of its input.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use crate::schema::manifest::{Field, Merge};
use crate::schema::name::START;
use crate::schema::rules::Probe;
use crate::schema::stored::Stored;

/// What the derive knows of a field.
#[derive(Default)]
pub struct Described {
    /// The lines of its doc comment.
    pub docs: &'static [&'static str],
    /// `None` if the type has no `JsonSchema`.
    pub schema: Option<Schema>,
}

impl<T: JsonSchema> Probe<(), T> {
    pub fn schema(generator: &mut SchemaGenerator) -> Option<Schema> {
        Some(generator.subschema_for::<T>())
    }
}

pub trait NoSchema {
    fn schema(_: &mut SchemaGenerator) -> Option<Schema> {
        None
    }
}

impl<T> NoSchema for Probe<(), T> {}

/// The JSON Schema of the fields of `S` that `keep` holds of, under their names for clients.
///
/// A field's doc comment is its description. A type with no `JsonSchema` may be anything.
///
/// ```
/// # use state_core::{json, prelude::*};
/// #[derive(State, Clone, Default)]
/// struct Gate {
///     /// What the reviewers found.
///     #[reducer(append)]
///     findings: Vec<String>,
/// }
///
/// let findings = &json::state_schema::<Gate>(|_| true)["properties"]["findings"];
/// assert_eq!(findings["items"]["type"], "string");
/// assert_eq!(findings["description"], "What the reviewers found.");
/// assert_eq!(json::input_schema::<Gate>(|_| true)["properties"]["findings"]["type"], "string");
/// ```
pub fn state_schema<S: Stored>(keep: impl Fn(&Field) -> bool) -> Value {
    schema::<S>(false, &keep)
}

/// As [`state_schema`], for an [`Update`](crate::Update) with one write to each field that the input may write.
pub fn input_schema<S: Stored>(keep: impl Fn(&Field) -> bool) -> Value {
    writes_schema::<S>(|field| field.may_be_written_by(START) && keep(field))
}

/// As [`input_schema`], and with the fields that only nodes may write.
pub fn writes_schema<S: Stored>(keep: impl Fn(&Field) -> bool) -> Value {
    schema::<S>(true, &keep)
}

/// The schema of a `T` that comes from outside, such as an answer.
pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    SchemaSettings::draft2020_12().into_generator().into_root_schema_for::<T>().to_value()
}

fn schema<S: Stored>(of_input: bool, keep: &dyn Fn(&Field) -> bool) -> Value {
    let settings = SchemaSettings::draft2020_12();
    let mut generator = if of_input { settings } else { settings.for_serialize() }.into_generator();
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for (index, field) in S::MANIFEST.fields.iter().enumerate().filter(|(_, field)| keep(field)) {
        // A map's write is a map of one entry.
        let of_write = of_input && field.merge != Merge::MergeMap;
        let Described { docs, schema } = S::__describe(index, of_write, &mut generator);
        let mut schema = schema.unwrap_or_else(|| match field.merge {
            _ if of_write => Schema::default(),
            Merge::Append | Merge::Union | Merge::Messages | Merge::ById | Merge::Reports => {
                json_schema!({ "type": "array" })
            }
            Merge::MergeMap | Merge::OwnKey => json_schema!({ "type": "object" }),
            _ => Schema::default(),
        });
        let docs = Vec::from_iter(docs.iter().map(|line| line.strip_prefix(' ').unwrap_or(line)))
            .join("\n");
        schema
            .ensure_object()
            .extend((!docs.is_empty()).then(|| ("description".into(), docs.into())));
        properties.insert(field.json_name.into(), schema.to_value());
        required.extend((!of_input || field.required).then_some(field.json_name));
    }
    json!({
        "$schema": generator.settings().meta_schema,
        "title": format!("{}{}", S::MANIFEST.state, if of_input { "Input" } else { "" }),
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": false,
        "$defs": generator.take_definitions(true),
    })
}
