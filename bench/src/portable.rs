//! Filters that every engine can express, in no engine's language: an `AND` of tests, each on a
//! different field. Each engine's module writes them in its own.

use serde_json::Value;

#[derive(Debug, Clone)]
pub struct Field {
    /// Keys from the event's root. The way meets no array.
    pub keys: Vec<String>,
    pub kind: Kind,
}

/// The one type that a field has wherever it is not null, since a-tree needs that declared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Boolean,
    Integer,
    Decimal,
    Text,
    /// Text that is tested only for prefixes that end in `/`.
    Path,
}

#[derive(Debug, Clone)]
pub enum Test {
    Is(bool),
    /// Equality with any of these.
    OneOf(Vec<String>),
    Equals(f64),
    AtLeast(f64),
    AtMost(f64),
    /// Both ends included.
    Between(f64, f64),
    Prefix(String),
}

/// Tests, each with the index of its field.
pub type Filter = Vec<(usize, Test)>;

impl Field {
    pub fn find<'a>(&self, event: &'a Value) -> Option<&'a Value> {
        self.keys.iter().try_fold(event, |value, key| value.get(key))
    }
}

impl Test {
    /// What the test means, for brute force.
    pub fn passes(&self, value: &Value) -> bool {
        let within = |low, high| value.as_f64().is_some_and(|x| low <= x && x <= high);
        match self {
            Self::Is(wanted) => value.as_bool() == Some(*wanted),
            Self::OneOf(texts) => texts.iter().any(|text| value.as_str() == Some(text)),
            Self::Equals(number) => within(*number, *number),
            Self::AtLeast(low) => within(*low, f64::INFINITY),
            Self::AtMost(high) => within(f64::NEG_INFINITY, *high),
            Self::Between(low, high) => within(*low, *high),
            Self::Prefix(prefix) => value.as_str().is_some_and(|text| text.starts_with(prefix)),
        }
    }
}

/// `'a', 'b'`, as SQL and a-tree both write a list. No text here has a quote in it.
pub fn quoted(texts: &[String]) -> String {
    format!("'{}'", texts.join("', '"))
}
