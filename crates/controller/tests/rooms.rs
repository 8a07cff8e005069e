//! The modules import each other in one direction only.

use std::fs;
use std::path::Path;

/// Each may use only those before it.
const ORDER: [&str; 18] = [
    "clock",
    "error",
    "listen",
    "metrics",
    "options",
    "request",
    "tls",
    "input",
    "announcer",
    "watch",
    "lease",
    "measure",
    "write",
    "webhook",
    "metrics_api",
    "pacing",
    "health",
    "lib",
];

fn sources(path: &Path) -> Vec<String> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![fs::read_to_string(path).unwrap()],
    }
}

/// The first part of each path that follows `crate::`.
fn modules_used(source: &str) -> impl Iterator<Item = &str> {
    let paths = source.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split('}').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.map(|path| path.trim().split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap())
}

#[test]
fn no_imports_go_in_a_circle() {
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        let place = ORDER.iter().position(|&own| own == module).unwrap_or_else(|| panic!("{module} has no place"));
        for source in sources(&path) {
            modules_used(&source).for_each(|used| assert!(ORDER[..=place].contains(&used), "{module} uses {used}"));
        }
    }
}
