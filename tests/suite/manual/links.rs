//! Every relative link names a file that exists, and a heading that is in it.

use super::page::{self, Page, REPOSITORY};
use std::path::Path;

/// The targets of a line's inline links, outside code spans.
fn targets(line: &str) -> Vec<String> {
    let outside_code: String = line.split('`').step_by(2).collect();
    let after_openings = outside_code.split("](").skip(1);
    after_openings
        .filter_map(|rest| rest.split_once(')'))
        .map(|(target, _)| target.into())
        .collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Page) -> Vec<String> {
    let mut anchors = Vec::new();
    for (_, line) in &page.prose {
        if !line.starts_with('#') {
            continue;
        }
        let title = line.trim_start_matches('#').trim().to_lowercase();
        let mut plain = title.replace(' ', "-");
        plain.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
        let mut anchor = plain.clone();
        let mut repeats = 0;
        while anchors.contains(&anchor) {
            repeats += 1;
            anchor = format!("{plain}-{repeats}");
        }
        anchors.push(anchor);
    }
    anchors
}

fn resolves(page: &Page, target: &str) -> bool {
    if target.contains("://") {
        return true;
    }
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    if file.is_empty() {
        return anchors(page).contains(&anchor.into());
    }
    let path = page.path.with_file_name(file);
    if !Path::new(REPOSITORY).join(&path).exists() {
        return false;
    }
    anchor.is_empty() || anchors(&Page::read(&path)).contains(&anchor.into())
}

fn broken_links(page: &Page) -> Vec<String> {
    let mut broken = Vec::new();
    for (number, line) in &page.prose {
        for target in targets(line) {
            if !resolves(page, &target) {
                broken.push(format!("{}:{number}: {target}", page.path.display()));
            }
        }
    }
    broken
}

#[test]
fn every_link_and_anchor_resolves() {
    let pages = page::all();
    assert!(pages.iter().any(|page| page.path.starts_with("docs")));
    let broken: Vec<String> = pages.iter().flat_map(broken_links).collect();
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn a_missing_file_or_heading_is_found() {
    let text = "## `[[gpu]]` keys\n\
                [a](#gpu-keys) [`b`](../README.md#gpuwfq) `[code](none.md)`\n\
                [c](none.md) [d](#none) [e](../README.md#none)";
    let broken = broken_links(&Page::parse(Path::new("docs/page.md"), text));
    let expected = ["none.md", "#none", "../README.md#none"];
    assert_eq!(broken, expected.map(|it| format!("docs/page.md:3: {it}")));
}
