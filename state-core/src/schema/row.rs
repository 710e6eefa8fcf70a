//! How generated code builds a manifest, since it cannot name the fields of a non-exhaustive struct.

use super::manifest::{Field, Manifest, Merge};

type Name = &'static str;

pub const fn manifest(
    state: Name,
    fields: &'static [Field],
    checks: usize,
    mut parts: &[PartRow],
) -> Manifest {
    let mut manifest = Manifest { state, fields, checks, parts: 0 };
    while let [part, rest @ ..] = parts {
        manifest.parts += 1 + part.manifest.parts;
        manifest.checks += part.manifest.checks;
        parts = rest;
    }
    manifest
}

pub const fn count_parts(manifest: &Manifest) -> usize {
    manifest.parts
}

/// A [`Field`] that takes its options one by one.
pub struct Row(pub Field);

impl Row {
    pub const fn new(name: Name, merge: Merge) -> Self {
        Self(Field {
            name,
            json_name: name,
            merge,
            owner: None,
            writers: &[],
            reset_by: None,
            opened_by: None,
            reporters: &[],
            reason: None,
            per_run: false,
            required: false,
            checked: false,
            readers: &[],
            untrusted: false,
            secret: false,
            reducer: None,
            holds: None,
            has_default: false,
        })
    }
}

macro_rules! options {
    ($($option:ident($($argument:ident: $ty:ty)?) => $value:expr;)*) => {
        impl Row {$(
            pub const fn $option(mut self, $($argument: $ty)?) -> Self {
                self.0.$option = $value;
                self
            }
        )*}
    };
}

options! {
    owner(node: Name) => Some(node);
    writers(nodes: &'static [Name]) => nodes;
    reset_by(node: Name) => Some(node);
    opened_by(node: Name) => Some(node);
    reporters(nodes: &'static [Name]) => nodes;
    reason(text: Name) => Some(text);
    per_run() => true;
    required() => true;
    checked() => true;
    readers(nodes: &'static [Name]) => nodes;
    reducer(function: Name) => Some(function);
    json_name(name: Name) => name;
    holds(state: Option<Name>) => state;
    has_default() => true;
}

impl Row {
    /// Adds a set of labels, in which 1 is untrusted and 2 is secret.
    pub const fn labels(mut self, labels: u8) -> Self {
        self.0.untrusted |= labels & 1 != 0;
        self.0.secret |= labels & 2 != 0;
        self
    }
}

/// A part as its outer state declares it.
pub struct PartRow {
    pub name: &'static str,
    pub json_name: &'static str,
    pub manifest: Manifest,
}

/// Writes the two paths of each of the parts' fields into `text`, as far as it has room, and says how
/// many bytes they take.
pub const fn spell_paths(mut parts: &[PartRow], text: &mut [u8]) -> usize {
    const fn add(text: &mut [u8], mut end: usize, mut words: &[&str]) -> usize {
        while let [word, rest @ ..] = words {
            if end + word.len() <= text.len() {
                text.split_at_mut(end)
                    .1
                    .split_at_mut(word.len())
                    .0
                    .copy_from_slice(word.as_bytes());
            }
            (end, words) = (end + word.len(), rest);
        }
        end
    }
    let mut end = 0;
    while let [part, later_parts @ ..] = parts {
        let mut fields = part.manifest.fields;
        while let [field, later_fields @ ..] = fields {
            end =
                add(text, end, &[part.name, ".", field.name, part.json_name, ".", field.json_name]);
            fields = later_fields;
        }
        parts = later_parts;
    }
    end
}

/// A state's own fields and then those of its parts, named from the text of [`spell_paths`].
pub const fn join_fields<const COUNT: usize>(
    own: &[Field],
    mut parts: &[PartRow],
    paths: &'static [u8],
) -> [Field; COUNT] {
    let Ok(mut paths) = str::from_utf8(paths) else { panic!("the paths were spelt from text") };
    let (mut all, mut at) = ([Row::new("", Merge::Plain).0; COUNT], own.len());
    all.split_at_mut(at).0.copy_from_slice(own);
    while let [part, later_parts @ ..] = parts {
        let mut fields = part.manifest.fields;
        while let [field, later_fields @ ..] = fields {
            let (name, rest) = paths.split_at(part.name.len() + 1 + field.name.len());
            let (json_name, rest) = rest.split_at(part.json_name.len() + 1 + field.json_name.len());
            all[at] = Field { name, json_name, ..*field };
            (at, paths, fields) = (at + 1, rest, later_fields);
        }
        parts = later_parts;
    }
    all
}
