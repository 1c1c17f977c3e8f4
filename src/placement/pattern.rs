//! Matches a cgroup's path against a policy's glob.
//!
//! The shim can have no library, so this stands in for the `glob` crate, which checks the patterns
//! and expands them for the marker. A test holds the two to the same answers.

/// A part of a pattern: a whole name, or one character of a name.
enum Token<T> {
    /// `**` among names, and `*` among characters.
    AnyRun,
    One(T),
}

enum Character {
    Any,
    /// `[a-z]`, or with `!` its opposite. A plain character is a set of one.
    Set {
        ranges: Vec<(char, char)>,
        negated: bool,
    },
}

pub fn matches(pattern: &str, path: &str) -> bool {
    let mut tokens = Vec::new();
    for name in pattern.split('/') {
        tokens.push(match name {
            "**" => Token::AnyRun,
            _ => Token::One(characters(name)),
        });
    }
    // A last `**` stands for what is inside a cgroup, and not for the cgroup itself.
    if matches!(tokens.last(), Some(Token::AnyRun)) {
        tokens.push(Token::One(vec![Token::AnyRun]));
    }
    let names: Vec<&str> = path.split('/').collect();
    fits(&tokens, &names, |tokens, name| {
        let name: Vec<char> = name.chars().collect();
        fits(tokens, &name, |wanted, found| match wanted {
            Character::Any => true,
            Character::Set { ranges, negated } => {
                let is_in = |(low, high): &(char, char)| (low..=high).contains(&found);
                ranges.iter().any(is_in) != *negated
            }
        })
    })
}

/// It goes back only to the last run, so the time is at most the product of the lengths.
fn fits<T, I>(tokens: &[Token<T>], items: &[I], accepts: impl Fn(&T, &I) -> bool) -> bool {
    let mut token = 0;
    let mut item = 0;
    // The token after the last run, and the first item that the run has not taken.
    let mut last_run = None;
    while item < items.len() {
        match tokens.get(token) {
            Some(Token::AnyRun) => {
                token += 1;
                last_run = Some((token, item));
            }
            Some(Token::One(wanted)) if accepts(wanted, &items[item]) => {
                token += 1;
                item += 1;
            }
            _ => {
                let Some((after_run, untaken)) = last_run else {
                    return false;
                };
                token = after_run;
                item = untaken + 1;
                last_run = Some((token, item));
            }
        }
    }
    tokens[token..].iter().all(|it| matches!(it, Token::AnyRun))
}

fn characters(name: &str) -> Vec<Token<Character>> {
    let name: Vec<char> = name.chars().collect();
    let mut rest = &name[..];
    let mut tokens = Vec::new();
    while let [first, after @ ..] = rest {
        rest = after;
        tokens.push(match first {
            '*' => Token::AnyRun,
            '?' => Token::One(Character::Any),
            '[' if let Some((set, after_set)) = set(after) => {
                rest = after_set;
                Token::One(set)
            }
            _ => Token::One(Character::Set {
                ranges: vec![(*first, *first)],
                negated: false,
            }),
        });
    }
    tokens
}

/// Reads what follows a `[`, and returns the rest. A `]` that comes first is a member.
fn set(text: &[char]) -> Option<(Character, &[char])> {
    let negated = text.first() == Some(&'!');
    let text = &text[usize::from(negated)..];
    let end = 1 + text.iter().skip(1).position(|found| *found == ']')?;
    let mut members = &text[..end];
    let mut ranges = Vec::new();
    loop {
        match members {
            [low, '-', high, after @ ..] => {
                ranges.push((*low, *high));
                members = after;
            }
            [one, after @ ..] => {
                ranges.push((*one, *one));
                members = after;
            }
            [] => return Some((Character::Set { ranges, negated }, &text[end + 1..])),
        }
    }
}
