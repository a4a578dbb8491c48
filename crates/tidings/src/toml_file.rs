//! TOML files as people save them, read into entries that know their lines.

use crate::input;
use anyhow::anyhow;
use std::fmt::Display;
use std::path::Path;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const FILE_BYTES_MAX: usize = 64 << 20;
/// More would bury the first.
const FAULTS_SHOWN_MAX: usize = 20;

#[derive(Debug)]
pub struct TomlFile {
    name: String,
    pub entries: Vec<Entry>,
}

/// A key and its value. An element of an array has the array's key.
#[derive(Debug)]
pub struct Entry {
    pub key: String,
    pub line: usize,
    pub value: Value,
}

#[derive(Debug)]
pub enum Value {
    Text(String),
    /// A number or a time, spelled as a flag would take it.
    Bare(String),
    Boolean(bool),
    /// In the order of the file.
    Table(Vec<Entry>),
    Array(Vec<Entry>),
}

impl TomlFile {
    /// Reads a file, or standard input for `-`.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let (name, bytes) = (input::name_of(path), input::read_whole(path, FILE_BYTES_MAX)?);
        let mut file = Self { name, entries: Vec::new() };
        let text = input::text_of(&bytes)
            .map_err(|line| file.fault(line, "this is not UTF-8; save the file as UTF-8"))?;
        let lines = Lines(text.match_indices('\n').map(|(at, _)| at).collect());
        let table = DeTable::parse(&text).map_err(|fault| {
            let line = lines.of(fault.span().map_or(0, |span| span.start));
            let shown: String =
                text.lines().nth(line - 1).unwrap_or("").chars().take(100).collect();
            file.fault(line, format_args!("this is not TOML: {}\n  {shown}", fault.message()))
        })?;
        file.entries = lines.table(table.get_ref());
        Ok(file)
    }

    pub fn fault(&self, line: usize, fault: impl Display) -> anyhow::Error {
        anyhow!("{}: line {line}: {fault}", self.name)
    }

    /// Fails if there are any faults, each of which has its line.
    pub fn refuse(&self, mut faults: Vec<(usize, String)>) -> anyhow::Result<()> {
        faults.sort();
        let mut lines: Vec<String> = (faults.iter().take(FAULTS_SHOWN_MAX))
            .map(|(line, fault)| self.fault(*line, fault).to_string())
            .collect();
        if let Some(more @ 1..) = faults.len().checked_sub(FAULTS_SHOWN_MAX) {
            lines.push(format!("and {more} more"));
        }
        if lines.is_empty() { Ok(()) } else { Err(anyhow!(lines.join("\n"))) }
    }
}

impl Entry {
    /// The value of a key that takes one word or number.
    pub fn scalar(&self) -> Result<&str, String> {
        match &self.value {
            Value::Text(text) | Value::Bare(text) => Ok(text),
            _ => Err(format!("`{}` must be a string or a number", self.key)),
        }
    }

    /// The strings of a key that takes a list of them, or just one.
    pub fn texts(&self) -> Result<Vec<String>, String> {
        let items =
            if let Value::Array(items) = &self.value { items } else { std::slice::from_ref(self) };
        items.iter().map(|item| item.scalar().map(String::from)).collect()
    }

    /// Those of a key that takes a table.
    pub fn entries(&self) -> Result<&[Self], String> {
        match &self.value {
            Value::Table(entries) => Ok(entries),
            _ => Err(format!("`{}` must be a table, with keys of its own", self.key)),
        }
    }

    /// Its value as JSON, in which a time is text.
    pub fn json(&self) -> serde_json::Value {
        match &self.value {
            Value::Text(text) => text[..].into(),
            Value::Bare(text) => serde_json::from_str(text).unwrap_or_else(|_| text[..].into()),
            Value::Boolean(holds) => (*holds).into(),
            Value::Table(entries) => entries.iter().map(|it| (it.key.clone(), it.json())).collect(),
            Value::Array(entries) => entries.iter().map(Self::json).collect(),
        }
    }

    /// The fault of a key that is none of those `known`.
    pub fn unknown(&self, known: &[&str]) -> String {
        format!("there is no key `{}` here; the keys are {}", self.key, known.join(", "))
    }
}

/// The offsets of the line breaks.
struct Lines(Vec<usize>);

impl Lines {
    fn of(&self, offset: usize) -> usize {
        1 + self.0.partition_point(|at| *at < offset)
    }

    fn table(&self, table: &DeTable<'_>) -> Vec<Entry> {
        let mut pairs: Vec<_> = table.iter().collect();
        pairs.sort_by_key(|(key, _)| key.span().start);
        pairs
            .iter()
            .map(|(key, value)| self.entry(key.get_ref(), key.span().start, value))
            .collect()
    }

    /// The parser bounds the depth.
    fn entry(&self, key: &str, offset: usize, value: &Spanned<DeValue<'_>>) -> Entry {
        let value = match value.get_ref() {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Integer(number) => Value::Bare(
                i128::from_str_radix(number.as_str(), number.radix())
                    .map_or_else(|_| number.to_string(), |number| number.to_string()),
            ),
            DeValue::Float(number) => Value::Bare(number.to_string()),
            DeValue::Datetime(time) => Value::Bare(time.to_string()),
            DeValue::Boolean(holds) => Value::Boolean(*holds),
            DeValue::Table(table) => Value::Table(self.table(table)),
            DeValue::Array(array) => Value::Array(
                array.iter().map(|one| self.entry(key, one.span().start, one)).collect(),
            ),
        };
        Entry { key: key.into(), line: self.of(offset), value }
    }
}
