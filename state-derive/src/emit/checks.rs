//! The methods of `State` that call the user's checks. A state with none, and no part, keeps the trait's.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ExprPath;
use syn::spanned::Spanned;

use super::{Part, Slot};
use crate::model::Model;

pub(super) fn emit(model: &Model, slots: &[Slot], parts: &[Part]) -> Option<TokenStream> {
    let (root, private) = (&model.root, model.private());
    let checked =
        Vec::from_iter(slots.iter().filter_map(|slot| Some((slot, slot.field.check.as_ref()?))));
    if checked.is_empty() && model.checks.is_empty() && parts.is_empty() {
        return None;
    }
    let call = |check: &ExprPath, arguments: TokenStream| quote_spanned!(check.span()=> #private::Verdict::into_checked(#check(#arguments)));
    let own = model.checks.iter().map(|check| call(check, quote!(self)));
    let part_value = parts.iter().map(|part| part.get(quote!(self)));
    let (mut copies, mut transitions) = (TokenStream::new(), TokenStream::new());
    for (Slot { index, field, .. }, check) in checked {
        let field = &field.ident;
        let verdict = call(check, quote!(&__old.#field, &self.#field));
        copies.extend(quote!(#index => __to.#field = ::core::clone::Clone::clone(&self.#field),));
        transitions.extend(quote!(#index => #verdict,));
    }
    for part in parts {
        let (own, old, to) =
            (part.get(quote!(self)), part.get(quote!(__old)), part.get_mut(quote!(__to)));
        copies.extend(part.arm(quote!(#root::State::__copy_field(#own, #to, __field))));
        transitions.extend(part.arm(quote!(#root::State::__check_field(#own, #old, __field))));
    }
    let (usize, ok) = (quote!(::core::primitive::usize), quote!(::core::result::Result::Ok(())));
    Some(quote! {
        #[inline]
        fn __check(&self) -> #private::Checked {
            #(#root::State::__check(#part_value)?;)*
            #(#own?;)*
            #ok
        }

        #[inline]
        fn __copy_field(&self, __to: &mut Self, __field: #usize) {
            match __field { #copies _ => {} }
        }

        #[inline]
        fn __check_field(&self, __old: &Self, __field: #usize) -> #private::Checked {
            match __field { #transitions _ => #ok }
        }
    })
}
