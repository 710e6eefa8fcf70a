//! Who may write, reset and read each field, as the compiler checks it.
//!
//! ```text
//! impl MayWrite<NodeName<HASH_OF_WRITER>, ..> for gate::field::ship {}
//! impl<S, N: Marker> Writes<S, N> for gate::Ship where gate::field::ship: MayWrite<N::Name, ..> { .. }
//! ```

use std::hash::{DefaultHasher, Hash, Hasher};

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::{Generics, parse_quote};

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

/// A right to a field that only some have.
pub(super) struct Right<'a> {
    model: &'a Model,
    field: &'a Field,
    holders: &'a [Party],
    /// The library's trait, and the further types that its message names.
    name: String,
    shown: TokenStream,
}

impl<'a> Right<'a> {
    pub fn to_write(model: &'a Model, field: &'a Field) -> Option<Self> {
        match &field.owner {
            Some(owner) => Self::sole(model, field, &owner.value, "MayWrite"),
            None => Self::listed(model, field, field.writers(), "MayWriteListed".into()),
        }
    }

    pub fn to_reset(model: &'a Model, field: &'a Field) -> Option<Self> {
        Self::sole(model, field, &field.reset_by.as_ref()?.value, "MayReset")
    }

    pub fn to_read(model: &'a Model, field: &'a Field) -> Option<Self> {
        Self::listed(model, field, &field.readers, "MayRead".into())
    }

    fn listed(
        model: &'a Model,
        field: &'a Field,
        holders: &'a [Party],
        name: String,
    ) -> Option<Self> {
        let is_limited = !holders.is_empty() && !field.faulty;
        is_limited.then_some(Self { model, field, holders, name, shown: TokenStream::new() })
    }

    fn sole(model: &'a Model, field: &'a Field, holder: &'a Party, name: &str) -> Option<Self> {
        let holders = std::slice::from_ref(holder);
        let Party::Node(node) = holder else {
            return Self::listed(model, field, holders, format!("{name}Input"));
        };
        let (module, spelt) = (&model.module, names::spelt(&node.value()));
        let marker = names::type_name(&node.value(), Span::call_site());
        let shown = quote!(#module::node::#spelt, #module::owner::#marker);
        Some(Self { shown, ..Self::listed(model, field, holders, name.into())? })
    }

    /// The field's type, and the trait that it has if this name has the right.
    fn held_by(&self, holder: TokenStream) -> (TokenStream, TokenStream) {
        let (private, module, field) =
            (self.model.private(), &self.model.module, &self.field.ident);
        let (name, shown) = (format_ident!("{}", self.name), &self.shown);
        (quote!(#module::field::#field), quote!(#private::#name<#holder, #shown>))
    }

    /// Limits the parameter `__N` to its holders.
    pub fn limit(&self, generics: &mut Generics) {
        let private = self.model.private();
        let (field, right) = self.held_by(quote!(<__N as #private::Marker>::Name));
        let predicates = &mut generics.make_where_clause().predicates;
        predicates.push(parse_quote!(__N: #private::Marker));
        predicates.push(parse_quote!(#field: #right));
    }

    fn grant(&self, holder: &Party) -> TokenStream {
        let root = &self.model.root;
        let (field, right) = self.held_by(match holder {
            Party::Input => quote!(#root::Input),
            Party::Node(node) => node_name(self.model, &node.value()),
        });
        quote!(impl #right for #field {})
    }
}

pub(super) fn grants(model: &Model, field: &Field) -> TokenStream {
    let rights =
        [Right::to_write, Right::to_reset, Right::to_read].map(|right| right(model, field));
    rights
        .iter()
        .flatten()
        .flat_map(|right| right.holders.iter().map(|holder| right.grant(holder)))
        .collect()
}
