//! Makes text safe to show. It uses std alone, since the shim has it too.
//!
//! Names come from policies, the kernel and other people's programs. None may steer a terminal,
//! reorder what is around it, or start a line that passes for ours.

use std::io::{self, Write};

/// Returns the text as one line.
pub fn line(text: &str) -> String {
    lines(&text.replace('\n', "\\n"))
}

/// Keeps the line breaks, so each name in the text must already have been through [`line`].
pub fn lines(text: &str) -> String {
    text.replace(
        |character| character != '\n' && steers(character),
        "\u{fffd}",
    )
}

/// Joins the items of an indented list, one to a line.
#[allow(dead_code, reason = "the shim lists nothing")]
pub fn list(items: &[String]) -> String {
    let items: Vec<String> = items.iter().map(|item| line(item)).collect();
    items.join("\n  ")
}

/// Whether a character acts on the display, and does not just take a place in it.
pub fn steers(character: char) -> bool {
    match character {
        // These change the direction of the text.
        '\u{61c}' | '\u{200e}' | '\u{200f}' => true,
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        // These end a line and a paragraph.
        '\u{2028}' | '\u{2029}' => true,
        _ => character.is_control(),
    }
}

/// Prints one line on standard error. It is one write, so another process's cannot split it. Unlike
/// `eprintln!`, it does not panic if the write fails.
pub fn note(message: &str) {
    _ = io::stderr().write_all((line(message) + "\n").as_bytes());
}
