//! The `State` impl: the manifest, and the dispatch from an operation to its field's rule.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Generics;

use super::Slot;
use crate::model::{Model, Reducer};

pub(super) fn emit(model: &Model, slots: &[Slot], generics: &Generics) -> TokenStream {
    let (root, private, state) = (&model.root, model.private(), &model.ident);
    let (params, arguments, bounds) = generics.split_for_impl();
    let manifest = super::manifest::emit(model, slots);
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
            const MANIFEST: #root::Manifest = #manifest;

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
