//! Parses `#[reducer(..)]`, `#[owner(..)]` and `#[state(..)]`.

use std::collections::HashSet;

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Attribute, Error, ExprPath, Ident, LitStr, Path, Result, Token, parenthesized, token};

use crate::Errors;
use crate::model::{Declared, Field, Party, Reducer};

const REDUCERS: &[&str] = &[
    "append",
    "merge_map",
    "reports",
    "messages",
    "by_id",
    "sum",
    "max",
    "min",
    "union",
    "with",
    "last_write_wins",
];
const FIELD_OPTIONS: &[&str] = &[
    "part",
    "overwrite",
    "per_run",
    "required",
    "check",
    "readers",
    "writers",
    "reset_by",
    "opened_by",
    "untrusted",
    "secret",
];
const STRUCT_OPTIONS: &[&str] = &["module", "crate", "check"];

#[derive(Default)]
pub struct StructOptions {
    pub root: Option<Path>,
    pub module: Option<Ident>,
    pub checks: Vec<ExprPath>,
}

pub fn parse_struct(attrs: &[Attribute], errors: &mut Errors) -> StructOptions {
    let mut options = StructOptions::default();
    for attr in attrs {
        if attr.path().is_ident("owner") || attr.path().is_ident("reducer") {
            errors.add(attr, "this attribute belongs on a field, not on the struct");
        } else if attr.path().is_ident("state") {
            let parsed = attr.parse_args_with(|input: ParseStream| {
                each_option(input, |key| struct_option(&key, input, &mut options))
            });
            errors.0.extend(parsed.err());
        }
    }
    options
}

fn struct_option(key: &Ident, input: ParseStream, options: &mut StructOptions) -> Result<()> {
    let repeated = match key.to_string().as_str() {
        "module" => options.module.replace(assigned(input)?.parse()?).is_some(),
        "crate" => options.root.replace(assigned(input)?.call(Path::parse_mod_style)?).is_some(),
        "check" => return check(key, input).map(|check| options.checks.push(check)),
        name if FIELD_OPTIONS.contains(&name) => {
            return Err(at(key, format!("`{key}` belongs on a field, not on the struct")));
        }
        _ => return Err(unknown("option", key, STRUCT_OPTIONS)),
    };
    if repeated { Err(at(key, format!("`{key}` is given twice; keep one"))) } else { Ok(()) }
}

pub fn parse_field(attrs: &[Attribute], field: &mut Field, errors: &mut Errors) {
    for attr in attrs {
        let parse: fn(ParseStream, &Attribute, &mut Field) -> Result<()> = match attr.path() {
            path if path.is_ident("reducer") => reducer_attribute,
            path if path.is_ident("owner") => owner_attribute,
            path if path.is_ident("state") => state_attribute,
            _ => continue,
        };
        let parsed = attr.parse_args_with(|input: ParseStream| parse(input, attr, field));
        if let Err(error) = parsed {
            let message = format!("field `{}`: {error}", field.name);
            errors.0.push(Error::new(error.span(), message));
            field.faulty = true;
        }
    }
}

fn owner_attribute(input: ParseStream, attr: &Attribute, field: &mut Field) -> Result<()> {
    let value = party(input)?;
    if field.owner.is_some() || !input.is_empty() {
        return Err(at(attr.path(), "a field has one owner; keep one, or gather with a reducer"));
    }
    field.owner = Some(Declared { value, tokens: attr.to_token_stream() });
    Ok(())
}

fn reducer_attribute(input: ParseStream, attr: &Attribute, field: &mut Field) -> Result<()> {
    const TWO: &str = "a field has one reducer; keep one";
    if field.reducer.is_some() {
        return Err(at(attr.path(), TWO));
    }
    if !input.peek(Ident::peek_any) {
        return Err(at(attr.path(), "name the reducer, as in `#[reducer(append)]`"));
    }
    let key = Ident::parse_any(input)?;
    let name = key.to_string();
    // A misspelt reducer is read as the nearest, so that its write type has the intended shape.
    let value = reducer(nearest(&name, REDUCERS).unwrap_or(&name), &key, input);
    let parsed = value.map(|value| {
        field.reducer = Some(Declared { value, tokens: attr.to_token_stream() });
    });
    if !REDUCERS.contains(&name.as_str()) {
        return Err(unknown("reducer", &key, REDUCERS));
    }
    parsed?;
    input.parse::<Option<Token![,]>>()?;
    if input.is_empty() { Ok(()) } else { Err(input.error(TWO)) }
}

fn reducer(name: &str, key: &Ident, input: ParseStream) -> Result<Reducer> {
    Ok(match name {
        "append" => Reducer::Append,
        "messages" => Reducer::Messages,
        "by_id" => Reducer::ById,
        "sum" => Reducer::Sum,
        "max" => Reducer::Max,
        "min" => Reducer::Min,
        "union" => Reducer::Union,
        "merge_map" if input.peek(token::Paren) => {
            let inner;
            parenthesized!(inner in input);
            let option: Ident = inner.parse()?;
            if option != "own_key" {
                return Err(unknown("option", &option, &["own_key"]));
            }
            Reducer::OwnKey
        }
        "merge_map" => Reducer::MergeMap,
        "reports" if input.peek(token::Paren) => {
            let inner;
            parenthesized!(inner in input);
            Reducer::Reports(inner.parse_terminated(node_name, Token![,])?.into_iter().collect())
        }
        "reports" => Reducer::Reports(Vec::new()),
        "with" => custom_reducer(key, input)?,
        "last_write_wins" => match assigned(input).and_then(|input| input.parse::<LitStr>()) {
            Ok(reason) if !reason.value().trim().is_empty() => {
                Reducer::LastWriteWins(reason.value())
            }
            _ => {
                let message = "`last_write_wins` drops writes, so it must say why that is safe; \
                    to keep them all, gather with `append` and give the decision an owner";
                return Err(at(key, message));
            }
        },
        _ => return Err(unknown("reducer", key, REDUCERS)),
    })
}

fn custom_reducer(key: &Ident, input: ParseStream) -> Result<Reducer> {
    let function = assigned(input)
        .and_then(|input| input.parse())
        .map_err(|_| at(key, "name a function, without quotes: `#[reducer(with = my_fold)]`"))?;
    let mut write = None;
    if input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
        let option: Ident = input.parse()?;
        if option != "write" {
            return Err(unknown("option", &option, &["write"]));
        }
        write = Some(assigned(input)?.parse()?);
    }
    Ok(Reducer::With { function, write })
}

fn state_attribute(input: ParseStream, _: &Attribute, field: &mut Field) -> Result<()> {
    each_option(input, |key| {
        let tokens: TokenStream = key.to_token_stream();
        let repeated = match key.to_string().as_str() {
            "overwrite" => field.overwrite.replace(Declared { value: (), tokens }).is_some(),
            "part" => field.part.replace(Declared { value: (), tokens }).is_some(),
            "required" => field.required.replace(Declared { value: (), tokens }).is_some(),
            "check" => field.check.replace(check(&key, input)?).is_some(),
            "per_run" => std::mem::replace(&mut field.per_run, true),
            "untrusted" => std::mem::replace(&mut field.untrusted, true),
            "secret" => std::mem::replace(&mut field.secret, true),
            "readers" => {
                let readers =
                    listed(&key, "read", input, |input| node_name(input).map(Party::Node))?;
                !std::mem::replace(&mut field.readers, readers).is_empty()
            }
            "writers" => {
                let value = listed(&key, "write", input, party)?;
                field.writers.replace(Declared { value, tokens }).is_some()
            }
            "reset_by" => {
                let value = party(assigned(input)?)?;
                field.reset_by.replace(Declared { value, tokens }).is_some()
            }
            "opened_by" => {
                let value = party(assigned(input)?)?;
                field.opened_by.replace(Declared { value, tokens }).is_some()
            }
            name if STRUCT_OPTIONS.contains(&name) => {
                return Err(at(&key, format!("`{key}` belongs on the struct, not on a field")));
            }
            _ => return Err(unknown("option", &key, FIELD_OPTIONS)),
        };
        if repeated { Err(at(&key, format!("`{key}` is given twice; keep one"))) } else { Ok(()) }
    })
}

fn check(key: &Ident, input: ParseStream) -> Result<ExprPath> {
    let function = assigned(input).and_then(|input| input.parse());
    function.map_err(|_| at(key, "name a function, without quotes: `#[state(check = my_check)]`"))
}

fn listed(
    key: &Ident,
    verb: &str,
    input: ParseStream,
    one: fn(ParseStream) -> Result<Party>,
) -> Result<Vec<Party>> {
    let empty =
        || at(key, format!("list the nodes that may {verb} it, as in `{key}(\"a\", \"b\")`"));
    if !input.peek(token::Paren) {
        return Err(empty());
    }
    let inner;
    parenthesized!(inner in input);
    let mut parties = Vec::from_iter(inner.parse_terminated(one, Token![,])?);
    let mut seen = HashSet::new();
    parties.retain(|party| seen.insert(party.name()));
    if parties.is_empty() { Err(empty()) } else { Ok(parties) }
}

fn each_option(input: ParseStream, mut option: impl FnMut(Ident) -> Result<()>) -> Result<()> {
    while !input.is_empty() {
        option(Ident::parse_any(input)?)?;
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
    }
    Ok(())
}

/// Steps over the `=` of `key = value`.
fn assigned(input: ParseStream) -> Result<ParseStream> {
    input.parse::<Token![=]>().map(|_| input)
}

fn party(input: ParseStream) -> Result<Party> {
    if input.fork().parse::<Ident>().is_ok_and(|ident| ident == "START") {
        return input.parse::<Ident>().map(|_| Party::Input);
    }
    node_name(input).map(Party::Node)
}

fn node_name(input: ParseStream) -> Result<LitStr> {
    let name: LitStr = input
        .parse()
        .map_err(|error| Error::new(error.span(), "name the node in quotes, as in \"writer\""))?;
    match name.value().trim() {
        "" => Err(at(&name, "the node's name is empty; name it, as in \"writer\"")),
        "START" | "END" => Err(at(&name, "no node has this name; the input is `START`, unquoted")),
        _ => Ok(name),
    }
}

fn nearest(name: &str, known: &[&'static str]) -> Option<&'static str> {
    let scored = known.iter().map(|&known| (strsim::jaro_winkler(name, known), known));
    let (score, best) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score > 0.8).then_some(best)
}

fn unknown(kind: &str, key: &Ident, known: &[&'static str]) -> Error {
    // Dropping writes is never offered as a way out.
    let offered: Vec<&str> = known.iter().copied().filter(|&k| k != "last_write_wins").collect();
    let hint = match nearest(&key.to_string(), known) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("use one of `{}`", offered.join("`, `")),
    };
    at(key, format!("unknown {kind} `{key}`; {hint}"))
}

fn at(tokens: impl ToTokens, message: impl std::fmt::Display) -> Error {
    Error::new_spanned(tokens, message)
}
