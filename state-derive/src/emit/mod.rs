//! Turns a valid model into code. Nothing here can fail.
//!
//! ```text
//! mod gate {                      // names no user type, so it works in a function body
//!     pub struct Findings(pub <Findings as Channel>::Item);
//!     pub mod owner { pub struct Writer; }
//! }
//! const _: () = {
//!     impl Channel for gate::Findings { type Item = <Append as MergeRule<Vec<Finding>>>::Item; }
//!     impl<S, N> Writes<S, N> for gate::Findings where Gate: PartOf<S> { .. }
//!     impl<S, N> ReadSet<S, N> for gate::Findings where Gate: PartOf<S> { .. }
//!     impl<R> __View<R> { fn findings(&self) -> &Vec<Finding> where R: Includes<..> }
//!     impl State for Gate { .. }
//!     impl Stored for Gate where Append: StoredRule<Vec<Finding>> { .. }
//! };
//! ```
//!
//! Functions are `#[inline]`, so that only those which a program calls are turned into machine code.

mod checks;
mod manifest;
mod module;
mod parts;
mod reads;
mod removals;
mod rights;
mod rule;
mod schemas;
mod state;
mod stored;
mod writes;

use std::collections::HashMap;

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Generics, Ident, WherePredicate, parse_quote};

use self::parts::Part;
use self::rights::Right;
use crate::generics;
use crate::model::{Field, Model, Reducer};

/// A field, with the pieces of code that several emitters need.
struct Slot<'a> {
    field: &'a Field,
    index: usize,
    /// Its variant in the enums of operations and of undo records.
    variant: Ident,
    /// A type of its own, to carry the user's functions into the library.
    carrier: Ident,
    /// The struct's parameters that its write type has.
    generics: Generics,
    /// The index of the first field with the same type and rule. Such fields share their checks.
    first_alike: usize,
    /// The type that merges it.
    rule: TokenStream,
}

impl Slot<'_> {
    fn is_generic(&self) -> bool {
        !self.generics.params.is_empty()
    }

    fn is_keyed(&self) -> bool {
        matches!(self.field.rule(), Some(Reducer::MergeMap))
    }

    /// What a field with parameters must be bounded by.
    fn bound(&self, model: &Model) -> WherePredicate {
        let (private, rule, ty) = (model.private(), &self.rule, &self.field.ty);
        let key = (!self.is_keyed()).then(|| quote!(Key = ()));
        parse_quote!(#rule: #private::MergeRule<#ty, #key>)
    }

    /// `gate::Findings`
    fn write_type(&self, model: &Model) -> TokenStream {
        let (module, name) = (&model.module, &self.field.write_type);
        let (_, arguments, _) = self.generics.split_for_impl();
        quote!(#module::#name #arguments)
    }

    /// `<Append as MergeRule<Vec<Finding>>>`
    fn as_rule(&self, model: &Model) -> TokenStream {
        let (private, rule, ty) = (model.private(), &self.rule, &self.field.ty);
        quote!(<#rule as #private::MergeRule<#ty>>)
    }
}

pub fn emit(model: &Model) -> TokenStream {
    let (fields, mut kinds) = (model.fields.iter().enumerate(), HashMap::new());
    let slots = Vec::from_iter(fields.map(|(index, field)| slot(model, index, field, &mut kinds)));
    let parts = model.parts.iter().enumerate().map(|(at, field)| Part::new(model, at, field));
    let (parts, generics) = (Vec::from_iter(parts), state_generics(model, &slots));
    let module = module::emit(model, &slots);
    let rules = slots.iter().map(|slot| rule::emit(model, slot));
    // Only the impl of `State` should complain of a missing `Default`, so the others assume it.
    let (this, private) = (model.this(), model.private());
    let for_stored = bounded(&generics, parse_quote!(for<'__a> #this: #private::IsState));
    let for_writes = bounded(
        &generics,
        parse_quote!(<__N as #private::Assume<#this>>::State: #private::IsState),
    );
    let target = Target::new(model, &for_writes);
    let writes = slots.iter().map(|slot| writes::emit(model, slot, &target));
    let removals = slots.iter().map(|slot| removals::emit(model, slot, &target));
    let grants = slots.iter().map(|slot| rights::grants(model, slot.field));
    let reads = reads::emit(model, &slots, &parts, &generics);
    let state = state::emit(model, &slots, &parts, &generics);
    let stored = stored::emit(model, &slots, &parts, &for_stored);
    let parts = parts::emit(model, &parts, &for_stored);
    quote! {
        #module
        #[allow(deprecated)]
        const _: () = {
            #(#rules)*
            #(#grants)*
            #(#writes)*
            #(#removals)*
            #reads
            #state
            #stored
            #parts
        };
    }
}

fn slot<'a>(
    model: &Model,
    index: usize,
    field: &'a Field,
    kinds: &mut HashMap<String, usize>,
) -> Slot<'a> {
    let mut slot = Slot {
        field,
        index,
        variant: format_ident!("F{index}"),
        carrier: format_ident!("__Field{index}"),
        generics: generics::used_by(&model.generics, &field.types()),
        first_alike: index,
        rule: TokenStream::new(),
    };
    slot.first_alike = *kinds.entry(rule::kind(model, &slot)).or_insert(index);
    slot.rule = rule::rule_type(model, &slot);
    if slot.is_generic() {
        let bound = slot.bound(model);
        slot.generics.make_where_clause().predicates.push(bound);
    }
    slot
}

/// The struct's generics, bounded as a state must be.
fn state_generics(model: &Model, slots: &[Slot]) -> Generics {
    let mut generics = model.generics.clone();
    let ident = &model.ident;
    let (_, arguments, _) = model.generics.split_for_impl();
    let is_generic = !generics.params.is_empty();
    let predicates = &mut generics.make_where_clause().predicates;
    if is_generic {
        predicates.push(parse_quote! {
            #ident #arguments: ::core::clone::Clone + ::core::default::Default
                + ::core::marker::Send + ::core::marker::Sync + 'static
        });
    }
    predicates.extend(slots.iter().filter(|slot| slot.is_generic()).map(|slot| slot.bound(model)));
    generics
}

/// What a write type's impls are for: any state that has this one's fields. A state with parameters
/// is no part of another, so its write types are for itself alone.
#[derive(Clone)]
struct Target {
    state: TokenStream,
    generics: Generics,
    /// `<Gate as PartOf<S>>`
    part: TokenStream,
}

impl Target {
    fn new(model: &Model, state_generics: &Generics) -> Self {
        let (root, private, this) = (&model.root, model.private(), model.this());
        let (state, generics) = match model.generics.params.is_empty() {
            true => {
                let generics = parse_quote!(<__S: #root::State>);
                let bound =
                    parse_quote!(<__N as #private::Assume<#this>>::State: #root::PartOf<__S>);
                (quote!(__S), bounded(&generics, bound))
            }
            false => (this.clone(), state_generics.clone()),
        };
        Self { part: quote!(<#this as #root::PartOf<#state>>), state, generics }
    }

    /// Its generics, with `__N` for the name of whoever has the right, or of anyone.
    fn for_node(&self, right: Option<Right>) -> Generics {
        let mut generics = self.generics.clone();
        generics.params.push(parse_quote!(__N));
        if let Some(right) = right {
            right.limit(&mut generics);
        }
        generics
    }
}

fn bounded(generics: &Generics, bound: WherePredicate) -> Generics {
    let mut generics = generics.clone();
    generics.make_where_clause().predicates.push(bound);
    generics
}
