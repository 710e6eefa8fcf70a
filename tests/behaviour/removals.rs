//! Changing what was gathered: listed writers, removals, lists with ids, and writes that rest on a version.

use std::collections::{BTreeMap, BTreeSet};

use state_core::{Identified, Migration, Version};

use crate::kit::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Todo(Option<String>, bool);

impl Identified for Todo {
    fn id(&self) -> Option<&str> {
        self.0.as_deref()
    }

    fn set_id(&mut self, id: String) {
        self.0 = Some(id);
    }
}

#[derive(State, Clone, Debug, Default, PartialEq)]
struct Desk {
    #[reducer(merge_map)]
    files: BTreeMap<String, String>,
    #[reducer(union)]
    tags: BTreeSet<u8>,
    #[reducer(by_id)]
    todos: Vec<Todo>,
    #[reducer(merge_map(own_key))]
    slots: BTreeMap<String, u8>,
}

fn file(name: &str, text: &str) -> desk::Files {
    desk::Files(name.into(), text.into())
}

fn todo(id: &str, is_done: bool) -> desk::Todos {
    desk::Todos(Todo(Some(id.into()), is_done))
}

fn writing(
    name: &'static str,
    update: Update<Desk>,
) -> impl FnOnce(GraphBuilder<Desk>) -> GraphBuilder<Desk> {
    move |graph| graph.node(name, move |_, _| std::future::ready(Ok(update.clone())))
}

fn with(writes: impl state_core::Writes<Desk, state_core::extend::AtCommit>) -> Update<Desk> {
    Update::new().with(writes)
}

#[tokio::test]
async fn removals_survive_a_pause_a_reload_and_a_prune() {
    let removals = async |_, _| {
        let files = ["a", "$remove", "absent"].map(|name| desk::remove::Files(name.into()));
        let slots = (desk::Slots(1), desk::remove::Slots);
        Ok((
            files,
            desk::remove::Tags(1),
            desk::remove::Tags(9),
            desk::remove::Todos("x".into()),
            slots,
        ))
    };
    let (thread, _) = on_thread(with_gate(single(removals), "START gate END"));
    let files = [file("a", "secret"), file("$remove", ""), file("b", "kept")];
    paused(
        thread.run((files, desk::Tags(2), desk::Tags(1), todo("x", true), todo("y", false))).await,
    );
    reply(&thread, yes()).await;
    let expected = Desk {
        files: [("b".into(), "kept".into())].into(),
        tags: [2].into(),
        todos: vec![todo("y", false).0],
        ..Desk::default()
    };
    assert_eq!(done(thread.resume().await), expected);
    assert_eq!(thread.state().await.unwrap(), expected);
    thread.prune(1).await.unwrap();
    assert_eq!(thread.state().await.unwrap(), expected);
    assert!(!json!(thread.history(0, 9).await.unwrap()).to_string().contains("secret"));
}

#[tokio::test]
async fn h32_a_removal_beside_another_tasks_write_of_that_key_is_a_conflict() {
    let pairs = [
        (with(desk::remove::Files("a".into())), with(file("a", "new")), "\"a\" of `files`"),
        (with(desk::remove::Tags(1)), with(desk::Tags(1)), "1 of `tags`"),
        (with(desk::remove::Tags(7)), with(desk::Tags(7)), "7 of `tags`"),
        (with(desk::remove::Todos("x".into())), with(todo("x", true)), "\"x\" of `todos`"),
    ];
    for (removal, write, key) in pairs {
        for (a, b) in [(removal.clone(), write.clone()), (write, removal)] {
            let graph = writing("a", a)(writing("b", b)(Graph::builder()))
                .paths("START a END, START b END");
            let (thread, _) = on_thread(graph);
            refused!(thread.run((file("a", "old"), desk::Tags(1), todo("x", false))).await, KeyConflict; key, "`a` and `b`");
            assert_eq!(thread.state().await.unwrap(), thread.state_at(0).await.unwrap());
        }
    }
    let (a, b) = (with((desk::Tags(1), desk::remove::Tags(2))), with(desk::Tags(1)));
    let graph =
        writing("a", a)(writing("b", b)(Graph::builder())).paths("START a END, START b END");
    assert_eq!(graph.build().unwrap().invoke(desk::Tags(2)).await.unwrap().tags, [1].into());
}

/// One worker, reached by two routes of unequal length.
fn two_routes<W: state_core::Writes<Desk, &'static str> + Send>(
    write: fn(desk::Files, Version) -> W,
) -> Graph<Desk> {
    let edit = move |(text, seen): (String, Version), _| {
        std::future::ready(Ok(write(file("a", &text), seen)))
    };
    let add = |more: &'static str| {
        move |desk: &Desk| [(desk.files["a"].clone() + more, Version::of(desk.files.get("a")))]
    };
    let graph =
        Graph::builder().worker("edit", edit).idle("plan done").paths("START plan, done END");
    graph
        .map(START, add(" 1"), "edit", "done")
        .map("plan", add(" 2"), "edit", "done")
        .defer("done")
        .build()
        .unwrap()
}

#[tokio::test]
async fn h27_a_write_on_an_old_value_is_flagged_or_else_refused() {
    let warnings = two_routes(|write, _| write).audit().warnings;
    assert_eq!(
        (warnings[0].rule, warnings[0].nodes.join(" ")),
        (Rule::UnorderedWriters, "edit plan".into())
    );

    let careful = two_routes(desk::Files::if_unchanged);
    careful.audit().assert_clean();
    refused!(careful.invoke(file("a", "0")).await, StaleWrite; "\"a\" of `files`", "`edit[0]`");
    let thread = careful.thread(&Threads::in_memory(), "t");
    refused!(thread.run(file("a", "0")).await, StaleWrite;);
    refused!(thread.resume().await, StaleWrite;);
    assert_eq!(thread.state().await.unwrap().files["a"], "0 1");
}

#[tokio::test]
async fn a_version_is_kept_in_json_and_covers_items_removals_and_absence() {
    let (thread, _) = on_thread(single::<Desk, _, _>(async |_, _| Ok(())));
    let desk = done(thread.run((file("a", "0"), todo("x", false))).await);
    let (a, x, absent) = (
        Version::of(desk.files.get("a")),
        Version::of(desk.todos.first()),
        Version::of(desk.files.get("b")),
    );
    let updates = [
        with(desk::remove::Files("a".into()).if_unchanged(a)),
        with(file("b", "1").if_unchanged(absent)),
        with(todo("x", true).if_unchanged(x)),
        with(desk::remove::Todos("x".into()).if_unchanged(Version::of(Some(&todo("x", true).0)))),
    ];
    for update in updates {
        let update: Update<Desk> = serde_json::from_value(json!(update)).unwrap();
        done(thread.run(update.clone()).await);
        refused!(thread.run(update).await, StaleWrite;);
    }
    let decode = |entry| serde_json::from_value::<Update<Desk>>(json!({ "$entry": entry }));
    refused!(decode(json!({ "field": "tags", "write": 1, "version": "absent" })); "has no versions");
    refused!(decode(json!({ "field": "files", "remove": "a", "verison": "1" })); "unknown field");
}

#[tokio::test]
async fn a_saved_removal_follows_a_rename_and_refuses_a_change_of_keys() {
    #[derive(State, Clone, Default)]
    struct Old {
        #[reducer(merge_map)]
        papers: BTreeMap<String, u8>,
    }
    #[derive(State, Clone, Default)]
    struct New {
        #[reducer(merge_map)]
        files: BTreeMap<String, u8>,
    }
    let site = Threads::in_memory();
    let old = with_gate(single(async |_, _| Ok(old::remove::Papers("a".into()))), "START gate END");
    let old = old.build().unwrap().thread(&site, "t");
    paused(old.run(old::Papers("a".into(), 1)).await);
    reply(&old, yes()).await;

    let new = || {
        let graph =
            with_gate(single::<New, _, _>(async |_, _| Ok(None::<new::Files>)), "START gate END");
        graph.migrate(Migration::rename_field("papers", "files"))
    };
    let rekey = Migration::to_version(2, |old| Ok(old.state()["files"] = json!({ "A": 1 })));
    refused!(new().migrate(rekey).build().unwrap().thread(&site, "t").resume().await, Misfit; "saved a removal");
    assert!(done(new().build().unwrap().thread(&site, "t").resume().await).files.is_empty());
}

#[tokio::test]
async fn an_item_is_removed_for_good_after_its_type_has_gained_a_field() {
    macro_rules! shelf {
        ($($more:ident)?) => {
            #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
            #[serde(default)]
            struct Book { isbn: u8, $($more: u8)? }
            #[derive(State, Clone, Default)]
            struct Shelf { #[reducer(union)] books: BTreeSet<Book> }
        };
    }
    let site = Threads::in_memory();
    {
        shelf!();
        let graph = single::<Shelf, _, _>(async |_, _| Ok(())).build().unwrap();
        done(graph.thread(&site, "t").run(shelf::Books(Book::default())).await);
    }
    shelf!(pages);
    let thread = single::<Shelf, _, _>(async |_, _| Ok(())).build().unwrap().thread(&site, "t");
    done(thread.run(shelf::remove::Books(Book::default())).await);
    assert!(thread.state().await.unwrap().books.is_empty());
}

#[tokio::test]
async fn h28_only_the_listed_writers_may_write_a_gather() {
    #[derive(State, Clone, Default)]
    struct Repo {
        #[reducer(merge_map)]
        #[state(writers("coder"))]
        files: BTreeMap<u8, u8>,
        #[reducer(append)]
        #[state(writers("coder", START))]
        notes: Vec<u8>,
        title: String,
    }
    let coder = || {
        Graph::builder()
            .node(repo::owner::Coder, async |_, _| Ok((repo::Files(1, 1), repo::Notes(2))))
    };
    let graph = coder().paths("START coder END").build().unwrap();
    graph.audit().assert_clean();
    assert_eq!(
        Vec::from_iter(graph.audit().fields.iter().map(|field| field.input)),
        [false, true, true]
    );
    assert!(graph.audit().to_string().contains("START, coder"));
    assert_eq!(graph.invoke(repo::Notes(1)).await.unwrap().notes, [1, 2]);
    for write in [Update::new().with(repo::Files(1, 9)), Update::new().with(repo::remove::Files(1))]
    {
        refused!(graph.invoke(write).await, NotOwner; "`START` may not write `files`, only `coder`");
    }
    let stranger = coder().node("other", async |_, _| Ok(Update::new().with(repo::Notes(3))));
    refused!(stranger.paths("START coder other END").build().unwrap().invoke(()).await, NotOwner; "`other`");
}

#[tokio::test]
async fn a_removal_gives_no_required_value_and_an_error_shows_no_private_key() {
    #[derive(State, Clone, Default)]
    struct Vault {
        #[reducer(merge_map)]
        #[state(required, readers("keeper"))]
        keys: BTreeMap<String, u8>,
    }
    let stale =
        async |_, _| Ok(vault::Keys("secret".into(), 1).if_unchanged(Version::of(Some(&9))));
    let graph = Graph::builder()
        .node(vault::owner::Keeper, stale)
        .paths("START keeper END")
        .build()
        .unwrap();
    refused!(graph.invoke(vault::remove::Keys("a".into())).await, MissingInput;);
    refused!(graph.invoke(vault::Keys("a".into(), 1)).await, StaleWrite; "the key (private) of `keys`");
}
