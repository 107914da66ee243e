//! The shape of the source. Cargo forbids cycles among crates, and this forbids them among a crate's modules.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;

/// For each top-level module, those that it names.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The code of a file or folder, without comments and tests.
fn code(path: &Path) -> String {
    if path.is_dir() {
        let is_code =
            |entry: &&PathBuf| !entry.ends_with("tests.rs") && entry.extension().is_none_or(|own| own == "rs");
        return entries(path).iter().filter(is_code).map(|entry| code(entry)).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let before_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    before_tests.lines().filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
}

/// The first part of each path that starts at the crate's root.
fn named_from_root(code: &str, root: &str) -> BTreeSet<String> {
    let paths = Regex::new(&format!(r"\b{root}::(\w+|\{{[^}}]*)")).unwrap();
    let lists = paths.captures_iter(code).map(|path| path.get(1).unwrap().as_str().trim_start_matches('{'));
    let names = lists.flat_map(|list| list.split(',')).map(|path| path.trim().split("::").next().unwrap());
    names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

fn imports(source: &Path) -> Imports {
    let mut imports = Imports::new();
    for path in entries(source) {
        let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if ["lib", "tests"].contains(&module.as_str()) {
            continue;
        }
        let top_file = if path.join("mod.rs").exists() { path.join("mod.rs") } else { path.with_extension("rs") };
        let mut named = named_from_root(&code(&path), "crate");
        named.extend(named_from_root(&code(&top_file), "super"));
        named.remove(&module);
        imports.entry(module).or_default().extend(named);
    }
    imports
}

/// Removes the modules that need none of the others, again and again. What stays is in a cycle, or needs one.
fn entangled(mut imports: Imports) -> Imports {
    loop {
        let before = imports.clone();
        imports.retain(|_, named| named.iter().any(|name| before.contains_key(name)));
        if imports.len() == before.len() {
            return imports;
        }
    }
}

#[test]
fn no_crate_has_a_cycle_among_its_modules() {
    let sources: Vec<_> = entries(workspace()).iter().map(|path| path.join("src")).filter(|src| src.is_dir()).collect();
    assert!(sources.len() >= 10);
    let mut faults = Vec::new();
    for source in sources {
        let imports = imports(&source);
        let root = code(&source.join("lib.rs"));
        // A name that the root takes from one of its modules would hide where it comes from.
        for name in imports.values().flatten().filter(|name| !imports.contains_key(*name)) {
            if !Regex::new(&format!(r"\b(struct|type) {name}\b")).unwrap().is_match(&root) {
                faults.push(format!("{}: {name} is named through the root", source.display()));
            }
        }
        faults.extend(
            entangled(imports).iter().map(|(module, named)| format!("{}: {module} -> {named:?}", source.display())),
        );
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_cycle_is_found() {
    let module = |name: &str, code: &str| (name.to_owned(), named_from_root(code, "crate"));
    let imports = [module("a", "use crate::{b, c};"), module("b", "crate::a::run()"), module("c", "")];
    assert_eq!(entangled(imports.into()).keys().collect::<Vec<_>>(), ["a", "b"]);
}

/// In a build of the workspace the feature `io-errors` is on, so the compiler would let core name these libraries.
#[test]
fn core_does_no_io() {
    let io = Regex::new(r"\b(object_store|parquet|tokio|std::fs|std::net)::").unwrap();
    for path in entries(&workspace().join("skipping-core/src")).iter().filter(|path| !path.ends_with("error.rs")) {
        assert_eq!(io.find(&code(path)).map(|found| found.as_str().to_owned()), None, "{}", path.display());
    }
}
