//! Makes each write type usable as a node's result, by the nodes that may write it.

use proc_macro2::TokenStream;
use quote::quote;

use super::{Right, Slot, Target};
use crate::model::{Model, Reducer};

pub(super) fn emit(model: &Model, slot: &Slot, target: &Target) -> TokenStream {
    let (private, module, field) = (model.private(), &model.module, slot.field);
    let (name, rule) = (&field.write_type, slot.as_rule(model));
    let (params, _, bounds) = slot.generics.split_for_impl();
    let write = slot.write_type(model);
    let state = if model.generics.params.is_empty() { model.this() } else { quote!(()) };
    let keyed = slot.is_keyed();
    let parts = if keyed { quote!(self.0, self.1) } else { quote!((), self.0) };
    let mut tokens = quote! {
        #[automatically_derived]
        impl #params #private::Channel for #write #bounds {
            type State = #state;
            type Key = #rule::Key;
            type Item = #rule::Item;
        }
    };
    tokens.extend(debug(slot, &write, &rule, keyed));
    let body = target.push(slot, quote!(#rule::op(#parts)));
    tokens.extend(target.writes(model, slot, &write, body));
    if field.reset_by.is_some() {
        let (write, index) = (quote!(#module::reset::#name), target.index(slot));
        let (declare, body) = (quote!(__set.reset(#index)), quote!(__out.reset(#index)));
        tokens.extend(target.implement(
            model,
            &write,
            Right::to_reset(model, field),
            declare,
            body,
        ));
    }
    if matches!(field.rule(), Some(Reducer::Messages)) && model.generics.params.is_empty() {
        tokens.extend(message_list(model, slot));
    }
    tokens
}

impl Target {
    /// The field's index in the manifest of the target.
    pub fn index(&self, slot: &Slot) -> TokenStream {
        let (part, index) = (&self.part, slot.index);
        quote!(#part::__offset() + #index)
    }

    pub fn push(&self, slot: &Slot, op: TokenStream) -> TokenStream {
        let (part, variant) = (&self.part, &slot.variant);
        quote!(__out.push(#part::__lift(__Op(__Ops::#variant(#op)))))
    }

    /// Implements `Writes` for a type that writes the field, for those who may.
    pub fn writes(
        &self,
        model: &Model,
        slot: &Slot,
        write: &TokenStream,
        body: TokenStream,
    ) -> TokenStream {
        let index = self.index(slot);
        self.implement(
            model,
            write,
            Right::to_write(model, slot.field),
            quote!(__set.write(#index)),
            body,
        )
    }

    fn implement(
        &self,
        model: &Model,
        write: &TokenStream,
        right: Option<Right>,
        declare: TokenStream,
        body: TokenStream,
    ) -> TokenStream {
        let (root, private, state) = (&model.root, model.private(), &self.state);
        let generics = self.for_node(right);
        let (params, _, bounds) = generics.split_for_impl();
        quote! {
            #[automatically_derived]
            impl #params #root::Writes<#state, __N> for #write #bounds {
                fn declare(__set: &mut #private::WriteSet) {
                    #declare;
                }
                fn write(self, __out: &mut #private::Output<#state>) {
                    #body;
                }
            }
        }
    }
}

fn message_list(model: &Model, slot: &Slot) -> TokenStream {
    let (private, write, index) = (model.private(), slot.write_type(model), slot.index);
    let (field, ty) = (&slot.field.ident, &slot.field.ty);
    quote! {
        #[automatically_derived]
        impl #private::MessageList for #write {
            type List = #ty;
            const FIELD: ::core::primitive::usize = #index;
            fn list(__state: &Self::State) -> &Self::List {
                &__state.#field
            }
            fn put(__message: Self::Item) -> Self {
                Self(__message)
            }
        }
    }
}

/// `Debug` where the value has it. The unused lifetime keeps a false bound from being an error.
fn debug(slot: &Slot, write: &TokenStream, rule: &TokenStream, keyed: bool) -> TokenStream {
    let (params, _, bounds) = slot.generics.split_for_impl();
    let bounds = bounds.into_iter().flat_map(|bounds| &bounds.predicates);
    let key = keyed.then(|| quote!(for<'__a> #rule::Key: ::core::fmt::Debug));
    let name = slot.field.write_type.to_string();
    let value = keyed.then(|| quote!(.field(&self.1)));
    quote! {
        #[automatically_derived]
        impl #params ::core::fmt::Debug for #write
        where #(#bounds,)* for<'__a> #rule::Item: ::core::fmt::Debug, #key
        {
            #[inline]
            fn fmt(&self, __f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                __f.debug_tuple(#name).field(&self.0) #value .finish()
            }
        }
    }
}
