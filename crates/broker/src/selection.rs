//! What a subscriber asks for, and from when.

use crate::Error;
use std::str::FromStr;
use std::sync::Arc;
use tidings_event::TopicPattern;
use tidings_event::time::{SignedDuration, Timestamp, parse_duration, parse_instant};
use tidings_filter::{Dialect, Expr};

#[derive(Debug, Clone)]
pub struct Selection {
    pub(crate) pattern: TopicPattern,
    pub(crate) filter: Arc<Expr>,
}

impl Default for Selection {
    fn default() -> Self {
        Self { pattern: TopicPattern::everything(), filter: Arc::new(Expr::everything()) }
    }
}

impl Selection {
    /// Replaces the parts that are given.
    pub fn with(
        mut self,
        topic: Option<&str>,
        filter: Option<&str>,
        dialect: Option<&str>,
    ) -> Result<Self, Error> {
        let dialect = dialect.map_or(Ok(Dialect::default()), str::parse).map_err(Error::Request)?;
        if let Some(topic) = topic {
            self.pattern = TopicPattern::parse(topic)?;
        }
        if let Some(filter) = filter {
            self.filter = Arc::new(dialect.parse(filter)?);
        }
        Ok(self)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Start {
    #[default]
    Now,
    Earliest,
    Ago(SignedDuration),
    Time(Timestamp),
    /// After the event at a position.
    After {
        incarnation: u64,
        sequence: u64,
    },
}

/// Positions are opaque to clients. The letter leaves room for others that span partitions.
pub(crate) fn position_prefix(incarnation: u64) -> String {
    format!("p{incarnation:016x}.")
}

impl FromStr for Start {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let position = || {
            let (incarnation, sequence) = text.strip_prefix('p')?.split_once('.')?;
            let incarnation =
                u64::from_str_radix(incarnation, 16).ok().filter(|_| incarnation.len() == 16)?;
            Some(Self::After { incarnation, sequence: sequence.parse().ok()? })
        };
        let word = match text {
            "now" => Some(Self::Now),
            "earliest" => Some(Self::Earliest),
            _ => None,
        };
        word.or_else(position)
            .or_else(|| parse_duration(text).map(Self::Ago))
            .or_else(|| parse_instant(text).map(Self::Time))
            .ok_or_else(|| {
                let shown: String = text.chars().take(64).collect();
                Error::Request(format!(
                    "can't start from {shown:?}; give `now`, `earliest`, a duration such as `10m`, \
                     a time such as `2026-01-01T00:00:00Z`, or an event's position"
                ))
            })
    }
}
