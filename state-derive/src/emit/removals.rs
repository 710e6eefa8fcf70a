//! Writes that remove a key or an item, and writes that rest on a version.

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse_quote;

use super::{Part, Slot, Target};
use crate::model::{Model, Removal};

pub(super) fn emit(model: &Model, slot: &Slot, target: &Target) -> TokenStream {
    let Some(removal) = slot.field.removal() else { return TokenStream::new() };
    let (private, module, name) = (model.private(), &model.module, &slot.field.write_type);
    let (rule, index, mut target) = (slot.as_rule(model), target.index(slot), target.clone());
    let (_, arguments, _) = slot.generics.split_for_impl();
    let arguments = matches!(removal, Removal::Key | Removal::Item).then_some(arguments);
    let write = quote!(#module::remove::#name #arguments);
    let push = target.push(slot, quote!(__op));
    let push_any =
        |op: TokenStream| quote!(if let ::core::option::Option::Some(__op) = #op { #push });
    let body = match removal {
        Removal::Id => quote!(__out.meta_write(#index, #private::MetaWrite::Remove(self.0))),
        Removal::Key => push_any(quote!(#rule::remove_key(self.0))),
        Removal::OwnKey => push_any(quote!(#rule::remove_key(()))),
        Removal::Item => {
            // A conflict names the item. The unused lifetime keeps a false bound from being an error.
            let bound = parse_quote!(for<'__a> #rule::Item: ::core::fmt::Debug);
            target.generics.make_where_clause().predicates.push(bound);
            let removal = push_any(quote!(#rule::remove_item(self.0, __shown)));
            quote!(let __shown = ::std::format!("{:?}", self.0); #removal)
        }
    };
    let mut tokens = target.writes(model, slot, &write, body);
    if matches!(removal, Removal::Key | Removal::Id) {
        tokens.extend(if_unchanged(model, slot, &slot.write_type(model), true));
        tokens.extend(if_unchanged(model, slot, &write, removal == Removal::Key));
    }
    tokens
}

fn if_unchanged(model: &Model, slot: &Slot, write: &TokenStream, has_params: bool) -> TokenStream {
    let (root, private, none) = (&model.root, model.private(), syn::Generics::default());
    let (params, _, bounds) = if has_params { &slot.generics } else { &none }.split_for_impl();

    quote! {
        impl #params #write #bounds {
            /// Has the commit refuse this write unless its key or item still has the version `seen`.
            #[inline]
            pub fn if_unchanged(self, seen: #root::Version) -> #root::IfUnchanged<Self> {
                #private::if_unchanged(self, seen)
            }
        }
    }
}

/// A method of `State`, for a state with removals or a part.
pub(super) fn removes(model: &Model, slots: &[Slot], parts: &[Part]) -> Option<TokenStream> {
    let own = slots.iter().filter(|slot| slot.field.removal().is_some()).map(|slot| {
        let (variant, rule) = (&slot.variant, slot.as_rule(model));
        quote!(__Ops::#variant(__op) => #rule::removes(__op),)
    });
    let parts = parts.iter().map(|part| {
        let (variant, state) = (&part.variant, part.as_trait(model, "State"));
        quote!(__Ops::#variant(__op) => #state::__removes(__op),)
    });
    let arms = TokenStream::from_iter(own.chain(parts));
    (!arms.is_empty()).then(|| {
        quote! {
            #[inline]
            fn __removes(__op: &Self::Op) -> ::core::primitive::bool {
                match &__op.0 { #arms _ => false }
            }
        }
    })
}

/// Three methods of `Stored`, for a state with removals or a part. `rules` follow the slots.
pub(super) fn stored(
    model: &Model,
    slots: &[Slot],
    rules: &[TokenStream],
    parts: &[Part],
) -> Option<TokenStream> {
    let (root, private) = (&model.root, model.private());
    let (slots, rule): (Vec<_>, Vec<_>) =
        slots.iter().zip(rules).filter(|(slot, _)| slot.field.removal().is_some()).unzip();
    if slots.is_empty() && parts.is_empty() {
        return None;
    }
    let (index, variant): (Vec<_>, Vec<_>) =
        slots.iter().map(|slot| (slot.index, &slot.variant)).unzip();
    let (part, part_variant): (Vec<_>, Vec<_>) =
        parts.iter().map(|part| (part.as_trait(model, "Stored"), &part.variant)).unzip();
    let part_removals = parts.iter().zip(&part).map(|(part, stored)| {
        let variant = &part.variant;
        part.arm(quote!(#stored::__decode_removal(__field, __json).map(__Ops::#variant).map(__Op)))
    });
    Some(quote! {
        #[inline]
        fn __form(__op: &Self::Op) -> #private::Form {
            match &__op.0 {
                #(__Ops::#variant(__op) => #rule::form(__op),)*
                #(__Ops::#part_variant(__op) => #part::__form(__op),)*
                _ => ::core::default::Default::default(),
            }
        }

        #[inline]
        fn __decode_removal(__field: ::core::primitive::usize, __json: &#private::Value) -> #private::Coded<Self::Op> {
            match __field {
                #(#index => #rule::decode_removal(__json).map(__Ops::#variant).map(__Op),)*
                #(#part_removals)*
                _ => #private::nothing_to_remove(),
            }
        }

        #[inline]
        fn __rest_on(__op: &mut Self::Op, __version: #root::Version) {
            match &mut __op.0 {
                #(__Ops::#variant(__op) => #rule::rest_on(__op, __version),)*
                #(__Ops::#part_variant(__op) => #part::__rest_on(__op, __version),)*
                _ => {}
            }
        }
    })
}
