//! The `Stored` impl, which holds when every field has serde.

use std::collections::HashSet;

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Generics, parse_quote};

use super::{Part, Slot, removals, schemas};
use crate::model::Model;

pub(super) fn emit(
    model: &Model,
    slots: &[Slot],
    parts: &[Part],
    generics: &Generics,
) -> TokenStream {
    let (root, private, state) = (&model.root, model.private(), &model.ident);
    let mut generics = generics.clone();
    let mut codecs = TokenStream::new();
    let (mut rule, mut bounds) = (Vec::new(), HashSet::new());
    for slot in slots {
        let (merger, ty) = (&slot.rule, &slot.field.ty);
        let codec = if slot.field.serde.custom.is_some() && slot.field.is_whole() {
            codecs.extend(forwarded_codec(model, slot));
            let (carrier, (_, arguments, _)) = (&slot.carrier, slot.generics.split_for_impl());
            quote!(#carrier #arguments)
        } else {
            quote!(#private::Serde)
        };
        let bound = quote!(for<'__a> #merger: #private::StoredRule<'__a, #ty, #codec>);
        if bounds.insert(bound.to_string()) {
            generics.make_where_clause().predicates.push(parse_quote!(#bound));
        }
        rule.push(quote!(<#merger as #private::StoredRule<'static, #ty, #codec>>));
    }
    for Part { ty, .. } in parts {
        generics.make_where_clause().predicates.push(parse_quote!(for<'__a> #ty: #root::Stored));
    }
    let part_variant = Vec::from_iter(parts.iter().map(|part| &part.variant));
    let part = Vec::from_iter(parts.iter().map(|part| part.as_trait(model, "Stored")));
    let part_value = Vec::from_iter(parts.iter().map(|part| part.get(quote!(self))));
    let arms = |body: &dyn Fn(&Part, &TokenStream) -> TokenStream| {
        TokenStream::from_iter(
            parts.iter().zip(&part).map(|(part, stored)| part.arm(body(part, stored))),
        )
    };
    let part_encodes = arms(&|part, stored| {
        let value = part.get(quote!(self));
        quote!(#stored::__encode_field(#value, __field))
    });
    let part_decodes = arms(&|part, stored| {
        let value = part.get_mut(quote!(self));
        quote!(#stored::__decode_field(#value, __field, __json))
    });
    let part_ops = arms(
        &|Part { variant, .. }, stored| quote!(#stored::__decode_op(__field, __json).map(__Ops::#variant)),
    );
    let describe = schemas::emit(model, slots, parts);
    let entries = removals::stored(model, slots, &rule, parts);
    let (params, arguments, bounds) = generics.split_for_impl();
    let variant: Vec<_> = slots.iter().map(|slot| &slot.variant).collect();
    let index: Vec<_> = slots.iter().map(|slot| slot.index).collect();
    let field: Vec<_> = slots.iter().map(|slot| &slot.field.ident).collect();
    let usize = quote!(::core::primitive::usize);
    quote! {
        #codecs

        #[automatically_derived]
        impl #params #root::Stored for #state #arguments #bounds {
            #[inline]
            fn __encode_field(&self, __field: #usize) -> #private::Coded<#private::Value> {
                match __field {
                    #(#index => #rule::encode_field(&self.#field),)*
                    #part_encodes
                    _ => #private::no_such_field(),
                }
            }

            #[inline]
            fn __decode_field(&mut self, __field: #usize, __json: &#private::Value) -> #private::Coded<()> {
                match __field {
                    #(#index => #rule::decode_field(&mut self.#field, __json),)*
                    #part_decodes
                    _ => #private::no_such_field(),
                }
            }

            #[inline]
            fn __encode_op(__op: &Self::Op) -> #private::Coded<#private::Value> {
                match &__op.0 {
                    #(__Ops::#variant(__op) => #rule::encode_op(__op),)*
                    #(__Ops::#part_variant(__op) => #part::__encode_op(__op),)*
                    __Ops::Never(__never) => __never.reached(),
                }
            }

            #[inline]
            fn __decode_op(__field: #usize, __json: &#private::Value) -> #private::Coded<Self::Op> {
                let __op: #private::Coded<__Ops #arguments> = match __field {
                    #(#index => #rule::decode_op(__json).map(__Ops::#variant),)*
                    #part_ops
                    _ => #private::no_such_field(),
                };
                __op.map(__Op)
            }

            #entries
            #describe

            #[inline]
            fn __change(&self, __op: &Self::Op, __undo: &Self::Undo) -> #private::Coded<#root::Change> {
                match (&__op.0, &__undo.0) {
                    #((__Ops::#variant(__op), __Undos::#variant(__undo)) => #rule::change(&self.#field, __op, __undo),)*
                    #((__Ops::#part_variant(__op), __Undos::#part_variant(__undo)) => #part::__change(#part_value, __op, __undo),)*
                    _ => #private::no_such_field(),
                }
            }
        }
    }
}

/// A codec that calls the functions named in `#[serde(with = ..)]`.
fn forwarded_codec(model: &Model, slot: &Slot) -> TokenStream {
    let (private, carrier, ty) = (model.private(), &slot.carrier, &slot.field.ty);
    let serde = quote!(#private::serde);
    let mut generics = slot.generics.clone();
    let predicates = &mut generics.make_where_clause().predicates;
    for param in slot.generics.type_params().map(|param| &param.ident) {
        predicates.push(parse_quote!(#param: #serde::Serialize + #serde::de::DeserializeOwned));
    }
    let serialize = slot.field.serde.serialize.clone().unwrap_or_else(|| {
        predicates.push(parse_quote!(for<'__a> #ty: #serde::Serialize));
        parse_quote!(#serde::Serialize::serialize)
    });
    let deserialize = slot.field.serde.deserialize.clone().unwrap_or_else(|| {
        predicates.push(parse_quote!(for<'__a> #ty: #serde::Deserialize<'__a>));
        parse_quote!(#serde::Deserialize::deserialize)
    });
    let (params, arguments, bounds) = generics.split_for_impl();
    quote! {
        impl #params #private::ValueCodec<#ty> for #carrier #arguments #bounds {
            fn serialize<__S: #serde::Serializer>(
                __value: &#ty,
                __to: __S,
            ) -> ::core::result::Result<__S::Ok, __S::Error> {
                #serialize(__value, __to)
            }

            fn deserialize<'__de, __D: #serde::Deserializer<'__de>>(
                __from: __D,
            ) -> ::core::result::Result<#ty, __D::Error> {
                #deserialize(__from)
            }
        }
    }
}
