//! The module of write types and owner markers.

use std::collections::BTreeSet;

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::{GenericParam, Ident};

use super::Slot;
use crate::model::{Model, Reducer, Removal};
use crate::names::{self, generated};

pub(super) fn emit(model: &Model, slots: &[Slot]) -> TokenStream {
    let Model { ident, vis, module, .. } = model;
    let doc = format!("The writes that nodes can make to `{ident}`.");
    let writes = slots.iter().map(|slot| write_type(model, slot));
    let owners = submodule(
        "owner",
        "Markers by which owners, and listed writers and readers, are added to a graph.",
        markers(model),
    );
    let resets = slots.iter().filter(|slot| slot.field.reset_by.is_some()).map(|slot| {
        let doc = format!("Returns `{}` to its initial value.", slot.field.name);
        side_write(model, slot, &doc, TokenStream::new())
    });
    let resets = submodule("reset", "Writes that empty a gather.", resets.collect());
    let removals = slots.iter().filter_map(|slot| removal(model, slot));
    let removals = submodule("remove", "Writes that remove a key or an item.", removals.collect());
    let names = shown_names(model);
    quote! {
        #[doc = #doc]
        #vis mod #module {
            #(#writes)*
            #owners
            #resets
            #removals
            #names
        }
    }
}

fn submodule(name: &str, doc: &str, items: TokenStream) -> Option<TokenStream> {
    let name = format_ident!("{name}");
    (!items.is_empty()).then(|| quote!(#[doc = #doc] pub mod #name { #items }))
}

/// Types that stand for fields and nodes in the compiler's messages.
fn shown_names(model: &Model) -> TokenStream {
    let fields = model.fields.iter().filter(|field| field.parties().next().is_some());
    let fields = fields.map(|field| generated(&field.ident));
    let nodes = BTreeSet::from_iter(model.owners().into_iter().map(|n| names::spelt(&n.value())));
    let nodes = nodes.into_iter();
    quote! {
        #[doc(hidden)]
        pub mod field { #(pub enum #fields {})* }
        #[doc(hidden)]
        pub mod node { #(pub enum #nodes {})* }
    }
}

/// The parameters of a write type, and the same as arguments. They are renamed, since a field `t: T`
/// would otherwise give `struct T<T>`.
fn parameters(slot: &Slot) -> (TokenStream, TokenStream) {
    let arguments: Vec<Ident> =
        (0..slot.generics.params.len()).map(|at| format_ident!("__P{at}")).collect();
    let params = slot.generics.params.iter().zip(&arguments).map(|(param, name)| match param {
        GenericParam::Const(syn::ConstParam { ty, .. }) => quote!(const #name: #ty),
        _ => quote!(#name),
    });
    (quote!(<#(#params),*>), quote!(<#(#arguments),*>))
}

fn write_type(model: &Model, slot: &Slot) -> TokenStream {
    let (private, field) = (model.private(), slot.field);
    let name = generated(&field.write_type);
    let vis = names::narrower(&field.vis, &model.vis, 1);
    let (params, arguments) = parameters(slot);
    let this = quote!(#name #arguments);
    let key = slot.is_keyed().then(|| quote!(pub <#this as #private::Channel>::Key,));
    let bound = slot.is_generic().then(|| quote!(where #this: #private::Channel));
    let doc = match field.rule() {
        Some(Reducer::Append | Reducer::Union) => "Adds one item to",
        Some(Reducer::MergeMap) => "Puts one key and value in",
        Some(Reducer::OwnKey) => "Puts a value, under the writing node's name, in",
        Some(Reducer::Reports(_)) => "Files the writing task's report in",
        Some(Reducer::Messages) => "Adds a message, or replaces the one with its id, in",
        Some(Reducer::ById) => "Adds an item, or replaces the one with its id, in",
        None | Some(Reducer::LastWriteWins(_)) => "Sets",
        Some(_) => "Folds a value into",
    };
    let doc = format!("{doc} `{}.{}`.", model.ident, field.name);
    let field_docs = &field.docs;
    quote! {
        #[doc = #doc]
        #[doc = ""]
        #(#field_docs)*
        #[must_use = "a write takes effect only when a node returns it"]
        #vis struct #name #params (#key pub <#this as #private::Channel>::Item) #bound;
    }
}

fn removal(model: &Model, slot: &Slot) -> Option<TokenStream> {
    let (private, field) = (model.private(), slot.field);
    let doc = |what: &str| format!("Removes {what} from `{}`.", field.name);
    let (doc, held) = match field.removal()? {
        Removal::Id => {
            let body = quote!((pub ::std::string::String));
            return Some(side_write(model, slot, &doc("the item with this id"), body));
        }
        Removal::OwnKey => {
            return Some(side_write(
                model,
                slot,
                &doc("the writing node's entry"),
                TokenStream::new(),
            ));
        }
        Removal::Key => (doc("this key"), quote!(Key)),
        Removal::Item => (doc("this item"), quote!(Item)),
    };
    let (name, vis) = (generated(&field.write_type), names::narrower(&field.vis, &model.vis, 2));
    let (params, arguments) = parameters(slot);
    let bound = slot.is_generic().then(|| quote!(where super::#name #arguments: #private::Channel));
    Some(quote! {
        #[doc = #doc]
        #[must_use = "a write takes effect only when a node returns it"]
        #vis struct #name #params (pub <super::#name #arguments as #private::Channel>::#held) #bound;
    })
}

fn side_write(model: &Model, slot: &Slot, doc: &str, body: TokenStream) -> TokenStream {
    let name = generated(&slot.field.write_type);
    let vis = names::narrower(&slot.field.vis, &model.vis, 2);
    quote! {
        #[doc = #doc]
        #[derive(::core::clone::Clone, ::core::fmt::Debug)]
        #vis struct #name #body;
    }
}

fn markers(model: &Model) -> TokenStream {
    let (root, private) = (&model.root, model.private());
    let mut emitted: Vec<Ident> = Vec::new();
    let mut tokens = TokenStream::new();
    for owner in model.owners() {
        let marker = names::type_name(&owner.value(), Span::call_site());
        if emitted.contains(&marker) {
            continue;
        }
        let doc = format!("The node or tool `{}`.", owner.value());
        let name = super::rights::node_name(model, &owner.value());
        tokens.extend(quote! {
            #[doc = #doc]
            #[derive(::core::clone::Clone, ::core::marker::Copy, ::core::fmt::Debug)]
            pub struct #marker;

            impl #marker {
                /// The node's name, for lists of names.
                pub const NAME: &'static ::core::primitive::str = #owner;
            }

            #[automatically_derived]
            impl #private::Marker for #marker {
                type Name = #name;
            }

            #[automatically_derived]
            impl #root::Name for #marker {
                fn name(&self) -> &::core::primitive::str {
                    Self::NAME
                }
            }
        });
        emitted.push(marker);
    }
    tokens
}
