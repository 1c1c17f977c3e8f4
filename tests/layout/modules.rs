//! Reads a crate's tree of modules, with the names that each defines, imports and mentions.
//!
//! It follows `mod` lines as rustc does, and skips whatever is under `#[cfg(test)]`. A `use` inside
//! a function counts for its whole module.

use crate::tokens::{self, is_word};
use std::collections::{BTreeMap, BTreeSet};

/// Gives the text of a file, by its path under `src`.
pub type ReadFile<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The segments of a Rust path.
pub type ItemPath = Vec<String>;

/// Modules refer to each other by their index in the crate's list, whose first is the root.
#[derive(Default)]
pub struct Module {
    pub file: String,
    pub parent: Option<usize>,
    pub children: BTreeMap<String, usize>,
    pub defined: BTreeSet<String>,
    /// What each `use` brings in, by the name that it has here.
    pub uses: BTreeMap<String, ItemPath>,
    /// The path before each `::*`. It ends in `self`, so that it cannot mean a function.
    pub globs: Vec<ItemPath>,
    /// Every path that its code spells out, those in `use` lines included.
    pub mentions: Vec<ItemPath>,
}

pub fn read_crate(root: &str, read: ReadFile) -> Vec<Module> {
    let mut reader = Reader {
        read,
        modules: Vec::new(),
    };
    reader.read_file(root, None);
    reader.modules
}

struct Reader<'a> {
    read: ReadFile<'a>,
    modules: Vec<Module>,
}

impl Reader<'_> {
    fn read_file(&mut self, file: &str, parent: Option<usize>) -> usize {
        let source = (self.read)(file).unwrap_or_else(|| panic!("cannot read src/{file}"));
        let children_folder = if parent.is_none() || file.ends_with("/mod.rs") {
            join(file, "..")
        } else {
            file.trim_end_matches(".rs").to_owned()
        };
        self.read_module(&tokens::split(&source), file, &children_folder, parent)
    }

    fn read_module(
        &mut self,
        mut rest: &[&str],
        file: &str,
        children_folder: &str,
        parent: Option<usize>,
    ) -> usize {
        let id = self.modules.len();
        self.modules.push(Module {
            file: file.into(),
            parent,
            ..Module::default()
        });
        let mut path_attribute = None;
        let mut depth = 0;
        while !rest.is_empty() {
            let mut length = 1;
            match rest {
                ["#", "[", "cfg", "(", "test", ")", "]", item @ ..] => {
                    length = 7 + item_length(item);
                }
                ["#", "[", "path", "=", path, ..] => {
                    path_attribute = Some(join(file, &format!("../{}", path.trim_matches('"'))));
                }
                ["mod", name, ";", ..] => {
                    let child_file = path_attribute
                        .take()
                        .unwrap_or_else(|| self.file_of(children_folder, name));
                    let child = self.read_file(&child_file, Some(id));
                    self.modules[id].children.insert(name.to_string(), child);
                }
                ["mod", name, "{", ..] => {
                    length = item_length(rest);
                    let folder = join(children_folder, name);
                    let child = self.read_module(&rest[3..length - 1], file, &folder, Some(id));
                    self.modules[id].children.insert(name.to_string(), child);
                }
                // `use<…>` is a bound, and imports nothing.
                ["use", tree @ ..] if tree[0] != "<" => {
                    length = 1 + self.modules[id].read_use_tree(tree, Vec::new());
                }
                [keyword, name, ..] if depth == 0 && defines_item(keyword) => {
                    self.modules[id].defined.insert(name.to_string());
                }
                [first, "::", ..] if is_word(first) => {
                    length = self.modules[id].read_path(rest);
                }
                ["{", ..] => depth += 1,
                ["}", ..] => depth -= 1,
                _ => {}
            }
            rest = &rest[length..];
        }
        id
    }

    fn file_of(&self, folder: &str, module: &str) -> String {
        let flat = join(folder, &format!("{module}.rs"));
        match (self.read)(&flat) {
            Some(_) => flat,
            None => join(folder, &format!("{module}/mod.rs")),
        }
    }
}

impl Module {
    /// Reads `a::b::c`, and returns the number of its tokens.
    fn read_path(&mut self, tokens: &[&str]) -> usize {
        let mut path = vec![tokens[0].to_owned()];
        let mut length = 1;
        while let ["::", segment, ..] = tokens[length..]
            && is_word(segment)
        {
            path.push(segment.into());
            length += 2;
        }
        self.mentions.push(path);
        length
    }

    /// Reads one branch of a `use` that continues `path`, and returns the number of its tokens.
    fn read_use_tree(&mut self, tokens: &[&str], mut path: ItemPath) -> usize {
        match tokens {
            ["::", rest @ ..] => 1 + self.read_use_tree(rest, path),
            ["*", ..] => {
                path.push("self".into());
                self.globs.push(path);
                1
            }
            ["{", ..] => {
                let mut length = 1;
                while tokens[length] != "}" {
                    length += match tokens[length] {
                        "," => 1,
                        _ => self.read_use_tree(&tokens[length..], path.clone()),
                    };
                }
                length + 1
            }
            [segment, "::", rest @ ..] => {
                path.push(segment.to_string());
                2 + self.read_use_tree(rest, path)
            }
            _ => {
                let (name, length) = match tokens {
                    [_, "as", alias, ..] => (alias.to_string(), 3),
                    ["self", ..] => (path[path.len() - 1].clone(), 1),
                    _ => (tokens[0].to_owned(), 1),
                };
                path.push(tokens[0].into());
                self.mentions.push(path.clone());
                self.uses.insert(name, path);
                length
            }
        }
    }
}

fn defines_item(keyword: &str) -> bool {
    ["fn", "struct", "enum", "trait", "type", "const", "static"].contains(&keyword)
}

/// The number of tokens in the item, statement or field that starts here.
fn item_length(tokens: &[&str]) -> usize {
    let mut depth = 0;
    for (index, token) in tokens.iter().enumerate() {
        match *token {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" if depth == 0 => return index,
            "}" if depth == 1 => return index + 1,
            ")" | "]" | "}" => depth -= 1,
            ";" if depth == 0 => return index + 1,
            _ => {}
        }
    }
    tokens.len()
}

/// Joins two paths and works out each `..`, so that a file has one name.
fn join(base: &str, relative: &str) -> String {
    let mut parts = Vec::new();
    for part in base.split('/').chain(relative.split('/')) {
        match part {
            "" => {}
            ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}
