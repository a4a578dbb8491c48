//! TOML files as people save them, read into entries that know their lines.

use crate::input::is_standard_input;
use anyhow::{Context, anyhow, bail};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const FILE_BYTES_MAX: u64 = 64 << 20;

#[derive(Debug)]
pub struct TomlFile {
    pub name: String,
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
    Boolean,
    /// In the order of the file.
    Table(Vec<Entry>),
    Array(Vec<Entry>),
}

impl TomlFile {
    /// Reads a file, or standard input for `-`.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let name = match is_standard_input(path) {
            true => "standard input".into(),
            false => path.display().to_string(),
        };
        let bytes = read_bytes(path).with_context(|| format!("can't read {name}"))?;
        if bytes.len() as u64 > FILE_BYTES_MAX {
            bail!("{name} is over the limit of {} MiB", FILE_BYTES_MAX >> 20);
        }
        // This follows a byte order mark, and drops it.
        let (text, _, is_broken) = encoding_rs::UTF_8.decode(&bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let lines = Lines(text.match_indices('\n').map(|(at, _)| at).collect());
        let mut file = Self { name, entries: Vec::new() };
        if let Some(at) = text.find(|c| c == '\0' || is_broken && c == '\u{fffd}') {
            return Err(file.fault(lines.of(at), "this is not UTF-8; save the file as UTF-8"));
        }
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
}

impl Entry {
    /// The value of a key that takes one word or number.
    pub fn scalar(&self) -> Result<&str, String> {
        match &self.value {
            Value::Text(text) | Value::Bare(text) => Ok(text),
            _ => Err(format!("`{}` must be a string or a number", self.key)),
        }
    }

    /// The fault of a key that is none of those `known`.
    pub fn unknown(&self, known: &[&str]) -> String {
        format!("there is no key `{}` here; the keys are {}", self.key, known.join(", "))
    }
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if is_standard_input(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes).map(|_| bytes)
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
            DeValue::Boolean(_) => Value::Boolean,
            DeValue::Table(table) => Value::Table(self.table(table)),
            DeValue::Array(array) => Value::Array(
                array.iter().map(|one| self.entry(key, one.span().start, one)).collect(),
            ),
        };
        Entry { key: key.into(), line: self.of(offset), value }
    }
}
