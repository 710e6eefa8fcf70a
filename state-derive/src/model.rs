//! The struct as the derive understands it.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{
    Attribute, Data, DeriveInput, ExprPath, Fields, Generics, Ident, LitStr, Path, Type, Visibility,
};

use crate::serde_attr::{self, On, SerdeAttrs};
use crate::{Errors, attr, generics, names};

pub struct Model {
    pub ident: Ident,
    pub vis: Visibility,
    pub generics: Generics,
    /// The path of `state_core`.
    pub root: Path,
    pub module: Ident,
    pub fields: Vec<Field>,
    /// The fields with `#[state(part)]`. Validation moves them here.
    pub parts: Vec<Field>,
    pub checks: Vec<ExprPath>,
}

pub struct Field {
    pub ident: Ident,
    /// The name in strings and stored keys: `type` for `r#type`.
    pub name: String,
    /// The name for clients.
    pub json_name: String,
    pub write_type: Ident,
    pub vis: Visibility,
    pub ty: Type,
    pub docs: Vec<Attribute>,
    pub part: Option<Declared<()>>,
    pub reducer: Option<Declared<Reducer>>,
    pub owner: Option<Declared<Party>>,
    pub writers: Option<Declared<Vec<Party>>>,
    pub overwrite: Option<Declared<()>>,
    pub reset_by: Option<Declared<Party>>,
    pub opened_by: Option<Declared<Party>>,
    pub per_run: bool,
    pub untrusted: bool,
    pub secret: bool,
    pub required: Option<Declared<()>>,
    pub check: Option<ExprPath>,
    /// Empty if any node may read it.
    pub readers: Vec<Party>,
    pub serde: SerdeAttrs,
    /// An attribute was wrong, so nothing more is asserted about this field.
    pub faulty: bool,
}

/// An option with the tokens that declared it, to underline them.
pub struct Declared<T> {
    pub value: T,
    pub tokens: TokenStream,
}

/// Who an attribute names.
pub enum Party {
    Input,
    Node(LitStr),
}

pub enum Reducer {
    Append,
    MergeMap,
    OwnKey,
    Reports(Vec<LitStr>),
    Messages,
    ById,
    Sum,
    Max,
    Min,
    Union,
    With { function: Path, write: Option<Box<Type>> },
    LastWriteWins(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Removal {
    Key,
    OwnKey,
    Item,
    Id,
}

impl Model {
    pub fn parse(input: &DeriveInput, errors: &mut Errors) -> Self {
        let options = attr::parse_struct(&input.attrs, errors);
        let ident = &input.ident;
        let (_, arguments, _) = input.generics.split_for_impl();
        let this: Type = syn::parse_quote!(#ident #arguments);
        let mut fields = Vec::new();
        match &input.data {
            _ if input.generics.lifetimes().next().is_some() => errors.add(
                input.generics.lifetimes().next(),
                format!("`{ident}` outlives its caller, so it cannot borrow; use owned fields"),
            ),
            Data::Struct(data) if !matches!(data.fields, Fields::Unnamed(_)) => {
                fields.extend(data.fields.iter().filter_map(|f| Field::parse(f, &this, errors)));
            }
            Data::Struct(data) => errors.add(
                &data.fields,
                format!("writes are stored by field name; give `{ident}` named fields"),
            ),
            _ => errors.add(
                ident,
                format!("a state is a struct with named fields; put `{ident}` in a field of one"),
            ),
        }
        apply_serde(&SerdeAttrs::parse(&input.attrs, On::Struct), &mut fields, errors);
        Self {
            ident: ident.clone(),
            vis: input.vis.clone(),
            generics: generics::without_self(&input.generics, &this),
            root: options.root.unwrap_or_else(|| syn::parse_quote!(::state_core)),
            module: options.module.unwrap_or_else(|| names::module(ident)),
            fields,
            parts: Vec::new(),
            checks: options.checks,
        }
    }

    /// The struct's type, with its parameters.
    pub fn this(&self) -> TokenStream {
        let (ident, (_, arguments, _)) = (&self.ident, self.generics.split_for_impl());
        quote!(#ident #arguments)
    }

    /// The hidden module through which generated code reaches the library.
    pub fn private(&self) -> TokenStream {
        let root = &self.root;
        quote!(#root::__private)
    }

    /// The nodes that need a marker, each once.
    pub fn owners(&self) -> Vec<&LitStr> {
        let mut owners: Vec<&LitStr> = Vec::new();
        for party in self.fields.iter().flat_map(Field::parties) {
            if let Party::Node(name) = party
                && owners.iter().all(|known| known.value() != name.value())
            {
                owners.push(name);
            }
        }
        owners
    }
}

/// Hands the struct's serde options down to its fields.
fn apply_serde(serde: &SerdeAttrs, fields: &mut [Field], errors: &mut Errors) {
    if let Some((option, message)) = &serde.refused {
        errors.add(option, message);
    }
    let rule = serde.rename.as_ref().map_or("snake_case".into(), LitStr::value);
    if serde_attr::renamed("", &rule).is_none() {
        errors.add(&serde.rename, "serde has no such rule; use one such as \"camelCase\"");
    }
    for field in fields {
        let own = field.serde.rename.as_ref().map(LitStr::value);
        let renamed = own.or_else(|| serde_attr::renamed(&field.name, &rule));
        field.json_name = renamed.unwrap_or_else(|| field.name.clone());
        field.serde.default |= serde.default && field.part.is_none();
    }
}

impl Field {
    fn parse(source: &syn::Field, this: &Type, errors: &mut Errors) -> Option<Self> {
        let ident = source.ident.clone()?;
        let name = ident.unraw().to_string();
        let mut field = Self {
            write_type: names::type_name(&name, ident.span()),
            vis: source.vis.clone(),
            ty: source.ty.clone(),
            docs: source.attrs.iter().filter(|a| a.path().is_ident("doc")).cloned().collect(),
            json_name: name.clone(),
            part: None,
            reducer: None,
            owner: None,
            writers: None,
            overwrite: None,
            reset_by: None,
            opened_by: None,
            per_run: false,
            untrusted: false,
            secret: false,
            required: None,
            check: None,
            readers: Vec::new(),
            serde: SerdeAttrs::parse(&source.attrs, On::Field),
            faulty: false,
            ident,
            name,
        };
        attr::parse_field(&source.attrs, &mut field, errors);
        generics::replace_self(&mut field.ty, this);
        if let Some(Declared { value: Reducer::With { write: Some(ty), .. }, .. }) =
            &mut field.reducer
        {
            generics::replace_self(ty, this);
        }
        Some(field)
    }

    /// Those who have a right to it that the compiler checks.
    pub fn parties(&self) -> impl Iterator<Item = &Party> {
        let sole = self.owner.iter().chain(&self.reset_by).map(|party| &party.value);
        sole.chain(self.writers()).chain(&self.readers)
    }

    /// Empty if they are not listed.
    pub fn writers(&self) -> &[Party] {
        self.writers.as_ref().map_or(&[], |writers| &writers.value)
    }

    /// Whether it says more than a plain field does.
    pub fn has_rules(&self) -> bool {
        self.reducer.is_some()
            || self.overwrite.is_some()
            || self.opened_by.is_some()
            || self.per_run
            || self.labels() != 0
            || self.required.is_some()
            || self.check.is_some()
            || self.parties().next().is_some()
    }

    /// As `Row::labels` takes them.
    pub fn labels(&self) -> u8 {
        u8::from(self.untrusted) | u8::from(self.secret) << 1
    }

    pub fn rule(&self) -> Option<&Reducer> {
        self.reducer.as_ref().map(|reducer| &reducer.value)
    }

    /// Whether a write replaces the whole value.
    pub fn is_whole(&self) -> bool {
        matches!(self.rule(), None | Some(Reducer::LastWriteWins(_)))
    }

    /// What a removal from it names, if it has removals.
    pub fn removal(&self) -> Option<Removal> {
        match self.rule()? {
            Reducer::MergeMap => Some(Removal::Key),
            Reducer::OwnKey => Some(Removal::OwnKey),
            Reducer::Union => Some(Removal::Item),
            Reducer::Messages | Reducer::ById => Some(Removal::Id),
            _ => None,
        }
    }

    /// The types that the field's write type is made of.
    pub fn types(&self) -> TokenStream {
        let mut tokens = self.ty.to_token_stream();
        if let Some(Reducer::With { write, .. }) = self.rule() {
            write.to_tokens(&mut tokens);
        }
        tokens
    }
}

impl Party {
    pub fn name(&self) -> String {
        match self {
            Self::Input => "START".into(),
            Self::Node(name) => name.value(),
        }
    }
}
