//! Whether a command's output is what a page shows.
//!
//! Spacing is ignored, since columns widen with their figures. `…` stands for any text within a
//! line or, alone on its line, for any number of lines. A figure that the sample's note says
//! *varies* stands for any one word.

const ELLIPSIS: char = '…';
/// Stands for one word, in a line of the page. No page holds this character.
const ANY_WORD: char = '\0';

pub fn matches(shown: &[String], printed: &str, varying: &[String]) -> bool {
    let mut patterns = significant_lines(shown.iter().map(String::as_str));
    for pattern in &mut patterns {
        for figure in varying {
            *pattern = mark_figure(pattern, figure);
        }
    }
    lines_match(&patterns, &significant_lines(printed.lines()))
}

fn significant_lines<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<String> {
    lines
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .filter(|line| !line.is_empty())
        .collect()
}

/// Leaves the figure where it is only a part of a longer number.
fn mark_figure(line: &str, figure: &str) -> String {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let mut marked = String::new();
    let mut copied = 0;
    for (start, _) in line.match_indices(figure) {
        let end = start + figure.len();
        if !line[..start].ends_with(is_digit) && !line[end..].starts_with(is_digit) {
            marked += &line[copied..start];
            marked.push(ANY_WORD);
            copied = end;
        }
    }
    marked + &line[copied..]
}

fn lines_match(patterns: &[String], lines: &[String]) -> bool {
    let Some((pattern, later_patterns)) = patterns.split_first() else {
        return lines.is_empty();
    };
    if pattern.chars().eq([ELLIPSIS]) {
        return (0..=lines.len()).any(|skipped| lines_match(later_patterns, &lines[skipped..]));
    }
    let Some((line, later_lines)) = lines.split_first() else {
        return false;
    };
    line_matches(pattern, line) && lines_match(later_patterns, later_lines)
}

fn line_matches(pattern: &str, line: &str) -> bool {
    let Some(position) = pattern.find([ELLIPSIS, ANY_WORD]) else {
        return pattern == line;
    };
    let Some(rest) = line.strip_prefix(&pattern[..position]) else {
        return false;
    };
    let mut later_pattern = pattern[position..].chars();
    let lengths = if later_pattern.next() == Some(ELLIPSIS) {
        0..=rest.len()
    } else {
        1..=rest.find(' ').unwrap_or(rest.len())
    };
    lengths
        .filter_map(|length| rest.get(length..))
        .any(|later_text| line_matches(later_pattern.as_str(), later_text))
}

#[test]
fn only_what_a_page_marks_may_differ() {
    let cases = [
        ("rate  10\nend", "rate 10\n\nend\n", true),
        ("rate 10", "rate 11", false),
        ("rate 10", "rate 10\nwarning", false),
        ("", "warning", false),
        ("…\nrate 10\n…", "head\nrate 10", true),
        ("…\nrate 10\n…", "head\nrate 100", false),
        ("error: … again", "error: it failed; try again", true),
        ("error: … again", "error: it failed", false),
        ("(pid 42) runs", "(pid 31337) runs", true),
        ("(pid 42) runs", "(pid 1 or 2) runs", false),
        ("weight 420", "weight 990", false),
    ];
    for (shown, printed, expected) in cases {
        let lines: Vec<String> = shown.lines().map(String::from).collect();
        let found = matches(&lines, printed, &["42".into()]);
        assert_eq!(found, expected, "{shown:?} against {printed:?}");
    }
}
