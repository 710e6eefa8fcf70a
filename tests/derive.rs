//! The derive on awkward types, with warnings denied and the prelude's names taken.
#![deny(warnings, missing_docs, clippy::pedantic)]
#![allow(dead_code)]

use state_core::prelude::*;

/// Everything here has a hostile scope.
pub mod shadowed {
    #![allow(non_camel_case_types)]
    #![no_implicit_prelude]

    struct Result;
    struct Option;
    struct Ok;
    struct Some;
    struct None;
    struct Vec;
    struct String;
    struct Clone;
    struct usize;
    struct str;
    struct bool;

    /// Its fields have the names of things in generated code.
    #[derive(::state_core::State, ::core::clone::Clone, ::core::default::Default)]
    pub struct Loop {
        /// Public, so its write type needs docs too.
        pub new: u8,
        default: u8,
        state: u8,
        owner: u8,
        self_: u8,
        _1: u8,
        #[deprecated]
        old: u8,
        #[owner("2nd-opinion")]
        r#type: u8,
        #[owner("{self}")]
        #[state(per_run, readers("{self}", "2nd-opinion", "fn"))]
        r#match: u8,
        #[reducer(min)]
        #[state(reset_by = "match")]
        reset: u8,
        #[reducer(messages)]
        remove: ::std::vec::Vec<::state_core::Message>,
        #[cfg(any())]
        absent: Missing,
        private: Private,
        pub(crate) within_crate: u8,
        pub(super) within_parent: u8,
    }

    #[derive(::core::clone::Clone, ::core::default::Default)]
    struct Private;
}

fn fold<T>(items: &mut Vec<T>, item: T) {
    items.push(item);
}

#[derive(State, Clone, Default)]
struct Generic<T: Clone, K = u8, const N: usize = 1>
where
    K: Ord,
{
    t: T,
    #[reducer(merge_map)]
    #[state(reset_by = "owner")]
    map: std::collections::BTreeMap<K, T>,
    #[reducer(append)]
    arrays: Vec<[u8; N]>,
    #[reducer(min)]
    least: Option<K>,
    #[reducer(with = fold, write = T)]
    folded: Vec<T>,
    #[owner("owner")]
    unrelated: u8,
    children: Vec<Self>,
}

type Names = Vec<String>;

macro_rules! declare {
    ($name:ident { $(#[$attr:meta] $field:ident: $ty:ty),* }) => {
        #[derive(State, Clone, Default)]
        #[state(module = made)]
        struct $name { $(#[$attr] $field: $ty),* }
    };
}

declare!(InMacro { #[reducer(append)] names: Names, #[owner("boss")] pick: Option<Box<Self>> });

#[derive(State, Clone, Default)]
struct Nothing;

fn one_node<S: State, N: state_core::Name + Clone + 'static, W: state_core::Writes<S, N> + Send>(
    name: N,
    writes: fn() -> W,
) -> Graph<S> {
    Graph::builder()
        .edge(START, name.clone())
        .edge(name.clone(), END)
        .node(name, move |_, _| async move { Ok(writes()) })
        .build()
        .unwrap()
}

#[tokio::test]
async fn generic_write_types_have_only_their_own_parameters() {
    let writes = || {
        let owned: generic::Unrelated = generic::Unrelated(7);
        (
            generic::T("t"),
            generic::Map(1, "v"),
            generic::Arrays([2]),
            generic::Least(Some(3)),
            generic::Folded("f"),
            owned,
        )
    };
    let state: Generic<&str> = one_node(generic::owner::Owner, writes)
        .invoke(generic::Children(vec![Generic::default()]))
        .await
        .unwrap();
    assert_eq!(
        (state.t, state.map[&1], state.arrays[0], state.least, state.folded[0], state.unrelated),
        ("t", "v", [2], Some(3), "f", 7)
    );
}

#[tokio::test]
async fn a_state_can_come_from_a_macro_or_a_function_body_or_be_empty() {
    #[derive(Clone, Debug, PartialEq)]
    struct Local(u8);
    #[derive(State, Clone, Default)]
    struct Inner {
        #[reducer(append)]
        locals: Vec<Local>,
    }
    let inner: Inner = one_node("n", || inner::Locals(Local(1))).invoke(()).await.unwrap();
    let made: InMacro = one_node(made::owner::Boss, || (made::Names("a".into()), made::Pick(None)))
        .invoke(())
        .await
        .unwrap();
    assert_eq!(
        (inner.locals, made.names, Nothing::MANIFEST.fields.len()),
        (vec![Local(1)], vec!["a".into()], 0)
    );
}

#[test]
fn raw_and_awkward_names_are_stored_plainly() {
    let names: Vec<&str> = shadowed::Loop::MANIFEST.fields.iter().map(|field| field.name).collect();
    assert!(names.contains(&"type") && !names.contains(&"absent"));
    assert_eq!(
        (shadowed::r#loop::owner::_2ndOpinion::NAME, shadowed::r#loop::WithinParent(1).0),
        ("2nd-opinion", 1)
    );
}

#[test]
fn parts_removals_and_checks_compile_with_no_prelude() {
    #[deny(warnings, clippy::pedantic)]
    #[no_implicit_prelude]
    mod bare {
        #[derive(::state_core::State, ::core::clone::Clone, ::core::default::Default)]
        #[state(check = Self::is_sound)]
        pub struct Inner {
            #[reducer(union)]
            pub tags: ::std::collections::BTreeSet<u8>,
        }

        impl Inner {
            fn is_sound(&self) -> ::core::result::Result<(), usize> {
                self.tags.is_empty().then_some(()).ok_or(self.tags.len())
            }
        }

        #[derive(::state_core::State, ::core::clone::Clone, ::core::default::Default)]
        pub struct Outer<K: ::core::cmp::Ord> {
            #[state(part)]
            pub r#type: Inner,
            #[reducer(merge_map)]
            pub map: ::std::collections::BTreeMap<K, u8>,
        }
    }
    let writes = (bare::inner::remove::Tags(1), bare::outer::remove::Map(2));
    let update = state_core::Update::<bare::Outer<u8>>::new().with(writes);
    assert_eq!(update.fields().collect::<Vec<_>>(), ["type.tags", "map"]);
}
