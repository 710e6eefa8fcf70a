//! The rooms of `state-core`, as `docs/architecture.md` draws them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const ROOMS: [&str; 18] = [
    "schema",
    "error",
    "frame",
    "wiring",
    "step",
    "audit",
    "open_step",
    "run",
    "store",
    "journal",
    "upkeep",
    "session",
    "exec",
    "memory",
    "drive",
    "graph",
    "runner",
    "testing",
];

type Module = Vec<String>;

fn read_modules(dir: &Path, parent: &Module, found: &mut BTreeMap<Module, (Module, String)>) {
    for path in dir.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = [&parent[..], &[name.to_owned()][..usize::from(name != "mod")]].concat();
        if path.is_dir() {
            read_modules(&path, &module, found);
        } else if path.extension().unwrap() == "rs" && name != "lib" {
            let above = module[..module.len() - 1].to_vec();
            found.insert(module, (above, std::fs::read_to_string(path).unwrap()));
        }
    }
}

/// For each file, the files that its code names by `crate::` or `super::`.
fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let mut modules = BTreeMap::new();
    read_modules(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("state-core/src"),
        &vec![],
        &mut modules,
    );
    let imports = modules.iter().map(|(module, (above, text))| {
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let words =
            code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)));
        let paths = words.filter_map(|word| match word.split_once("::")? {
            ("crate", rest) => Some(Vec::from_iter(rest.split("::").map(String::from))),
            ("super", rest) => {
                Some(above.iter().cloned().chain(rest.split("::").map(String::from)).collect())
            }
            _ => None,
        });
        let file_of = |path: Module| {
            (1..=path.len()).rev().map(|n| path[..n].to_vec()).find(|m| modules.contains_key(m))
        };
        (module.clone(), paths.filter_map(file_of).collect())
    });
    imports.collect()
}

#[test]
fn a_room_imports_only_the_rooms_before_it() {
    let rank = |module: &Module| ROOMS.iter().position(|room| *room == module[0]).unwrap();
    let imports = imports();
    assert!(imports.values().flatten().count() > 300);
    for (module, used) in &imports {
        let later = Vec::from_iter(used.iter().filter(|used| rank(used) > rank(module)));
        assert!(later.is_empty(), "{module:?} imports {later:?}");
    }
}

#[test]
fn no_files_of_the_last_six_rooms_import_each_other() {
    let mut imports = imports();
    imports.retain(|module, _| {
        ["session", "exec", "memory", "drive", "graph", "runner"].contains(&&*module[0])
    });
    // What is left once every file that imports none of the rest has gone, is in a cycle or above one.
    while let Some(leaf) =
        imports.iter().find(|(_, used)| used.iter().all(|u| !imports.contains_key(u)))
    {
        imports.remove(&leaf.0.clone());
    }
    assert!(imports.is_empty(), "{:?}", imports.keys());
}

#[test]
fn the_server_and_the_agent_use_only_the_public_api() {
    for name in ["state-server", "state-agent"] {
        let (root, mut modules) = (Path::new(env!("CARGO_MANIFEST_DIR")), BTreeMap::new());
        read_modules(&root.join(name).join("src"), &vec![], &mut modules);
        assert!(modules.len() > 20);
        for (module, (_, text)) in modules {
            assert!(!text.contains("::__") && !text.contains(".__"), "{name}: {module:?}");
        }
    }
}
