//! Imports run one way: among the modules of any one folder, none leads back to itself.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use itertools::Itertools;

type Module = Vec<String>;

/// Each file's module, and its code up to its tests.
fn modules(folder: &Path, path: &Module) -> Vec<(Module, String)> {
    let of_entry = |entry: std::io::Result<fs::DirEntry>| {
        let file = entry.unwrap().path();
        let name = file.file_stem().unwrap().to_string_lossy().to_string();
        let inner = [path.as_slice(), std::slice::from_ref(&name)].concat();
        if file.is_dir() {
            return if name == "bin" { vec![] } else { modules(&file, &inner) };
        }
        let text = fs::read_to_string(file).unwrap_or_default();
        let code = text
            .lines()
            .take_while(|line| *line != "#[cfg(test)]")
            .filter(|line| !line.trim().starts_with("//"));
        vec![(
            if ["mod", "lib"].contains(&name.as_str()) { path.clone() } else { inner },
            code.collect_vec().join(" "),
        )]
    };
    fs::read_dir(folder).unwrap().flat_map(of_entry).collect()
}

/// The paths in a `use` tree such as `a::{b, c::{d, e}}`.
fn paths(tree: &str) -> Vec<Module> {
    let (mut found, mut open, mut path) = (vec![], vec![], vec![]);
    for piece in tree.split_inclusive(['{', '}', ',']) {
        let names = piece
            .trim_end_matches(['{', '}', ','])
            .split("::")
            .filter_map(|name| name.split_whitespace().next());
        let before = path.len();
        path.extend(names.map(str::to_string));
        if piece.ends_with('{') {
            open.push(path.len());
            continue;
        }
        found.extend((path.len() > before).then(|| path.clone()));
        if piece.ends_with('}') {
            open.pop();
        }
        path.truncate(open.last().copied().unwrap_or(0));
    }
    found
}

/// What the code imports from its own crate, as paths from the crate's root.
fn imports(module: &Module, code: &str, all: &[(Module, String)]) -> Vec<Module> {
    let trees =
        code.split("use ").skip(1).filter_map(|rest| rest.split_once(';')).flat_map(|(tree, _)| paths(tree));
    let absolute = |path: Module| match path[0].as_str() {
        "crate" => Some(path[1..].to_vec()),
        "super" => {
            let up = path.iter().take_while(|name| *name == "super").count();
            Some([&module[..module.len() - up], &path[up..]].concat())
        }
        _ => Some([module.as_slice(), &path].concat())
            .filter(|own| all.iter().any(|(m, _)| m == &own[..=module.len()])),
    };
    trees.filter_map(absolute).collect()
}

/// Follows a name that a parent exports again to the module that has it.
fn home(path: Module, all: &[(Module, String)]) -> Module {
    let (module, code) =
        all.iter().filter(|(m, _)| path.starts_with(m)).max_by_key(|(m, _)| m.len()).unwrap();
    let is_export = |other: &Module| {
        other.len() > module.len() + 1 && other.starts_with(module) && other.last() == path.get(module.len())
    };
    imports(module, code, all)
        .into_iter()
        .find(is_export)
        .map_or_else(|| module.clone(), |export| home(export, all))
}

fn cycles(source: &str) -> Vec<String> {
    let all = modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join(source), &vec![]);
    let mut edges: BTreeMap<Module, BTreeSet<Module>> = BTreeMap::new();
    for (module, code) in &all {
        for target in imports(module, code, &all).into_iter().map(|path| home(path, &all)) {
            // An import is an edge between the two siblings that hold its ends.
            if let Some(fork) = module.iter().zip(&target).position(|(a, b)| a != b) {
                edges.entry(module[..=fork].to_vec()).or_default().insert(target[..=fork].to_vec());
            }
        }
    }
    assert!(edges.len() > 20);
    // What is left once modules that lead nowhere are taken away, over and over, is in a cycle or leads to one.
    while let Some(free) =
        edges.iter().find(|(_, to)| to.iter().all(|to| !edges.contains_key(to))).map(|(m, _)| m.clone())
    {
        edges.remove(&free);
    }
    let stuck = |to: &BTreeSet<Module>| {
        to.iter().filter(|to| edges.contains_key(*to)).map(|to| to.join("::")).join(", ")
    };
    edges.iter().map(|(from, to)| format!("{} -> {}", from.join("::"), stuck(to))).collect()
}

#[test]
fn no_module_imports_itself_through_others() {
    let cycles = [cycles("src"), cycles("numerics/src")].concat();
    assert!(cycles.is_empty(), "{}", cycles.join("\n"));
}
