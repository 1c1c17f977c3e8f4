//! Walks the Trace Event Format one event at a time.
//!
//! A trace is an object with a `traceEvents` list, or the bare list. A field's type differs between
//! versions of Kineto, and between kinds of event, so every field is read as a [`Value`].

use super::refusal::{HOW_TO_SAVE, Refusal};
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::error::Category;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufReader, Read};

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an event")]
pub struct Event {
    pub ph: Value,
    pub cat: Value,
    pub name: Value,
    pub pid: Value,
    pub tid: Value,
    /// In microseconds, as is `dur`.
    pub ts: Value,
    pub dur: Value,
    pub args: Option<Arguments>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an event's arguments")]
pub struct Arguments {
    pub correlation: Value,
    pub device: Value,
    pub stream: Value,
    pub grid: Value,
    pub block: Value,
    pub wait_on_stream: Value,
    pub wait_on_cuda_event_record_corr_id: Value,
}

/// Any JSON value, in bounded space.
#[derive(Default)]
pub enum Value {
    #[default]
    Missing,
    Number(f64),
    Text(String),
    /// A hash of the items.
    List(u64),
}

impl Value {
    pub fn text(&self) -> &str {
        match self {
            Value::Text(text) => text,
            _ => "",
        }
    }

    pub fn number(&self) -> Option<f64> {
        match self {
            Value::Number(number) => Some(*number),
            Value::Text(text) => text
                .trim()
                .parse()
                .ok()
                .filter(|number: &f64| number.is_finite()),
            _ => None,
        }
    }

    /// Equal for equal values. It is 7 for `7`, `"7"` and old Kineto's `"stream 7"`.
    pub fn id(&self) -> Option<u64> {
        match self {
            Value::Missing => None,
            Value::Number(number) => Some(*number as i64 as u64),
            Value::List(hash) => Some(*hash),
            Value::Text(text) => match text.trim_start_matches("stream").trim().parse::<f64>() {
                Ok(number) => Value::Number(number).id(),
                Err(_) => Some(hash(text)),
            },
        }
    }
}

/// The same in every run, since the hasher's keys are fixed.
pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Missing)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Value, E> {
        Ok(Value::Missing)
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Number(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Number(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        // Far more than tells two kernels apart, and small enough for every field to be this long.
        const LONGEST: usize = 64 << 10;
        Ok(Value::Text(
            text[..text.floor_char_boundary(LONGEST)].to_owned(),
        ))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut hasher = DefaultHasher::new();
        while let Some(item) = items.next_element::<Value>()? {
            item.id().hash(&mut hasher);
        }
        Ok(Value::List(hasher.finish()))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Value, A::Error> {
        IgnoredAny.visit_map(entries).map(|_| Value::Missing)
    }
}

type Sink<'a> = &'a mut dyn FnMut(Event) -> Result<(), Refusal>;

pub fn for_each_event(text: impl Read, sink: Sink) -> Result<(), Refusal> {
    let mut walk = Walk {
        sink,
        found_events: false,
        refusal: None,
    };
    let mut parser = serde_json::Deserializer::from_reader(BufReader::new(text));
    if let Err(error) = parser
        .deserialize_any(&mut walk)
        .and_then(|()| parser.end())
    {
        let line = error.line().max(1);
        let refusal = walk.refusal.unwrap_or_else(|| explain(error));
        return Err(Refusal { line, ..refusal });
    }
    if !walk.found_events {
        return Err(Refusal::new(
            "it is JSON, but not a profiler trace: it has no traceEvents",
            HOW_TO_SAVE,
        ));
    }
    Ok(())
}

fn explain(error: serde_json::Error) -> Refusal {
    match error.classify() {
        Category::Io => Refusal::unreadable(error.into()),
        Category::Eof => Refusal::truncated(),
        Category::Syntax => Refusal::new(format!("it is not JSON: {error}"), HOW_TO_SAVE),
        // The parser's own message would repeat the value, which may be megabytes long.
        Category::Data => {
            let cause = format!(
                "it is JSON, but not a profiler trace: column {} is no part of one",
                error.column()
            );
            Refusal::new(cause, HOW_TO_SAVE)
        }
    }
}

struct Walk<'a> {
    sink: Sink<'a>,
    found_events: bool,
    /// Why the sink stopped the walk. The parser's error carries only the line.
    refusal: Option<Refusal>,
}

impl<'de> DeserializeSeed<'de> for &mut Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for &mut Walk<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a trace")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(key) = entries.next_key::<Value>()? {
            if key.text() == "traceEvents" {
                entries.next_value_seed(&mut *self)?;
            } else {
                entries.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        self.found_events = true;
        while let Some(event) = events.next_element()? {
            if let Err(refusal) = (self.sink)(event) {
                self.refusal = Some(refusal);
                return Err(de::Error::custom("refused"));
            }
        }
        Ok(())
    }
}
