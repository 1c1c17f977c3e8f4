//! Splits Rust source into words, `::`, literals and single punctuation marks.
//!
//! Comments are dropped and each literal stays one token, so a path inside either is never taken
//! for an import. The source is assumed to compile.

pub fn split(source: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut rest = source.trim_start();
    while !rest.is_empty() {
        let (token, after) = rest.split_at(first_token_length(rest));
        if !token.starts_with("//") && !token.starts_with("/*") {
            tokens.push(token);
        }
        rest = after.trim_start();
    }
    tokens
}

pub fn is_word(token: &str) -> bool {
    !token.is_empty() && token.chars().all(is_word_character)
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn first_token_length(text: &str) -> usize {
    if text.starts_with("//") {
        return text.find('\n').unwrap_or(text.len());
    }
    if text.starts_with("/*") {
        return block_comment_length(text);
    }
    if text.starts_with("::") {
        return 2;
    }
    if let Some(length) = raw_string_length(text) {
        return length;
    }
    let mut characters = text.chars();
    match (characters.next(), characters.next(), characters.next()) {
        (Some('"'), ..) => quoted_length(text),
        // Any other apostrophe starts a lifetime or a label.
        (Some('\''), Some('\\'), _) | (Some('\''), _, Some('\'')) => quoted_length(text),
        (Some(first), ..) if !is_word_character(first) => first.len_utf8(),
        _ => text.len() - text.trim_start_matches(is_word_character).len(),
    }
}

/// Block comments nest.
fn block_comment_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut depth = 1;
    let mut length = 2;
    while depth > 0 {
        match &bytes[length..length + 2] {
            b"/*" => {
                depth += 1;
                length += 2;
            }
            b"*/" => {
                depth -= 1;
                length += 2;
            }
            _ => length += 1,
        }
    }
    length
}

fn raw_string_length(text: &str) -> Option<usize> {
    let unprefixed = text.strip_prefix(['b', 'c']).unwrap_or(text);
    let hashes_onward = unprefixed.strip_prefix('r')?;
    let quote_onward = hashes_onward.trim_start_matches('#');
    let body = quote_onward.strip_prefix('"')?;
    let hashes = "#".repeat(hashes_onward.len() - quote_onward.len());
    let (_, after) = body.split_once(&format!("\"{hashes}"))?;
    Some(text.len() - after.len())
}

/// The length of a string or a character, up to the quote that matches its first byte.
fn quoted_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut index = 1;
    while bytes[index] != bytes[0] {
        index += if bytes[index] == b'\\' { 2 } else { 1 };
    }
    index + 1
}
