//! No module or folder of either crate imports in a circle, and the layers keep their order.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

type Module = Vec<String>;

/// Each module's code, without its comments or its tests.
fn read(folder: &Path, module: Module, all: &mut BTreeMap<Module, String>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let inner = [&module[..], &[name.into()]].concat();
        if path.is_dir() {
            read(&path, inner, all);
        } else if path.extension().is_some_and(|end| end == "rs")
            && !["tests", "samples"].contains(&name)
        {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            let code =
                code.map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>().join(" ");
            all.insert(if ["mod", "lib"].contains(&name) { module.clone() } else { inner }, code);
        }
    }
}

/// Every path of several names in the code. `a::{b, c::d}` gives `a::b` and `a::c::d`.
fn paths(code: &str) -> Vec<Module> {
    let spaced = ["::", "{", "}"]
        .iter()
        .fold(code.to_owned(), |code, mark| code.replace(mark, &format!(" {mark} ")));
    let is_gap = |c: char| !(c.is_alphanumeric() || "_:{}".contains(c));
    let (mut found, mut groups, mut path) = (Vec::new(), vec![Module::new()], Module::new());
    let mut previous = "";
    for word in spaced.split(is_gap).filter(|word| !word.is_empty()) {
        match word {
            "::" => {}
            "{" => groups.push(if previous == "::" { path.clone() } else { Module::new() }),
            "}" => _ = groups.pop(),
            _ => {
                if previous != "::" {
                    path = groups.last().cloned().unwrap_or_default();
                }
                path.push(word.into());
                found.extend((path.len() > 1).then(|| path.clone()));
            }
        }
        previous = word;
    }
    found
}

/// For each module, the siblings that it, or anything inside it, names.
fn imports(source: &Path) -> BTreeMap<Module, BTreeSet<Module>> {
    let mut code = BTreeMap::new();
    read(source, Module::new(), &mut code);
    let written: BTreeMap<_, _> = code.iter().map(|(module, code)| (module, paths(code))).collect();
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for (&from, path) in
        written.iter().flat_map(|(from, all)| all.iter().map(move |path| (from, path)))
    {
        let (mut to, rest) = match &path[0][..] {
            "crate" => (Module::new(), &path[1..]),
            "super" => (from[..from.len().saturating_sub(1)].to_vec(), &path[1..]),
            _ => continue,
        };
        for name in rest {
            // A name that a folder passes on stands for the file that it came from.
            let is_child = |child: &String| {
                code.contains_key(&[&to[..], std::slice::from_ref(child)].concat())
            };
            let passed_on =
                written[&to].iter().find(|path| path.last() == Some(name) && is_child(&path[0]));
            let Some(child) =
                Some(name).filter(|name| is_child(name)).or(passed_on.map(|path| &path[0]))
            else {
                break;
            };
            to.push(child.clone());
        }
        let common = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        if common < from.len().min(to.len()) {
            imports.entry(from[..=common].to_vec()).or_default().insert(to[..=common].to_vec());
        }
    }
    imports
}

fn check(source: &Path) {
    let mut imports = imports(source);
    assert!(imports.len() > 10, "the imports were not found");
    // `lib.rs` lists the layers from the bottom up, with a blank line after each.
    let root = fs::read_to_string(source.join("lib.rs")).unwrap();
    let layer = |module: &Module| {
        root.split("\n\n").position(|layer| layer.contains(&format!("mod {};", module[0])))
    };
    for (from, to) in imports.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to))) {
        assert!(layer(to) <= layer(from), "{from:?} imports {to:?}, which is above it");
    }
    // Taking away the modules that import nothing leaves only circles, and what leads to them.
    while let Some(leaf) =
        imports.iter().find(|(_, all)| !all.iter().any(|to| imports.contains_key(to)))
    {
        imports.remove(&leaf.0.clone());
    }
    assert!(imports.is_empty(), "there is a circle among {imports:?}");
}

#[test]
fn the_core_has_no_circles() {
    check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
}

#[test]
fn the_binding_has_no_circles() {
    check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../python/src"));
}
