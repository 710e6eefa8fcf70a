//! The `State` impl: the manifest, and the dispatch from an operation to its field's rule.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Generics;

use super::Slot;
use crate::model::{Declared, Model, Party, Reducer};

pub(super) fn emit(model: &Model, slots: &[Slot], generics: &Generics) -> TokenStream {
    let (root, private, state) = (&model.root, model.private(), &model.ident);
    let (params, arguments, bounds) = generics.split_for_impl();
    let name = state.to_string();
    let rows = slots.iter().map(|slot| manifest_row(model, slot));
    let variant: Vec<_> = slots.iter().map(|slot| &slot.variant).collect();
    let index: Vec<_> = slots.iter().map(|slot| slot.index).collect();
    let field: Vec<_> = slots.iter().map(|slot| &slot.field.ident).collect();
    let rule: Vec<_> = slots.iter().map(|slot| slot.as_rule(model)).collect();
    let meta_writes = slots
        .iter()
        .filter(|slot| matches!(slot.field.rule(), Some(Reducer::Messages | Reducer::Reports(_))))
        .map(|slot| {
            let (Slot { index, variant, .. }, rule) = (slot, slot.as_rule(model));
            quote!(#index => #rule::meta_write(__meta).map(__Ops::#variant),)
        });
    let swaps = slots
        .iter()
        .filter(|slot| slot.field.reset_by.is_some() || slot.field.per_run)
        .map(|slot| {
            let (index, field) = (slot.index, &slot.field.ident);
            quote!(#index => ::core::mem::swap(&mut self.#field, &mut __other.#field),)
        });
    // A variant that cannot exist uses every parameter, and gives a struct with no fields a match.
    let never = quote!(Never(#private::Never<#state #arguments>));
    let (view, winning_defaults) = (super::reads::view_type(model), winning_defaults(model, slots));
    let usize = quote!(::core::primitive::usize);
    quote! {
        // Private enums inside public structs, so that no private field type is exposed.
        pub struct __Op #params (__Ops #arguments) #bounds;
        pub struct __Undo #params (__Undos #arguments) #bounds;
        enum __Ops #params #bounds { #(#variant(#rule::Op),)* #never }
        enum __Undos #params #bounds { #(#variant(#rule::Undo),)* #never }

        #[automatically_derived]
        impl #params #root::State for #state #arguments #bounds {
            const MANIFEST: #root::Manifest = #private::manifest(#name, &[#(#rows),*]);

            type Op = __Op #arguments;
            type Undo = __Undo #arguments;
            type View<__R> = #view;

            #[inline]
            fn __field(__op: &__Op #arguments) -> #usize {
                match &__op.0 {
                    #(__Ops::#variant(_) => #index,)*
                    __Ops::Never(__never) => __never.reached(),
                }
            }

            #[inline]
            fn __copy(__op: &__Op #arguments) -> __Op #arguments {
                match &__op.0 {
                    #(__Ops::#variant(__op) => __Op(__Ops::#variant(::core::clone::Clone::clone(__op))),)*
                    __Ops::Never(__never) => __never.reached(),
                }
            }

            #[inline]
            fn __apply(
                &mut self,
                __op: __Op #arguments,
                __cx: &mut #private::Merging<'_>,
            ) -> #private::Merged<__Undo #arguments> {
                let __undo: #private::Merged<__Undos #arguments> = match __op.0 {
                    #(__Ops::#variant(__op) => #rule::apply(&mut self.#field, __op, __cx).map(__Undos::#variant),)*
                    __Ops::Never(__never) => ::core::result::Result::Ok(__Undos::Never(__never)),
                };
                __undo.map(__Undo)
            }

            #[inline]
            fn __undo(&mut self, __undo: __Undo #arguments, __memos: &mut #private::Memos) {
                match __undo.0 {
                    #(__Undos::#variant(__undo) => #rule::undo(&mut self.#field, __undo, __memos, #index),)*
                    __Undos::Never(__never) => __never.reached(),
                }
            }

            #[inline]
            fn __meta_write(__field: #usize, __meta: #private::MetaWrite) -> ::core::option::Option<__Op #arguments> {
                let __op: ::core::option::Option<__Ops #arguments> = match __field {
                    #(#meta_writes)*
                    _ => ::core::option::Option::None,
                };
                __op.map(__Op)
            }

            #[inline]
            fn __swap(&mut self, __other: &mut Self, __field: #usize) {
                match __field {
                    #(#swaps)*
                    _ => {}
                }
            }

            #winning_defaults
        }
    }
}

/// Only a state with a `min` or a `max` has this method. The others keep the trait's.
fn winning_defaults(model: &Model, slots: &[Slot]) -> Option<TokenStream> {
    let (root, private) = (&model.root, model.private());
    let checks = Vec::from_iter(slots.iter().filter_map(|slot| {
        let (index, field, ty) = (slot.index, &slot.field.ident, &slot.field.ty);
        let merge = match slot.field.rule()? {
            Reducer::Min => quote!(#root::Merge::Min),
            Reducer::Max => quote!(#root::Merge::Max),
            _ => return None,
        };
        Some(quote! {
            let __is_default = <#private::Probe<(), #ty>>::is_default(&self.#field);
            if #private::can_beat_a_write(#merge, &self.#field, __is_default) {
                __found.push(#index);
            }
        })
    }));
    (!checks.is_empty()).then(|| {
        quote! {
            fn __winning_defaults(&self) -> ::std::vec::Vec<::core::primitive::usize> {
                use #private::NoDefault as _;
                let mut __found = ::std::vec::Vec::new();
                #(#checks)*
                __found
            }
        }
    })
}

fn manifest_row(model: &Model, slot: &Slot) -> TokenStream {
    let (root, private, field) = (&model.root, model.private(), slot.field);
    let merge = match field.rule() {
        None if field.owner.is_some() => quote!(Owned),
        None if field.overwrite.is_some() => quote!(Overwrite),
        None => quote!(Plain),
        Some(Reducer::Append) => quote!(Append),
        Some(Reducer::MergeMap) => quote!(MergeMap),
        Some(Reducer::OwnKey) => quote!(OwnKey),
        Some(Reducer::Reports(_)) => quote!(Reports),
        Some(Reducer::Messages) => quote!(Messages),
        Some(Reducer::Sum) => quote!(Sum),
        Some(Reducer::Max) => quote!(Max),
        Some(Reducer::Min) => quote!(Min),
        Some(Reducer::Union) => quote!(Union),
        Some(Reducer::With { .. }) => quote!(Custom),
        Some(Reducer::LastWriteWins(_)) => quote!(LastWriteWins),
    };
    let option = |text: Option<String>| match text {
        Some(text) => quote!(::core::option::Option::Some(#text)),
        None => quote!(::core::option::Option::None),
    };
    let party = |party: &Option<Declared<Party>>| option(party.as_ref().map(|p| p.value.name()));
    let [owner, reset_by, opened_by] = [&field.owner, &field.reset_by, &field.opened_by].map(party);
    let (reporters, reason) = match field.rule() {
        Some(Reducer::Reports(list)) => (list.as_slice(), None),
        Some(Reducer::LastWriteWins(reason)) => (&[][..], Some(reason.clone())),
        _ => (&[][..], None),
    };
    let (name, reason) = (&field.name, option(reason));
    let mut row = quote! {
        #private::field(
            #name, #root::Merge::#merge, #owner, #reset_by, #opened_by, &[#(#reporters),*], #reason,
        )
    };
    if field.per_run {
        row = quote!(#private::per_run(#row));
    }
    if !field.readers.is_empty() {
        let readers = field.readers.iter().map(Party::name);
        row = quote!(#private::read_by(&[#(#readers),*], #row));
    }
    let Some(Reducer::With { function, .. }) = field.rule() else { return row };
    // Without its path, so that moving the function is no change of rule.
    let function = function.segments.last().map(|last| last.ident.to_string()).unwrap_or_default();
    quote!(#private::folded_by(#function, #row))
}
