//! Picks the type that merges a field, and asserts once that it fits.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;

use super::Slot;
use crate::model::{Model, Reducer};

/// The rule that the attributes ask for.
fn declared(model: &Model, slot: &Slot) -> TokenStream {
    let (private, carrier) = (model.private(), &slot.carrier);
    let (_, arguments, _) = slot.generics.split_for_impl();
    match slot.field.rule() {
        None | Some(Reducer::LastWriteWins(_)) => quote!(#private::Whole),
        Some(Reducer::Append) => quote!(#private::Append),
        Some(Reducer::MergeMap) => quote!(#private::MergeMap),
        Some(Reducer::OwnKey) => quote!(#private::OwnKey),
        Some(Reducer::Reports(_)) => quote!(#private::Report),
        Some(Reducer::Messages | Reducer::ById) => quote!(#private::Messages),
        Some(Reducer::Sum) => quote!(#private::Sum),
        Some(Reducer::Max) => quote!(#private::Max),
        Some(Reducer::Min) => quote!(#private::Min<#carrier #arguments>),
        Some(Reducer::Union) => quote!(#private::Union),
        Some(Reducer::With { .. }) => quote!(#private::Custom<#carrier #arguments>),
    }
}

/// A text that two fields share if their types and their rules are spelt alike.
pub(super) fn kind(model: &Model, slot: &Slot) -> String {
    let (rule, ty) = (declared(model, slot), &slot.field.ty);
    quote!(#rule #ty).to_string()
}

/// The reducer's name and the types that it takes, if it does not take all.
fn needs(reducer: &Reducer) -> Option<(&'static str, &'static str)> {
    Some(match reducer {
        Reducer::Append => ("append", "a `Vec` or a `VecDeque`"),
        Reducer::MergeMap => ("merge_map", "a `BTreeMap` or a `HashMap` whose keys are `Debug`"),
        Reducer::OwnKey => ("merge_map(own_key)", "a `BTreeMap` or a `HashMap` with `String` keys"),
        Reducer::Reports(_) => ("reports", "a `Reports<T>`"),
        Reducer::Messages => {
            ("messages", "a `Vec` of `Message`, or of a type that is `Identified`")
        }
        Reducer::ById => ("by_id", "a `Vec` of a type that is `Identified`"),
        Reducer::Sum => ("sum", "a number or a `Duration`"),
        Reducer::Max => ("max", "a type that is `PartialOrd`"),
        Reducer::Min => ("min", "a type that is `PartialOrd`"),
        Reducer::Union => ("union", "a `BTreeSet` or a `HashSet`"),
        Reducer::With { .. } | Reducer::LastWriteWins(_) => return None,
    })
}

/// A const can only probe a type without parameters; the others get a `where` bound.
fn probed(slot: &Slot) -> Option<(&'static str, &'static str)> {
    slot.field.rule().and_then(needs).filter(|_| !slot.is_generic())
}

/// The declared rule or, if it does not fit, a stand-in that keeps the rest compiling.
pub(super) fn rule_type(model: &Model, slot: &Slot) -> TokenStream {
    if probed(slot).is_none() {
        return declared(model, slot);
    }
    let alias = format_ident!("__Rule{}", slot.first_alike);
    quote!(#alias)
}

pub(super) fn emit(model: &Model, slot: &Slot) -> TokenStream {
    let mut tokens = carrier(model, slot);
    let Some((reducer, needs)) = probed(slot) else { return tokens };
    let (private, rule, alias, ty) =
        (model.private(), declared(model, slot), &slot.rule, &slot.field.ty);
    let key = if slot.is_keyed() { quote!(::std::string::String) } else { quote!(()) };
    let fits = format_ident!("__FITS{}", slot.first_alike);
    if slot.first_alike == slot.index {
        tokens.extend(quote! {
            const #fits: ::core::primitive::bool = {
                use #private::DoesNotFit as _;
                <#private::Probe<#rule, #ty>>::FITS
            };
            type #alias = <#private::Pick<#fits> as #private::Picked<#rule, #key>>::MergeRule;
        });
    }
    if slot.field.faulty {
        return tokens;
    }
    let message = format!(
        "`#[reducer({reducer})]` does not fit `{}.{}`, since it needs {needs}; \
         change the field's type, or choose another reducer",
        model.ident, slot.field.name
    );
    let refuse = quote_spanned!(ty.span()=> ::core::panic!("{}", #message));
    tokens.extend(quote!(const _: () = match #fits { true => {} false => #refuse };));
    tokens
}

/// The type that hands the library a user's fold, or tells `min` whether a value is `None`.
fn carrier(model: &Model, slot: &Slot) -> TokenStream {
    let (private, carrier, ty) = (model.private(), &slot.carrier, &slot.field.ty);
    let generics = crate::generics::used_by(&model.generics, &slot.field.types());
    let (params, arguments, bounds) = generics.split_for_impl();
    let body = match slot.field.rule() {
        Some(Reducer::Min) => quote! {
            impl #params #private::Vacancy<#ty> for #carrier #arguments #bounds {
                fn is_vacant(__value: &#ty) -> ::core::primitive::bool {
                    use #private::NeverVacant as _;
                    <#private::Probe<(), #ty>>::is_none(__value)
                }
            }
        },
        Some(Reducer::With { function, write }) => {
            let write = write.as_deref().unwrap_or(ty);
            let name = quote!(__fold);
            let fold =
                quote_spanned!(function.span()=> let #name: fn(&mut #ty, #write) -> _ = #function;);
            quote! {
                impl #params #private::Fold<#ty> for #carrier #arguments #bounds {
                    type Write = #write;
                    fn fold(__field: &mut #ty, __write: #write) -> #private::Folded {
                        #fold
                        #private::FoldResult::into_folded(#name(__field, __write))
                    }
                }
            }
        }
        _ if slot.field.serde.custom.is_some() => TokenStream::new(),
        _ => return TokenStream::new(),
    };
    let types = generics.type_params().map(|param| &param.ident);
    quote! {
        pub struct #carrier #params (::core::marker::PhantomData<fn(#(#types),*)>);
        #body
    }
}
