//! Reads the `#[serde(..)]` options that matter to a single write.

use proc_macro2::TokenTree;
use syn::meta::ParseNestedMeta;
use syn::{Attribute, ExprPath, LitStr, Path, Result, Token, parse_quote};

#[derive(Default)]
pub struct SerdeAttrs {
    pub serialize: Option<ExprPath>,
    pub deserialize: Option<ExprPath>,
    /// The option that set one of the two above.
    pub custom: Option<Path>,
    /// An option that would keep the field's writes from being stored under its name.
    pub refused: Option<Path>,
}

impl SerdeAttrs {
    pub fn parse(attrs: &[Attribute]) -> Self {
        let mut found = Self::default();
        for attr in attrs.iter().filter(|attr| attr.path().is_ident("serde")) {
            // Serde's own derive reports a malformed attribute.
            let _ = attr.parse_nested_meta(|meta| found.option(&meta));
        }
        found
    }

    fn option(&mut self, meta: &ParseNestedMeta) -> Result<()> {
        let name = meta.path.get_ident().map(ToString::to_string).unwrap_or_default();
        match name.as_str() {
            "with" | "serialize_with" | "deserialize_with" => {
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
            "skip" | "skip_serializing" | "skip_deserializing" | "flatten" => {
                self.refused = Some(meta.path.clone());
            }
            _ => {
                while !meta.input.is_empty() && !meta.input.peek(Token![,]) {
                    meta.input.parse::<TokenTree>()?;
                }
            }
        }
        Ok(())
    }
}
