//! The method of `Stored` that describes a field to schemars, with the `schemars` feature.

use proc_macro2::TokenStream;
use quote::quote;

use super::{Part, Slot};
use crate::model::Model;

pub(super) fn emit(model: &Model, slots: &[Slot], parts: &[Part]) -> TokenStream {
    let private = model.private();
    let fields = slots.iter().map(|slot| {
        let (index, field, ty) = (slot.index, slot.field, &slot.field.ty);
        let docs =
            field.docs.iter().filter_map(|doc| Some(&doc.meta.require_name_value().ok()?.value));
        let of = |ty: TokenStream| quote!(<#private::Probe<(), #ty>>::schema(__generator));
        let (rule, value) = (slot.as_rule(model), of(quote!(#ty)));
        let write = of(quote!(#rule::Item));
        let schema = match field.is_whole() {
            // Its JSON is that of the user's functions, which the type's schema does not describe.
            _ if field.serde.custom.is_some() => quote!(::core::option::Option::None),
            true => value,
            false => quote!(if __of_write { #write } else { #value }),
        };
        quote!(#index => #private::Described { docs: &[#(#docs),*], schema: #schema },)
    });
    let parts = parts.iter().map(|part| {
        let stored = part.as_trait(model, "Stored");
        part.arm(quote!(#stored::__describe(__field, __of_write, __generator)))
    });
    quote! { #private::if_schemars! {
        #[inline]
        fn __describe(
            __field: ::core::primitive::usize,
            __of_write: ::core::primitive::bool,
            __generator: &mut #private::SchemaGenerator,
        ) -> #private::Described {
            use #private::NoSchema as _;
            match __field {
                #(#fields)*
                #(#parts)*
                _ => ::core::default::Default::default(),
            }
        }
    } }
}
