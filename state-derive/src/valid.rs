//! Rules that span several attributes or fields. Each repairs what it reports.

use std::collections::HashMap;

use quote::{ToTokens, format_ident};

use crate::model::{Field, Model, Party, Reducer};
use crate::{Errors, generics, names};

pub fn validate(model: &mut Model, errors: &mut Errors) {
    if model.module == model.ident {
        let message = "the generated module would have the struct's own name; \
            choose another with `#[state(module = name)]`";
        errors.add(&model.ident, message);
        model.module = format_ident!("{}_writes", model.ident);
    }
    for field in &mut model.fields {
        if let Some((tokens, message)) = mistake(field).filter(|_| !field.faulty) {
            errors.add(tokens, format!("field `{}`: {message}", field.name));
            field.faulty = true;
        }
    }
    distinct_json_names(model, errors);
    take_parts(model, errors);
    distinct_write_types(model, errors);
    distinct_markers(model, errors);
}

fn mistake(field: &Field) -> Option<(proc_macro2::TokenStream, String)> {
    let blame =
        |tokens: &dyn ToTokens, message: &str| Some((tokens.to_token_stream(), message.into()));
    let is_reports = matches!(field.rule(), Some(Reducer::Reports(_)));
    if let Some(part) = &field.part
        && (field.has_rules() || field.serde.custom.is_some() || field.serde.default)
    {
        return blame(
            &part.tokens,
            "a part has no rules but its own; move the others to its fields",
        );
    }
    if let Some(name) = &field.serde.rename
        && (name.value().starts_with('$') || name.value().contains('.'))
    {
        return blame(name, "`$` and `.` have a meaning in a write's JSON; choose another name");
    }
    if let (Some(owner), Some(_)) = (&field.owner, &field.reducer) {
        return blame(
            &owner.tokens,
            "an owned field has one writer, so it takes no reducer; \
             gather into one field, and give the decision an owner in another",
        );
    }
    if let Some(writers) = &field.writers {
        if field.owner.is_some() {
            return blame(
                &writers.tokens,
                "its owner is its only writer; keep `owner` or `writers`",
            );
        } else if is_reports {
            return blame(
                &writers.tokens,
                "its reporters are its writers; list them as in `reports(\"a\", \"b\")`",
            );
        }
    }
    if let Some(required) = &field.required {
        let mut limited =
            field.owner.iter().map(|owner| &owner.value).chain(field.writers()).peekable();
        if is_reports
            || limited.peek().is_some() && !limited.any(|party| matches!(party, Party::Input))
        {
            return blame(
                &required.tokens,
                "the input may not write this field, so it cannot be required to; remove \
                 `required`, or let `START` write it",
            );
        }
    }
    if let Some(overwrite) = &field.overwrite
        && (field.owner.is_some() || field.reducer.is_some())
    {
        return blame(
            &overwrite.tokens,
            "`overwrite` is for a field with no owner and no reducer; remove it",
        );
    }
    if let Some(reset) = &field.reset_by {
        if field.is_whole() {
            return blame(
                &reset.tokens,
                "only a gather can be reset; write this field a new value instead",
            );
        } else if is_reports {
            return blame(&reset.tokens, "reports are cleared when a round opens; use `opened_by`");
        }
    }
    match (&field.opened_by, &field.reducer) {
        (Some(opener), _) if !is_reports => {
            return blame(&opener.tokens, "`opened_by` needs `#[reducer(reports)]`");
        }
        (None, Some(reducer)) if matches!(&reducer.value, Reducer::Reports(list) if list.is_empty()) =>
        {
            return blame(
                &reducer.tokens,
                "say who must report: list them, as in `reports(\"a\", \"b\")`, \
                 or name the node that starts them with `#[state(opened_by = \"planner\")]`",
            );
        }
        _ => {}
    }
    if let Some(Reducer::Reports(list)) = field.rule() {
        let repeats = |(at, name): &(usize, &syn::LitStr)| {
            list[..*at].iter().any(|n| n.value() == name.value())
        };
        if let Some((_, name)) = list.iter().enumerate().find(repeats) {
            return blame(name, "this reporter is listed twice; keep one");
        }
    }
    if let Some((option, message)) = &field.serde.refused {
        return blame(option, message);
    }
    if let Some(option) = field.serde.custom.as_ref().filter(|_| !field.is_whole()) {
        return blame(
            option,
            "a gather is stored one write at a time, so this serde option cannot apply; \
             move it into the item's type",
        );
    }
    None
}

/// A part that cannot be one stays among the fields, so that the struct's other uses compile.
fn take_parts(model: &mut Model, errors: &mut Errors) {
    let mut seen: HashMap<String, String> = HashMap::new();
    for mut field in std::mem::take(&mut model.fields) {
        let ty = field.ty.to_token_stream();
        if field.part.is_none() {
            model.fields.push(field);
            continue;
        }
        let problem = if !generics::used_by(&model.generics, &ty).params.is_empty() {
            "a part cannot depend on the struct's parameters; give it a type without them".into()
        } else if let Some(first) = seen.insert(ty.to_string(), field.name.clone()) {
            format!(
                "`{first}` has this part already, and a write could not say which it is for; \
                 give each a type of its own"
            )
        } else {
            model.parts.push(field);
            continue;
        };
        errors.add(&field.ty, format!("field `{}`: {problem}", field.name));
        field.faulty = true;
        model.fields.push(field);
    }
}

/// A write's JSON may use either of a field's names.
fn distinct_json_names(model: &Model, errors: &mut Errors) {
    let mut seen: HashMap<&str, &str> = HashMap::new();
    for field in &model.fields {
        for name in [&field.name, &field.json_name] {
            if let Some(first) = seen.insert(name, &field.name).filter(|first| *first != field.name)
            {
                let message = format!(
                    "fields `{first}` and `{}` would both be {name:?} in JSON; rename one",
                    field.name
                );
                errors.add(&field.ident, message);
            }
        }
    }
}

fn distinct_write_types(model: &mut Model, errors: &mut Errors) {
    let mut seen: HashMap<String, String> = HashMap::new();
    for (index, field) in model.fields.iter_mut().enumerate() {
        let write_type = field.write_type.to_string();
        if let Some(first) = seen.insert(write_type.clone(), field.name.clone()) {
            let message = format!(
                "fields `{first}` and `{}` would both get the write type `{write_type}`; rename one",
                field.name
            );
            errors.add(&field.ident, message);
            field.write_type = format_ident!("{write_type}Field{index}");
        }
    }
}

fn distinct_markers(model: &Model, errors: &mut Errors) {
    let mut seen: HashMap<String, String> = HashMap::new();
    for owner in model.owners() {
        let marker = names::type_name(&owner.value(), owner.span()).to_string();
        if let Some(first) = seen.insert(marker.clone(), owner.value()) {
            let message = format!(
                "owners {first:?} and {:?} would both get the marker `{marker}`; rename one",
                owner.value()
            );
            errors.add(owner, message);
        }
    }
}
