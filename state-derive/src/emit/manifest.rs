//! The manifest, as a constant.

use proc_macro2::TokenStream;
use quote::quote;

use super::Slot;
use crate::model::{Field, Model, Party, Reducer};

pub(super) fn emit(model: &Model, slots: &[Slot]) -> TokenStream {
    let (private, name) = (model.private(), model.ident.to_string());
    let rows = slots.iter().map(|slot| row(model, slot.field));
    quote!(#private::manifest(#name, &[#(#rows),*]))
}

fn merge(field: &Field) -> TokenStream {
    match field.rule() {
        None if field.owner.is_some() => quote!(Owned),
        None if field.overwrite.is_some() => quote!(Overwrite),
        None => quote!(Plain),
        Some(Reducer::Append) => quote!(Append),
        Some(Reducer::MergeMap) => quote!(MergeMap),
        Some(Reducer::OwnKey) => quote!(OwnKey),
        Some(Reducer::Reports(_)) => quote!(Reports),
        Some(Reducer::Messages) => quote!(Messages),
        Some(Reducer::Sum) => quote!(Sum),
        Some(Reducer::Max) => quote!(Max),
        Some(Reducer::Min) => quote!(Min),
        Some(Reducer::Union) => quote!(Union),
        Some(Reducer::With { .. }) => quote!(Custom),
        Some(Reducer::LastWriteWins(_)) => quote!(LastWriteWins),
    }
}

/// `Row::new("ship", Merge::Owned).owner("writer").0`
fn row(model: &Model, field: &Field) -> TokenStream {
    let (root, private, name, merge) = (&model.root, model.private(), &field.name, merge(field));
    let mut row = quote!(#private::Row::new(#name, #root::Merge::#merge));
    let parties = [
        (quote!(owner), &field.owner),
        (quote!(reset_by), &field.reset_by),
        (quote!(opened_by), &field.opened_by),
    ];
    for (option, party) in parties {
        let name = party.as_ref().map(|party| party.value.name());
        row.extend(name.map(|name| quote!(.#option(#name))));
    }
    for (option, list) in [(quote!(writers), field.writers()), (quote!(readers), &field.readers)] {
        let names = list.iter().map(Party::name);
        row.extend((!list.is_empty()).then(|| quote!(.#option(&[#(#names),*]))));
    }
    row.extend(field.per_run.then(|| quote!(.per_run())));
    row.extend(match field.rule() {
        Some(Reducer::Reports(list)) => quote!(.reporters(&[#(#list),*])),
        Some(Reducer::LastWriteWins(reason)) => quote!(.reason(#reason)),
        // Without its path, so that moving the function is no change of rule.
        Some(Reducer::With { function, .. }) => {
            let name = function.segments.last().map(|last| last.ident.to_string());
            quote!(.reducer(#name))
        }
        _ => TokenStream::new(),
    });
    quote!(#row.0)
}
