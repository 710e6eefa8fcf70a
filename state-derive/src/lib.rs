//! The derive macro of `state-core`. Depend on that crate, which re-exports and documents it.

mod attr;
mod emit;
mod generics;
mod model;
mod names;
mod serde_attr;
mod valid;

use proc_macro::TokenStream;
use syn::{DeriveInput, parse_macro_input};

/// Implements `State`, and emits a module with one write type per field.
#[proc_macro_derive(State, attributes(owner, reducer, serde, state))]
pub fn derive_state(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    let mut errors = Errors::default();
    // Mistakes are repaired in the model and code is emitted anyway, so that uses of the state
    // add no errors of their own.
    let mut model = model::Model::parse(&input, &mut errors);
    valid::validate(&mut model, &mut errors);
    let mut output = emit::emit(&model);
    output.extend(errors.0.iter().map(syn::Error::to_compile_error));
    output.into()
}

/// Every mistake found, to be reported together.
#[derive(Default)]
struct Errors(Vec<syn::Error>);

impl Errors {
    fn add(&mut self, tokens: impl quote::ToTokens, message: impl std::fmt::Display) {
        self.0.push(syn::Error::new_spanned(tokens, message));
    }
}
