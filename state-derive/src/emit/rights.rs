//! Who may write, reset and read each field, as the compiler checks it.
//!
//! ```text
//! impl Grants<ToWrite, NodeName<HASH_OF_WRITER>> for gate::field::ship {}
//! impl<N: MayWrite<gate::field::ship, ..>> Writes<Gate, N> for gate::Ship { .. }
//! ```

use std::hash::{DefaultHasher, Hash, Hasher};

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};

use crate::model::{Field, Model, Party};
use crate::names;

/// The type that stands for a node's name. One compiler builds all of a program's crates, so they
/// agree on the hash.
pub(super) fn node_name(model: &Model, node: &str) -> TokenStream {
    let (private, mut hasher) = (model.private(), DefaultHasher::new());
    node.hash(&mut hasher);
    let hash = hasher.finish();
    quote!(#private::NodeName<#hash>)
}

pub(super) fn grants(model: &Model, field: &Field) -> TokenStream {
    let (root, private, module, ident) =
        (&model.root, model.private(), &model.module, &field.ident);
    let grant = |right: TokenStream, party: &Party| {
        let name = match party {
            Party::Input => quote!(#root::Input),
            Party::Node(node) => node_name(model, &node.value()),
        };
        quote!(impl #private::Grants<#private::#right, #name> for #module::field::#ident {})
    };
    let owner = field.owner.as_ref().map(|owner| std::slice::from_ref(&owner.value));
    let writes = owner.unwrap_or(field.writers()).iter().map(|party| grant(quote!(ToWrite), party));
    let resets = field.reset_by.iter().map(|party| grant(quote!(ToReset), &party.value));
    let reads = field.readers.iter().map(|party| grant(quote!(ToRead), party));
    writes.chain(resets).chain(reads).collect()
}

/// The bound on the name of whoever writes the field, if it has one. The same goes for the next two.
pub(super) fn to_write(model: &Model, field: &Field) -> Option<TokenStream> {
    match &field.owner {
        Some(owner) => sole(model, field, &owner.value, "MayWrite"),
        None if field.writers().is_empty() => None,
        None => bound(model, field, "MayWriteListed", None),
    }
}

pub(super) fn to_reset(model: &Model, field: &Field) -> Option<TokenStream> {
    sole(model, field, &field.reset_by.as_ref()?.value, "MayReset")
}

pub(super) fn to_read(model: &Model, field: &Field) -> Option<TokenStream> {
    bound(model, field, "MayRead", None).filter(|_| !field.readers.is_empty())
}

fn sole(model: &Model, field: &Field, party: &Party, right: &str) -> Option<TokenStream> {
    let Party::Node(name) = party else {
        return bound(model, field, &format!("{right}Input"), None);
    };
    let (module, node) = (&model.module, names::spelt(&name.value()));
    let marker = names::type_name(&name.value(), Span::call_site());
    bound(model, field, right, Some(quote!(#module::node::#node, #module::owner::#marker)))
}

/// `right` names the library's trait, and `shown` has the further types that its message names.
fn bound(
    model: &Model,
    field: &Field,
    right: &str,
    shown: Option<TokenStream>,
) -> Option<TokenStream> {
    let (private, module, ident) = (model.private(), &model.module, &field.ident);
    let right = format_ident!("{right}");
    (!field.faulty).then(|| quote!(: #private::#right<#module::field::#ident, #shown>))
}
