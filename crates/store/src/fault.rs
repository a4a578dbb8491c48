//! What can go wrong with a store.

use std::fmt;
use std::ops::Range;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("another writer has taken over")]
    Fenced,
    /// The text names the file.
    #[error("the disk is full: {0}")]
    Full(String),
    /// The text names the file, what was being done and the system's error.
    #[error("{0}")]
    Io(String),
    /// The database, or the node that writes to it, can't be reached just now.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Damaged(Damage),
    /// The store can't be opened or made. The text names it, the cause and the mend.
    #[error("{0}")]
    Refused(String),
}

/// Bytes that are not what was written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Damage {
    pub file: String,
    pub bytes: Option<Range<u64>>,
    /// The events that may have been there.
    pub sequences: Option<Range<u64>>,
    pub cause: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is damaged", self.file)?;
        if let Some(Range { start, end }) = self.bytes {
            write!(f, " from byte {start} to {end}")?;
        }
        write!(f, ": {}", self.cause)
    }
}
