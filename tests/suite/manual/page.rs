//! Reads the manual's Markdown, as far as its tests need: prose, fenced blocks and their notes.
//!
//! A *note* is an HTML comment on the lines just above a fenced block. Readers do not see it.

use std::fs;
use std::path::{Path, PathBuf};

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

pub struct Page {
    /// Relative to the repository.
    pub path: PathBuf,
    /// The lines outside blocks and comments, each with its number.
    pub prose: Vec<(usize, String)>,
    pub blocks: Vec<Block>,
}

pub struct Block {
    pub line: usize,
    pub language: String,
    /// The note's lines, without the comment's marks.
    pub note: Vec<String>,
    pub body: Vec<String>,
}

pub fn all() -> Vec<Page> {
    let mut pages = Vec::new();
    for pattern in ["*.md", "docs/**/*.md", "tests/**/*.md"] {
        let pattern = format!("{}/{pattern}", glob::Pattern::escape(REPOSITORY));
        for path in glob::glob(&pattern).unwrap() {
            pages.push(Page::read(path.unwrap().strip_prefix(REPOSITORY).unwrap()));
        }
    }
    pages
}

impl Page {
    pub fn read(path: &Path) -> Self {
        let text = fs::read_to_string(Path::new(REPOSITORY).join(path)).unwrap();
        Self::parse(path, &text)
    }

    pub fn parse(path: &Path, text: &str) -> Self {
        let mut prose = Vec::new();
        let mut blocks = Vec::new();
        let mut note = Vec::new();
        let mut lines = (1..).zip(text.lines());
        while let Some((number, line)) = lines.next() {
            if let Some(start) = line.strip_prefix("<!--") {
                let rest = lines.by_ref().map(|(_, line)| line);
                note = read_note(std::iter::once(start).chain(rest));
            } else if line.starts_with("```") {
                let language = line.trim_start_matches('`');
                let fence = &line[..line.len() - language.len()];
                let inside = lines.by_ref().take_while(|(_, line)| *line != fence);
                blocks.push(Block {
                    line: number,
                    language: language.into(),
                    note: std::mem::take(&mut note),
                    body: inside.map(|(_, line)| line.into()).collect(),
                });
            } else if !line.is_empty() {
                note.clear();
                prose.push((number, line.into()));
            }
        }
        Self {
            path: path.into(),
            prose,
            blocks,
        }
    }
}

fn read_note<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut note = Vec::new();
    for line in lines {
        let last = line.strip_suffix("-->");
        let text = last.unwrap_or(line).trim();
        if !text.is_empty() {
            note.push(text.into());
        }
        if last.is_some() {
            break;
        }
    }
    note
}
