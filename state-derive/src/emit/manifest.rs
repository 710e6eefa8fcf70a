//! The manifest, as a constant.

use proc_macro2::TokenStream;
use quote::quote;

use super::{Part, Slot};
use crate::model::{Field, Model, Party, Reducer};

pub(super) fn emit(model: &Model, slots: &[Slot], parts: &[Part]) -> TokenStream {
    let (root, private, name) = (&model.root, model.private(), model.ident.to_string());
    let rows = slots.iter().map(|slot| row(model, slot));
    let checks = model.checks.len();
    let Some(last) = parts.last() else {
        return quote!(#private::manifest(#name, &[#(#rows),*], #checks, &[]));
    };
    let part_rows = parts.iter().map(|part| {
        let (Field { name, json_name, .. }, state) = (part.field, part.as_trait(model, "State"));
        quote!(#private::PartRow { name: #name, json_name: #json_name, manifest: #state::MANIFEST })
    });
    let count = &last.end;
    quote! {{
        const __PARTS: &[#private::PartRow] = &[#(#part_rows),*];
        const __BYTES: ::core::primitive::usize = #private::spell_paths(__PARTS, &mut []);
        const __PATHS: [::core::primitive::u8; __BYTES] = {
            let mut __text = [0; __BYTES];
            #private::spell_paths(__PARTS, &mut __text);
            __text
        };
        const __FIELDS: [#root::Field; #count] = #private::join_fields(&[#(#rows),*], __PARTS, &__PATHS);
        #private::manifest(#name, &__FIELDS, #checks, __PARTS)
    }}
}

/// Tells the manifest of a state that holds this one as a plain value whether rules are lost there.
pub(super) fn holds_state(model: &Model) -> TokenStream {
    let (private, this, name) = (model.private(), model.this(), model.ident.to_string());
    let (params, _, bounds) = model.generics.split_for_impl();
    let has_rules = !model.parts.is_empty()
        || !model.checks.is_empty()
        || model.fields.iter().any(Field::has_rules);
    let name = if has_rules { quote!(Some(#name)) } else { quote!(None) };
    let own = model.fields.iter().fold(0, |labels, field| labels | field.labels());
    let of_parts = model.parts.iter().map(|part| probe(model, part, quote!(LABELS)));
    quote! {
        #[automatically_derived]
        impl #params #private::HoldsState for #this #bounds {
            const WITH_RULES: ::core::option::Option<&'static ::core::primitive::str> = ::core::option::Option::#name;
            const LABELS: ::core::primitive::u8 = #own #(| #of_parts)*;
        }
    }
}

/// A constant that says something of the state in the field's type, if there is one.
fn probe(model: &Model, field: &Field, constant: TokenStream) -> TokenStream {
    let (private, ty) = (model.private(), &field.ty);
    quote!({
        use #private::HoldsNoState as _;
        <#private::Probe<(), #ty>>::#constant
    })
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
        Some(Reducer::ById) => quote!(ById),
        Some(Reducer::Sum) => quote!(Sum),
        Some(Reducer::Max) => quote!(Max),
        Some(Reducer::Min) => quote!(Min),
        Some(Reducer::Union) => quote!(Union),
        Some(Reducer::With { .. }) => quote!(Custom),
        Some(Reducer::LastWriteWins(_)) => quote!(LastWriteWins),
    }
}

/// `Row::new("ship", Merge::Owned).owner("writer").0`
fn row(model: &Model, slot: &Slot) -> TokenStream {
    let field = slot.field;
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
    row.extend(field.required.as_ref().map(|_| quote!(.required())));
    row.extend(field.check.as_ref().map(|_| quote!(.checked())));
    row.extend(field.serde.default.then(|| quote!(.has_default())));
    let (json_name, labels) = (&field.json_name, field.labels());
    row.extend((labels != 0).then(|| quote!(.labels(#labels))));
    row.extend((json_name != name).then(|| quote!(.json_name(#json_name))));
    if !slot.is_generic() {
        let [state, labels] =
            [quote!(HOLDS), quote!(LABELS)].map(|constant| probe(model, field, constant));
        row.extend(quote!(.holds(#state).labels(#labels)));
    }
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
