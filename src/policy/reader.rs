//! Walks a TOML document and gathers its problems with their lines, so that one run reports them all.

use super::problem::{Fault, Invalid, Place, Problem, escaped, fault, suggest};
use std::cell::RefCell;
use std::sync::Arc;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const MAX_PROBLEMS: usize = 20;

pub struct Reader<'t> {
    file: Arc<str>,
    text: &'t str,
    line_starts: Vec<usize>,
    problems: RefCell<Vec<Problem>>,
}

impl<'t> Reader<'t> {
    pub fn new(file: &str, text: &'t str) -> Self {
        let line_starts = [0]
            .into_iter()
            .chain(text.match_indices('\n').map(|(at, _)| at + 1))
            .collect();
        Self {
            file: file.into(),
            text,
            line_starts,
            problems: RefCell::default(),
        }
    }

    /// Runs `read` on the document. It may return `None` only after reporting why.
    pub fn read<T>(self, read: impl FnOnce(Value<'_>) -> Option<T>) -> Result<T, Invalid> {
        let table = DeTable::parse(self.text).map_err(|error| self.syntax_error(&error))?;
        let document = Spanned::new(0..0, DeValue::Table(table.into_inner()));
        let result = read(Value {
            reader: &self,
            key: "".into(),
            toml: &document,
        });
        let mut problems = self.problems.take();
        problems.sort_by_key(|problem| problem.line);
        result
            .filter(|_| problems.is_empty())
            .ok_or(Invalid(problems))
    }

    fn syntax_error(&self, error: &toml::de::Error) -> Invalid {
        let mut place = self.place(error.span().map_or(0, |span| span.start), "");
        let line = self.text[self.line_starts[place.line - 1]..]
            .lines()
            .next()
            .unwrap_or_default();
        place.key = escaped(line.split('=').next().unwrap_or_default().trim());
        let remedy = if error.message().contains("duplicate") {
            "write each key and table once"
        } else if line.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) {
            "use straight quotes"
        } else {
            "write `key = value`, with text in double quotes"
        };
        place.invalid(
            format!("not valid TOML: {}", error.message().trim()),
            remedy,
        )
    }

    fn place(&self, offset: usize, key: &str) -> Place {
        let line = self.line_starts.partition_point(|start| *start <= offset);
        Place {
            file: self.file.clone(),
            line,
            key: key.to_owned(),
        }
    }

    fn report(&self, problem: impl FnOnce() -> Problem) {
        let mut problems = self.problems.borrow_mut();
        if problems.len() < MAX_PROBLEMS {
            problems.push(problem());
        }
    }
}

/// A value and its dotted key. Each reading method reports a problem before it returns `None`.
#[derive(Clone)]
pub struct Value<'a> {
    reader: &'a Reader<'a>,
    key: Arc<str>,
    toml: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub fn place(&self) -> Place {
        self.reader.place(self.toml.span().start, &self.key)
    }

    pub fn check<T>(&self, result: Result<T, Fault>) -> Option<T> {
        result
            .map_err(|fault| self.reader.report(|| self.place().problem(fault)))
            .ok()
    }

    pub fn refuse<T>(&self, cause: impl Into<String>, remedy: impl Into<String>) -> Option<T> {
        self.check(Err(fault(cause, remedy)))
    }

    fn expect<T>(&self, found: Option<T>, wanted: &str) -> Option<T> {
        let kind = self.toml.get_ref().type_str();
        let article = if kind.starts_with(['a', 'i']) {
            "an"
        } else {
            "a"
        };
        found.or_else(|| self.refuse(format!("found {article} {kind}"), format!("write {wanted}")))
    }

    fn as_integer(&self) -> Option<i64> {
        let integer = self.toml.get_ref().as_integer()?;
        i64::from_str_radix(integer.as_str(), integer.radix()).ok()
    }

    // These four only look, for keys that take several kinds of value.
    pub fn as_text(&self) -> Option<&'a str> {
        self.toml.get_ref().as_str()
    }

    pub fn as_flag(&self) -> Option<bool> {
        self.toml.get_ref().as_bool()
    }

    pub fn is_list(&self) -> bool {
        self.toml.get_ref().is_array()
    }

    pub fn is_table(&self) -> bool {
        self.toml.get_ref().is_table()
    }

    pub fn integer(&self) -> Option<i64> {
        self.expect(self.as_integer(), "a whole number, without quotes")
    }

    pub fn boolean(&self) -> Option<bool> {
        self.expect(self.as_flag(), "true or false, without quotes")
    }

    pub fn string(&self) -> Option<&'a str> {
        self.expect(self.as_text(), "text in double quotes")
    }

    /// Parses a string, or a number as if it had been quoted.
    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, Fault>) -> Option<T> {
        let number = self.as_integer().map(|number| number.to_string());
        let number = number.or_else(|| {
            self.toml
                .get_ref()
                .as_float()
                .map(|float| float.as_str().to_owned())
        });
        self.check(parse(number.as_deref().or_else(|| self.string())?))
    }

    pub fn items(&self, wanted: &str) -> Vec<Value<'a>> {
        let array = self.expect(self.toml.get_ref().as_array(), wanted);
        array
            .into_iter()
            .flat_map(|array| array.iter())
            .map(|toml| Value {
                toml,
                ..self.clone()
            })
            .collect()
    }

    pub fn list<T>(&self, parse: impl Fn(&str) -> Result<T, Fault>) -> Vec<T> {
        self.items("a list in square brackets")
            .iter()
            .filter_map(|item| item.parse(&parse))
            .collect()
    }

    fn child_key(&self, name: &str) -> String {
        format!(
            "{}{}{}",
            self.key,
            if self.key.is_empty() { "" } else { "." },
            escaped(name)
        )
    }

    /// A table whose keys are the user's own names.
    pub fn entries(&self) -> Option<Vec<(&'a str, Value<'a>)>> {
        let table = self.expect(
            self.toml.get_ref().as_table(),
            &format!("a table, as in [{}]", self.key),
        )?;
        let child = |name: &str, toml| Value {
            reader: self.reader,
            key: self.child_key(name).into(),
            toml,
        };
        Some(
            table
                .iter()
                .map(|(name, toml)| (name.get_ref().as_ref(), child(name.get_ref(), toml)))
                .collect(),
        )
    }

    /// A table with fixed keys.
    pub fn table(&self, known: &[&str]) -> Option<Table<'a>> {
        let (entries, unknown): (Vec<_>, Vec<_>) = self
            .entries()?
            .into_iter()
            .partition(|(key, _)| known.contains(key));
        for (key, value) in unknown.iter().take(MAX_PROBLEMS) {
            value.refuse::<()>("unknown key", unknown_key_remedy(key, known));
        }
        Some(Table {
            value: self.clone(),
            entries,
        })
    }
}

/// The nearest key, unless this one is right and only stands in the wrong table.
fn unknown_key_remedy(key: &str, known: &[&str]) -> String {
    if super::parse::TOP_KEYS.contains(&key) {
        "move it above the first [table]".to_owned()
    } else if known.contains(&"match") && super::parse::MATCH_KEYS.contains(&key) {
        format!("did you mean `match.{key}`?")
    } else {
        suggest(key, known)
    }
}

pub struct Table<'a> {
    value: Value<'a>,
    entries: Vec<(&'a str, Value<'a>)>,
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<&Value<'a>> {
        self.entries
            .iter()
            .find(|(name, _)| *name == key)
            .map(|(_, value)| value)
    }

    pub fn flag(&self, key: &str, default: bool) -> bool {
        self.get(key).and_then(Value::boolean).unwrap_or(default)
    }

    pub fn list<T>(&self, key: &str, parse: impl Fn(&str) -> Result<T, Fault>) -> Vec<T> {
        self.get(key)
            .map(|value| value.list(parse))
            .unwrap_or_default()
    }

    pub fn require(&self, key: &str, example: &str) -> Option<&Value<'a>> {
        let missing = || Value {
            key: self.value.child_key(key).into(),
            ..self.value.clone()
        };
        self.get(key).or_else(|| {
            missing().refuse("missing", format!("add a line such as `{key} = {example}`"))
        })
    }
}
