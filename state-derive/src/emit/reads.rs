//! Makes each write type usable in a read set, and gives `Reads` a method for each field.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Generics, parse_quote};

use super::{Part, Right, Slot, Target};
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

pub(super) fn emit(
    model: &Model,
    slots: &[Slot],
    parts: &[Part],
    state_generics: &Generics,
) -> TokenStream {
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
    let target = Target::new(model, state_generics);
    let read_sets = slots.iter().map(|slot| read_set(model, slot, &target));
    // A part has a view of its own, under the same read set.
    let part = Vec::from_iter(parts.iter().map(|part| names::generated(&part.field.ident)));
    let part_vis = parts.iter().map(|part| &part.field.vis);
    let part_view = Vec::from_iter(
        parts.iter().map(|Part { ty, .. }| quote!(<#ty as #root::State>::View<__R>)),
    );
    let get_part = parts.iter().map(|part| part.get(quote!(__state)));
    quote! {
        pub struct __View #params #bounds {
            #(#part: #part_view,)*
            __snapshot: #private::Shared<#state>,
            __reads: ::core::marker::PhantomData<fn() -> __R>,
        }

        #[automatically_derived]
        impl #params #private::View<#state> for #view #bounds {
            fn __of(__snapshot: #private::Shared<#state>) -> Self {
                Self {
                    #(#part: #private::View::__of(::core::clone::Clone::clone(&__snapshot).part(|__state| #get_part)),)*
                    __snapshot,
                    __reads: ::core::marker::PhantomData,
                }
            }

            fn __snapshot(&self) -> &#private::Shared<#state> {
                &self.__snapshot
            }
        }

        impl #params #view #bounds {
            #(#methods)*
            #(#part_vis fn #part(&self) -> &#part_view { &self.#part })*
        }
        #(#read_sets)*
    }
}

fn read_set(model: &Model, slot: &Slot, target: &Target) -> TokenStream {
    let (root, Target { state, part, .. }) = (&model.root, target);
    let (write, index) = (slot.write_type(model), slot.index);
    let generics = target.for_node(Right::to_read(model, slot.field));
    let (params, _, bounds) = generics.split_for_impl();
    quote! {

        #[automatically_derived]
        impl #params #root::ReadSet<#state, __N> for #write #bounds {
            fn declare(__fields: &mut ::std::vec::Vec<::core::primitive::usize>) {
                __fields.push(#part::__offset() + #index);
            }
        }
    }
}
