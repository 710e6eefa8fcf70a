//! The names and visibilities of generated items.

use heck::{ToSnakeCase, ToUpperCamelCase};
use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::{Ident, Visibility};

/// `ReleaseGate` becomes `release_gate`, and `Loop` becomes `r#loop`.
pub fn module(state: &Ident) -> Ident {
    let name = state.unraw().to_string().to_snake_case();
    first_valid([name.clone(), format!("r#{name}"), format!("{name}_")], state.span())
}

/// `code_review` and `code-review` become `CodeReview`, and `2nd` becomes `_2nd`.
pub fn type_name(name: &str, span: Span) -> Ident {
    let name = name.to_upper_camel_case();
    first_valid([name.clone(), format!("{name}_"), format!("_{name}")], span)
}

/// The name without the user's span, so that an item that nobody uses is not their dead code.
pub fn generated(ident: &Ident) -> Ident {
    let mut ident = ident.clone();
    ident.set_span(Span::call_site());
    ident
}

/// An identifier that reads like the node's name, for the compiler to show.
pub fn spelt(node: &str) -> Ident {
    let is_word = node.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let word =
        syn::parse_str(if is_word && !node.starts_with(char::is_numeric) { node } else { "" });
    word.unwrap_or_else(|_| type_name(node, Span::call_site()))
}

fn first_valid(candidates: [String; 3], span: Span) -> Ident {
    // `parse_str` would make the compiler report its own error for these.
    let lexes = |name: &&String| {
        !name.starts_with(|c: char| c.is_numeric())
            && !matches!(name.as_str(), "r#" | "r#self" | "r#super" | "r#crate")
    };
    let parsed = candidates.iter().filter(lexes).find_map(|name| syn::parse_str(name).ok());
    let mut ident: Ident = parsed.unwrap_or_else(|| Ident::new("Unnamed", span));
    ident.set_span(span);
    ident
}

/// The narrower of two visibilities, as written `depth` modules further in.
pub fn narrower(first: &Visibility, second: &Visibility, depth: usize) -> TokenStream {
    let up = (0..depth).map(|_| quote!(super));
    let vis = if reach(first) <= reach(second) { first } else { second };
    match vis {
        Visibility::Restricted(restricted) if reach(vis) < ABSOLUTE => {
            let segments = restricted.path.segments.iter().filter(|s| s.ident != "self");
            quote!(pub(in #(#up)::* #(::#segments)*))
        }
        Visibility::Inherited => quote!(pub(in #(#up)::*)),
        _ => quote!(#vis),
    }
}

const ABSOLUTE: usize = 1_000;

/// Grows with how far an item can be seen. Paths from the crate's root start at `ABSOLUTE`.
fn reach(vis: &Visibility) -> usize {
    match vis {
        Visibility::Inherited => 0,
        Visibility::Restricted(restricted) => {
            let segments = &restricted.path.segments;
            if segments.first().is_some_and(|first| first.ident == "crate") {
                2 * ABSOLUTE - segments.len()
            } else {
                segments.iter().filter(|segment| segment.ident == "super").count()
            }
        }
        _ => usize::MAX,
    }
}
