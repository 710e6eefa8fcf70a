//! Makes the writes and reads of a state's parts its own.
//!
//! ```text
//! impl<L, Tail> Parts<L, Tail> for Order { type List = (Order, <Billing as Parts<L, Tail>>::List); }
//! impl PartOf<Order> for <BillingsList as Nth<..>>::Type { .. }    // for each place in that list
//! ```

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Generics, Ident, parse_quote};

use crate::model::{Field, Model};

/// How many parts one part may have, at all depths. Each costs every outer state an impl.
const MAX_INNER_PARTS: usize = 15;

/// A field with `#[state(part)]`, with the names that generated code has for it.
pub(super) struct Part<'a> {
    pub field: &'a Field,
    /// Its variant in the enums of operations and of undo records.
    pub variant: Ident,
    /// Its type, or a stand-in if that is no state.
    pub ty: Ident,
    /// The constants for the index of its first field, and for the one after its last.
    pub start: Ident,
    pub end: Ident,
    local: Ident,
    is_part: Ident,
    picked: TokenStream,
}

impl<'a> Part<'a> {
    pub fn new(model: &Model, at: usize, field: &'a Field) -> Self {
        let (private, ty) = (model.private(), &field.ty);
        let (local, is_part) = (format_ident!("__Local{at}"), format_ident!("__IS_PART{at}"));
        Self {
            field,
            variant: format_ident!("P{at}"),
            ty: format_ident!("__Part{at}"),
            start: format_ident!("__OFFSET{at}"),
            end: format_ident!("__OFFSET{}", at + 1),
            picked: quote!(<#private::Pick<#is_part> as #private::PickedPart<#local, #ty>>),
            local,
            is_part,
        }
    }

    /// The part within the outer state `state`.
    pub fn get(&self, state: TokenStream) -> TokenStream {
        let (picked, field) = (&self.picked, &self.field.ident);
        quote!(#picked::get(&#state.#field))
    }

    pub fn get_mut(&self, state: TokenStream) -> TokenStream {
        let (picked, field) = (&self.picked, &self.field.ident);
        quote!(#picked::get_mut(&mut #state.#field))
    }

    /// `<Billing as State>`
    pub fn as_trait(&self, model: &Model, name: &str) -> TokenStream {
        let (root, ty, name) = (&model.root, &self.ty, format_ident!("{name}"));
        quote!(<#ty as #root::#name>)
    }

    /// An arm of a match on `__field`. In its body, that is the index within the part.
    pub fn arm(&self, body: TokenStream) -> TokenStream {
        let Self { start, end, .. } = self;
        quote!(_ if (#start..#end).contains(&__field) => { let __field = __field - #start; #body })
    }
}

pub(super) fn emit(model: &Model, parts: &[Part], generics: &Generics) -> TokenStream {
    let own = model.fields.len();
    let mut tokens = list(model, parts);
    tokens.extend(
        parts
            .first()
            .map(|Part { start, .. }| quote!(const #start: ::core::primitive::usize = #own;)),
    );
    for part in parts {
        tokens.extend(definitions(model, part));
        let mut place = quote!(());
        for _ in 0..=MAX_INNER_PARTS {
            tokens.extend(part_of(model, part, &place, generics));
            place = quote!((#place,));
        }
    }
    tokens
}

/// A state with parameters has no list, so it cannot be a part: its write types need not name them.
fn list(model: &Model, parts: &[Part]) -> TokenStream {
    if !model.generics.params.is_empty() {
        return TokenStream::new();
    }
    let (private, state) = (model.private(), &model.ident);
    let rest = parts.iter().fold(quote!(__Tail), |tail, Part { field, is_part, .. }| {
        // Not the part's alias, whose local type is no longer local in the crate of an outer state.
        let ty = &field.ty;
        let part = quote!(<#private::Pick<#is_part> as #private::PickedPart<__L, #ty>>::Part);
        quote!(<#part as #private::Parts<__L, #tail>>::List)
    });
    quote! {
        #[automatically_derived]
        impl<__L, __Tail> #private::Parts<__L, __Tail> for #state
        where
            <__L as #private::Assume<#state>>::State: #private::IsState,
        {
            type List = (#state, #rest);
        }
    }
}

fn definitions(model: &Model, part: &Part) -> TokenStream {
    let (private, state) = (model.private(), part.as_trait(model, "State"));
    let Part { field, ty: alias, start, end, local, is_part, picked, .. } = part;
    let (ty, name) = (&field.ty, format!("{}.{}", model.ident, field.name));
    let refusal = |message: String| quote_spanned!(ty.span()=> ::core::panic!("{}", #message));
    let no_state = refusal(format!(
        "`{name}` cannot be a part, since that needs a struct with `#[derive(State)]` and no \
         parameters; change the field's type, or remove `#[state(part)]`"
    ));
    let too_many = refusal(format!(
        "the part `{name}` has more than {MAX_INNER_PARTS} parts inside it; make some of them parts of `{}`",
        model.ident
    ));
    quote! {
        pub enum #local {}
        const #is_part: ::core::primitive::bool = {
            use #private::IsNoPart as _;
            <#private::Probe<(), #ty>>::IS_PART
        };
        type #alias = #picked::Part;
        const #end: ::core::primitive::usize = #start + #state::MANIFEST.fields.len();
        const _: () = match (#is_part, #private::count_parts(&#state::MANIFEST)) {
            (false, _) => #no_state,
            (true, ..=#MAX_INNER_PARTS) => {}
            (true, _) => #too_many,
        };
    }
}

/// A place past the end of the list does not meet the bound. Its unused lifetime keeps that from
/// being an error.
fn part_of(model: &Model, part: &Part, place: &TokenStream, generics: &Generics) -> TokenStream {
    let (root, private, state) = (&model.root, model.private(), model.this());
    let Part { ty, variant, start, local, field, .. } = part;
    let inner =
        quote!(<<#ty as #private::Parts<#local, ()>>::List as #private::Nth<#local, #place>>::Type);
    let mut generics = generics.clone();
    generics
        .make_where_clause()
        .predicates
        .push(parse_quote!(for<'__a> #inner: #root::PartOf<#ty>));
    let (params, _, bounds) = generics.split_for_impl();
    let (within, get) = (quote!(<Self as #root::PartOf<#ty>>), part.get(quote!(__state)));
    // The compiler underlines this if two fields have the same part.
    let header = quote_spanned!(field.ty.span()=> impl #params #root::PartOf<#state> for #inner);
    quote! {
        #[automatically_derived]
        #header #bounds {
            #[inline]
            fn __offset() -> ::core::primitive::usize {
                #start + #within::__offset()
            }
            #[inline]
            fn __lift(__op: <Self as #root::State>::Op) -> <#state as #root::State>::Op {
                __Op(__Ops::#variant(#within::__lift(__op)))
            }
            #[inline]
            fn __within(__outer: #private::Shared<#state>) -> #private::Shared<Self> {
                #within::__within(__outer.part(|__state| #get))
            }
        }
    }
}
