//! Finds which of the struct's parameters a field needs.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{GenericParam, Generics, Ident, Type, WherePredicate, parse_quote};

struct ReplaceSelf<'a>(&'a Type);

impl VisitMut for ReplaceSelf<'_> {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::Path(path) if path.qself.is_none() && path.path.is_ident("Self") => {
                *ty = self.0.clone();
            }
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}

pub fn replace_self(ty: &mut Type, this: &Type) {
    ReplaceSelf(this).visit_type_mut(ty);
}

/// The struct's generics with no defaults, no `Self`, and every bound in the `where` clause.
pub fn without_self(generics: &Generics, this: &Type) -> Generics {
    let mut generics = generics.clone();
    ReplaceSelf(this).visit_generics_mut(&mut generics);
    let mut moved: Vec<WherePredicate> = Vec::new();
    for param in &mut generics.params {
        match param {
            GenericParam::Type(param) => {
                let ident = &param.ident;
                let bounds = std::mem::take(&mut param.bounds).into_iter();
                moved
                    .extend(bounds.map(|bound| -> WherePredicate { parse_quote!(#ident: #bound) }));
                param.default = None;
            }
            GenericParam::Const(param) => param.default = None,
            _ => {}
        }
    }
    generics.make_where_clause().predicates.extend(moved);
    generics
}

/// The parameters that `types` mention, with the bounds that speak of no others.
pub fn used_by(generics: &Generics, types: &TokenStream) -> Generics {
    let (used, unused): (Vec<_>, Vec<_>) = generics
        .params
        .iter()
        .partition(|param| name(param).is_some_and(|name| mentions(types.clone(), name)));
    let mut subset =
        Generics { params: used.into_iter().cloned().collect(), ..Generics::default() };
    let predicates = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let kept = predicates.filter(|predicate| {
        let mut others = unused.iter().filter_map(|param| name(param));
        !others.any(|other| mentions(predicate.to_token_stream(), other))
    });
    subset.make_where_clause().predicates.extend(kept.cloned());
    subset
}

fn name(param: &GenericParam) -> Option<&Ident> {
    match param {
        GenericParam::Type(param) => Some(&param.ident),
        GenericParam::Const(param) => Some(&param.ident),
        _ => None,
    }
}

fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == *name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}
