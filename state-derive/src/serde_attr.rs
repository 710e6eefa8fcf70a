//! Reads the `#[serde(..)]` options of a state and its fields. Each is honoured or refused.

use proc_macro2::TokenTree;
use syn::meta::ParseNestedMeta;
use syn::{Attribute, ExprPath, LitStr, Path, Result, Token, parse_quote};

#[derive(Default)]
pub struct SerdeAttrs {
    pub serialize: Option<ExprPath>,
    pub deserialize: Option<ExprPath>,
    /// The option that set one of the two above.
    pub custom: Option<Path>,
    /// A field's `rename`, or a struct's `rename_all`.
    pub rename: Option<LitStr>,
    pub default: bool,
    /// The first option that cannot be honoured, and what to say of it.
    pub refused: Option<(Path, &'static str)>,
}

/// Where an attribute stands.
#[derive(Clone, Copy)]
pub enum On {
    Struct,
    Field,
}

impl SerdeAttrs {
    pub fn parse(attrs: &[Attribute], on: On) -> Self {
        let mut found = Self::default();
        for attr in attrs.iter().filter(|attr| attr.path().is_ident("serde")) {
            // An attribute that does not parse is refused, since the struct may have no serde derive to report it.
            if attr.parse_nested_meta(|meta| found.option(&meta, on)).is_err() {
                found.refused.get_or_insert((
                    attr.path().clone(),
                    "this serde attribute is malformed; check its quotes",
                ));
            }
        }
        found
    }

    fn option(&mut self, meta: &ParseNestedMeta, on: On) -> Result<()> {
        let name = meta.path.get_ident().map(ToString::to_string).unwrap_or_default();
        let has_value = meta.input.peek(Token![=]);
        match (on, name.as_str()) {
            (On::Field, "with" | "serialize_with" | "deserialize_with") => {
                let path: ExprPath = meta.value()?.parse::<LitStr>()?.parse()?;
                self.custom = Some(meta.path.clone());
                match name.as_str() {
                    "serialize_with" => self.serialize = Some(path),
                    "deserialize_with" => self.deserialize = Some(path),
                    _ => {
                        self.serialize = Some(parse_quote!(#path::serialize));
                        self.deserialize = Some(parse_quote!(#path::deserialize));
                    }
                }
            }
            (On::Field, "rename") | (On::Struct, "rename_all") if has_value => {
                self.rename = Some(meta.value()?.parse()?);
            }
            (_, "default") if !has_value => self.default = true,
            // These change no JSON, and an unknown field is always refused.
            (_, "bound" | "crate" | "expecting" | "deny_unknown_fields") => {}
            _ => _ = self.refused.get_or_insert((meta.path.clone(), objection(&name, on))),
        }
        while !meta.input.is_empty() && !meta.input.peek(Token![,]) {
            meta.input.parse::<TokenTree>()?;
        }
        Ok(())
    }
}

fn objection(option: &str, on: On) -> &'static str {
    match (on, option) {
        (On::Field, "skip" | "skip_serializing" | "skip_deserializing" | "flatten") => {
            "every field is stored under its own name, so this serde option would lose its writes; \
             remove it, and give clients to nodes with `Graph::provide`"
        }
        (_, "default") => {
            "a field starts from the state's `Default`, so this serde option would be ignored; \
             give the value there"
        }
        (On::Field, "rename") | (On::Struct, "rename_all") => {
            "a field has one name for reading and writing; give one, after `=`"
        }
        (On::Field, "alias") => {
            "this serde option would be ignored; remove it, and declare an old name with \
             `Migration::rename_field`"
        }
        _ => {
            "a state's JSON has each of its fields, so this serde option would be ignored; remove it"
        }
    }
}

/// A field's name under serde's `rename_all`, if that knows the rule.
pub fn renamed(field: &str, rule: &str) -> Option<String> {
    let with_first = |word: &str, change: fn(&char) -> char| {
        let mut letters = word.chars();
        String::from_iter(letters.next().as_ref().map(change).into_iter().chain(letters))
    };
    let pascal =
        String::from_iter(field.split('_').map(|word| with_first(word, char::to_ascii_uppercase)));
    Some(match rule {
        "lowercase" | "snake_case" => field.into(),
        "UPPERCASE" | "SCREAMING_SNAKE_CASE" => field.to_ascii_uppercase(),
        "PascalCase" => pascal,
        "camelCase" => with_first(&pascal, char::to_ascii_lowercase),
        "kebab-case" => field.replace('_', "-"),
        "SCREAMING-KEBAB-CASE" => field.to_ascii_uppercase().replace('_', "-"),
        _ => return None,
    })
}
