//! Makes each write type usable in a read set, and gives `Reads` a method for each field.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Generics, parse_quote};

use super::Slot;
use crate::model::Model;
use crate::names;

/// The state's view under the read set `__R`.
pub(super) fn view_type(model: &Model) -> TokenStream {
    let generics = with_read_set(&model.generics);
    let (_, arguments, _) = generics.split_for_impl();
    quote!(__View #arguments)
}

fn with_read_set(generics: &Generics) -> Generics {
    let mut generics = generics.clone();
    generics.params.push(parse_quote!(__R));
    generics
}

pub(super) fn emit(model: &Model, slots: &[Slot], state_generics: &Generics) -> TokenStream {
    let (root, private, state) = (&model.root, model.private(), model.this());
    let (generics, view) = (with_read_set(state_generics), view_type(model));
    let (params, _, bounds) = generics.split_for_impl();
    let methods = slots.iter().map(|slot| {
        let (vis, field, ty) = (&slot.field.vis, &slot.field.ident, &slot.field.ty);
        let (method, write) = (names::generated(field), slot.write_type(model));
        quote! {
            #vis fn #method<__At>(&self) -> &#ty where __R: #private::Includes<#write, __At> {
                &self.__snapshot.#field
            }
        }
    });
    let read_sets = slots.iter().map(|slot| read_set(model, slot, state_generics));
    quote! {
        pub struct __View #params #bounds {
            __snapshot: #root::Snapshot<#state>,
            __reads: ::core::marker::PhantomData<fn() -> __R>,
        }

        #[automatically_derived]
        impl #params #private::View<#state> for #view #bounds {
            fn __of(__snapshot: #root::Snapshot<#state>) -> Self {
                Self { __snapshot, __reads: ::core::marker::PhantomData }
            }

            fn __snapshot(&self) -> &#root::Snapshot<#state> {
                &self.__snapshot
            }
        }

        impl #params #view #bounds { #(#methods)* }
        #(#read_sets)*
    }
}

fn read_set(model: &Model, slot: &Slot, state_generics: &Generics) -> TokenStream {
    let (root, bound) = (&model.root, super::rights::to_read(model, slot.field));
    let (state, write, index) = (model.this(), slot.write_type(model), slot.index);
    let mut generics = state_generics.clone();
    generics.params.push(parse_quote!(__N #bound));
    let (params, _, bounds) = generics.split_for_impl();
    quote! {

        #[automatically_derived]
        impl #params #root::ReadSet<#state, __N> for #write #bounds {
            fn declare(__fields: &mut ::std::collections::BTreeSet<::core::primitive::usize>) {
                __fields.insert(#index);
            }
        }
    }
}
