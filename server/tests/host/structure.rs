//! Holds the lines that docs/architecture.md draws between the server's modules.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

type Module = Vec<String>;

/// Returns the text of every module of the server, without its comments.
fn sources() -> BTreeMap<Module, String> {
    fn visit(directory: &Path, module: &Module, all: &mut BTreeMap<Module, String>) {
        for entry in fs::read_dir(directory).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
            let mut module = module.clone();
            module.extend(Some(name).filter(|name| name != "mod" && name != "main"));
            if path.is_dir() {
                visit(&path, &module, all);
            } else if path.extension().is_some_and(|it| it == "rs") {
                let text = fs::read_to_string(&path).unwrap();
                let code = text
                    .split("#[cfg(test)]\nmod tests {")
                    .next()
                    .unwrap()
                    .lines();
                all.insert(
                    module,
                    code.filter(|line| !line.trim().starts_with("//"))
                        .collect::<Vec<_>>()
                        .join("\n"),
                );
            }
        }
    }
    let mut all = BTreeMap::new();
    visit(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        &Module::new(),
        &mut all,
    );
    all
}

/// Lists the paths that begin with `crate` or `super`, as paths from the crate's root.
fn paths_in(module: &Module, code: &str) -> Vec<Module> {
    let mut paths = Vec::new();
    for (at, _) in code
        .match_indices("crate::")
        .chain(code.match_indices("super::"))
    {
        if code[..at].ends_with("::") {
            continue;
        }
        let is_in_path = |it: char| it.is_alphanumeric() || "_:".contains(it);
        let (prefix, rest) = code[at..].split_at(code[at..].find(|it| !is_in_path(it)).unwrap());
        let list = rest
            .strip_prefix('{')
            .map_or("", |it| it.split('}').next().unwrap());
        for last in list.split(',') {
            let mut path = module.clone();
            for word in prefix.split("::").chain(last.trim().split("::")) {
                match word {
                    "crate" => path.clear(),
                    "super" => drop(path.pop()),
                    "" => {}
                    word => path.push(word.to_owned()),
                }
            }
            paths.push(path);
        }
    }
    paths
}

/// A module counts as using a sibling if anything within it names anything within that sibling.
#[test]
fn no_modules_use_each_other_in_a_circle() {
    let sources = sources();
    let mut uses = BTreeSet::new();
    for (module, code) in &sources {
        for path in paths_in(module, code) {
            let common = module.iter().zip(&path).take_while(|(a, b)| a == b).count();
            if let (Some(user), Some(used)) = (module.get(..=common), path.get(..=common))
                && sources.contains_key(used)
            {
                uses.insert((user.join("::"), used.join("::")));
            }
        }
    }
    assert!(
        uses.contains(&("remoting".into(), "broker".into())),
        "the paths are misread"
    );
    // Only circles remain once every module that uses nothing, or that nothing uses, is taken away.
    loop {
        let (before, (users, used)): (_, (BTreeSet<_>, BTreeSet<_>)) =
            (uses.len(), uses.iter().cloned().unzip());
        uses.retain(|(user, other)| users.contains(other) && used.contains(user));
        if uses.len() == before {
            break;
        }
    }
    assert_eq!(uses, BTreeSet::new());
}

#[test]
fn the_core_knows_no_socket_and_no_wire_format_and_the_name_server_no_broker() {
    let front_ends = [
        "ullage_protocol",
        "tokio::net",
        "TcpStream",
        "axum",
        "rustls",
        "serving::",
    ];
    for (module, code) in sources() {
        let foreign = match module.first().map(String::as_str) {
            Some("broker") => &front_ends[..],
            Some("namesrv" | "serving") => &["crate::broker", "crate::remoting"],
            _ => continue,
        };
        let named = foreign.iter().find(|name| code.contains(**name));
        assert_eq!(named, None, "in {}", module.join("::"));
    }
}
