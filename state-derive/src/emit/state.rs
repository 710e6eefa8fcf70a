//! The `State` impl: the manifest, and the dispatch from an operation to its field's rule.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Generics;

use super::{Part, Slot, checks, manifest, removals};
use crate::model::{Model, Reducer};

pub(super) fn emit(
    model: &Model,
    slots: &[Slot],
    parts: &[Part],
    generics: &Generics,
) -> TokenStream {
    let (root, private, state) = (&model.root, model.private(), &model.ident);
    let (params, arguments, bounds) = generics.split_for_impl();
    let (manifest, holds_state) =
        (manifest::emit(model, slots, parts), manifest::holds_state(model));
    let variant: Vec<_> = slots.iter().map(|slot| &slot.variant).collect();
    let index: Vec<_> = slots.iter().map(|slot| slot.index).collect();
    let field: Vec<_> = slots.iter().map(|slot| &slot.field.ident).collect();
    let rule: Vec<_> = slots.iter().map(|slot| slot.as_rule(model)).collect();
    let meta_writes = slots
        .iter()
        .filter(|slot| {
            matches!(
                slot.field.rule(),
                Some(Reducer::Messages | Reducer::ById | Reducer::Reports(_))
            )
        })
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
    let part_variant = Vec::from_iter(parts.iter().map(|part| &part.variant));
    let part_start = Vec::from_iter(parts.iter().map(|part| &part.start));
    let part = Vec::from_iter(parts.iter().map(|part| part.as_trait(model, "State")));
    let part_mut = Vec::from_iter(parts.iter().map(|part| part.get_mut(quote!(self))));
    let part_meta_writes = parts.iter().map(|part| {
        let (state, variant) = (part.as_trait(model, "State"), &part.variant);
        part.arm(quote!(#state::__meta_write(__field, __meta).map(__Ops::#variant)))
    });
    let part_swaps = parts.iter().map(|part| {
        let (own, other) = (part.get_mut(quote!(self)), part.get_mut(quote!(__other)));
        part.arm(quote!(#root::State::__swap(#own, #other, __field)))
    });
    let checks = checks::emit(model, slots, parts);
    let removes = removals::removes(model, slots, parts);
    // A variant that cannot exist uses every parameter, and gives a struct with no fields a match.
    let never = quote!(Never(#private::Never<#state #arguments>));
    let (view, winning_defaults) =
        (super::reads::view_type(model), winning_defaults(model, slots, parts));
    let usize = quote!(::core::primitive::usize);
    quote! {
        // Private enums inside public structs, so that no private field type is exposed.
        pub struct __Op #params (__Ops #arguments) #bounds;
        pub struct __Undo #params (__Undos #arguments) #bounds;
        enum __Ops #params #bounds { #(#variant(#rule::Op),)* #(#part_variant(#part::Op),)* #never }
        enum __Undos #params #bounds { #(#variant(#rule::Undo),)* #(#part_variant(#part::Undo),)* #never }

        #holds_state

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
                    #(__Ops::#part_variant(__op) => #part_start + #part::__field(__op),)*
                    __Ops::Never(__never) => __never.reached(),
                }
            }

            #[inline]
            fn __copy(__op: &__Op #arguments) -> __Op #arguments {
                match &__op.0 {
                    #(__Ops::#variant(__op) => __Op(__Ops::#variant(::core::clone::Clone::clone(__op))),)*
                    #(__Ops::#part_variant(__op) => __Op(__Ops::#part_variant(#part::__copy(__op))),)*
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
                    #(__Ops::#part_variant(__op) => #part::__apply(#part_mut, __op, __cx).map(__Undos::#part_variant),)*
                    __Ops::Never(__never) => ::core::result::Result::Ok(__Undos::Never(__never)),
                };
                __undo.map(__Undo)
            }

            #[inline]
            fn __undo(&mut self, __undo: __Undo #arguments, __memos: &mut #private::Memos, __offset: #usize) {
                match __undo.0 {
                    #(__Undos::#variant(__undo) => #rule::undo(&mut self.#field, __undo, __memos, __offset + #index),)*
                    #(__Undos::#part_variant(__undo) => #part::__undo(#part_mut, __undo, __memos, __offset + #part_start),)*
                    __Undos::Never(__never) => __never.reached(),
                }
            }

            #[inline]
            fn __meta_write(__field: #usize, __meta: #private::MetaWrite) -> ::core::option::Option<__Op #arguments> {
                let __op: ::core::option::Option<__Ops #arguments> = match __field {
                    #(#meta_writes)*
                    #(#part_meta_writes)*
                    _ => ::core::option::Option::None,
                };
                __op.map(__Op)
            }

            #[inline]
            fn __swap(&mut self, __other: &mut Self, __field: #usize) {
                match __field {
                    #(#swaps)*
                    #(#part_swaps)*
                    _ => {}
                }
            }

            #winning_defaults
            #removes
            #checks
        }
    }
}

/// Only a state with a `min`, a `max` or a part has this method. The others keep the trait's.
fn winning_defaults(model: &Model, slots: &[Slot], parts: &[Part]) -> Option<TokenStream> {
    let (root, private) = (&model.root, model.private());
    let mut checks = Vec::from_iter(slots.iter().filter_map(|slot| {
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
    checks.extend(parts.iter().map(|part| {
        let (start, own) = (&part.start, part.get(quote!(self)));
        quote!(for __field in #root::State::__winning_defaults(#own) { __found.push(#start + __field); })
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
