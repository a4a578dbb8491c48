//! Why input was refused, and where.

use std::fmt;

/// A place in a text, counted from 1. Columns count characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub line: usize,
    pub column: usize,
}

impl Place {
    /// The place of the byte at `offset`.
    pub fn of(text: &[u8], offset: usize) -> Self {
        let before = &text[..offset.min(text.len())];
        let line_start = memchr::memrchr(b'\n', before).map_or(0, |at| at + 1);
        Self {
            line: 1 + memchr::memchr_iter(b'\n', before).count(),
            column: 1 + before[line_start..].iter().filter(|byte| **byte & 0xC0 != 0x80).count(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)
    }
}

/// Input that is not an event.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("{0}")]
    Topic(String),
    #[error("broken JSON at {place}: {cause}")]
    Json { place: Place, cause: &'static str },
    #[error("JSON at {place} is nested deeper than the limit of 128 levels")]
    TooDeep { place: Place },
    #[error("broken XML at {place}: {cause}")]
    Xml { place: Place, cause: String },
    #[error("{0}")]
    Event(String),
    #[error("{what} is over the limit of {}", Amount(*.limit, .unit))]
    TooLarge { what: &'static str, limit: usize, unit: &'static str },
    #[error("broken binary message: {0}")]
    Frame(&'static str),
    /// One of several events, by its line or its number.
    #[error("{unit} {number}: {cause}")]
    Within { unit: &'static str, number: usize, cause: Box<Invalid> },
}

impl Invalid {
    /// The stable name of this kind of fault, which clients see.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Topic(_) => "invalid_topic",
            Self::Json { .. } => "invalid_json",
            Self::TooDeep { .. } => "too_deep",
            Self::Xml { .. } => "invalid_xml",
            Self::Event(_) => "invalid_event",
            Self::TooLarge { .. } => "too_large",
            Self::Frame(_) => "invalid_message",
            Self::Within { cause, .. } => cause.code(),
        }
    }

    pub fn too_many_bytes(what: &'static str, limit: usize) -> Self {
        Self::TooLarge { what, limit, unit: "bytes" }
    }

    pub fn within(self, unit: &'static str, number: usize) -> Self {
        Self::Within { unit, number, cause: Box::new(self) }
    }

    /// Restates a fault in a text that began on `line` of its file.
    pub fn at_line(mut self, line: usize) -> Self {
        match &mut self {
            Self::Json { place, .. } | Self::TooDeep { place } | Self::Xml { place, .. } => {
                place.line += line - 1;
                self
            }
            _ => self.within("line", line),
        }
    }
}

struct Amount<'a>(usize, &'a str);

impl fmt::Display for Amount<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self(bytes, "bytes") if bytes >= 1 << 20 => write!(f, "{} MiB", bytes >> 20),
            Self(count, unit) => write!(f, "{count} {unit}"),
        }
    }
}
