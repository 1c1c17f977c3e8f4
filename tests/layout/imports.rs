//! Resolves each path that a module mentions to the file that defines its item.
//!
//! Naming a module imports nothing by itself; naming an item in it, or all of them with `*`, does.
//! Paths into other crates resolve to nothing.

use crate::modules::{self, Module, ReadFile};
use std::collections::BTreeMap;

/// For each file, the files that it imports, each with one path that shows it.
pub type Imports = BTreeMap<String, BTreeMap<String, String>>;

/// Globs can lead in a circle, so a search gives up after this many `use` lines.
const MAX_HOPS: usize = 8;

#[derive(Clone, Copy)]
enum Target {
    Module(usize),
    ItemIn(usize),
}

pub fn find(crate_roots: &[&str], read: ReadFile) -> Imports {
    let mut imports = Imports::new();
    for root in crate_roots {
        let modules = modules::read_crate(root, read);
        for (id, module) in modules.iter().enumerate() {
            let targets = imports.entry(module.file.clone()).or_default();
            for (target, path) in imported_modules(&modules, id) {
                let file = &modules[target].file;
                if *file != module.file {
                    targets.entry(file.clone()).or_insert(path);
                }
            }
        }
    }
    imports
}

fn imported_modules(modules: &[Module], id: usize) -> Vec<(usize, String)> {
    let mut found = Vec::new();
    for path in &modules[id].mentions {
        if let Some(Target::ItemIn(target)) = resolve(modules, id, path, 0) {
            found.push((target, path.join("::")));
        }
    }
    for path in &modules[id].globs {
        if let Some(Target::Module(target) | Target::ItemIn(target)) = resolve(modules, id, path, 0)
        {
            let module = path[..path.len() - 1].join("::");
            found.push((target, format!("{module}::*")));
        }
    }
    found
}

fn resolve(modules: &[Module], from: usize, path: &[String], hops: usize) -> Option<Target> {
    if hops > MAX_HOPS {
        return None;
    }
    let mut current = from;
    for (index, segment) in path.iter().enumerate() {
        let is_last = index + 1 == path.len();
        let child = modules[current].children.get(segment).copied();
        let target = match (segment.as_str(), child) {
            ("crate", _) => Target::Module(0),
            ("self", _) => Target::Module(current),
            ("super", _) => Target::Module(modules[current].parent?),
            // A function may share its name with a module, but only at the end of a path.
            (_, Some(child)) if is_last => {
                named_item(modules, current, segment, hops).unwrap_or(Target::Module(child))
            }
            (_, Some(child)) => Target::Module(child),
            (_, None) => match look_up(modules, current, segment, hops) {
                Some(target) => target,
                // The first segment names another crate.
                None if index == 0 => return None,
                // A macro defined it.
                None => Target::ItemIn(current),
            },
        };
        match target {
            Target::Module(module) => current = module,
            Target::ItemIn(_) => return Some(target),
        }
    }
    Some(Target::Module(current))
}

/// Finds a name that the module defines or imports by name.
fn named_item(modules: &[Module], id: usize, name: &str, hops: usize) -> Option<Target> {
    if modules[id].defined.contains(name) {
        return Some(Target::ItemIn(id));
    }
    resolve(modules, id, modules[id].uses.get(name)?, hops + 1)
}

/// Finds a name in the module, or in those that it imports with `*`.
fn look_up(modules: &[Module], id: usize, name: &str, hops: usize) -> Option<Target> {
    if let Some(target) = named_item(modules, id, name, hops) {
        return Some(target);
    }
    for glob in &modules[id].globs {
        if glob[0] != name
            && let Some(Target::Module(source)) = resolve(modules, id, glob, hops + 1)
            && let Some(target) = resolve(modules, source, &[name.into()], hops + 1)
        {
            return Some(target);
        }
    }
    None
}
