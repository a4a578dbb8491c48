//! Internal to Tidings: no stable API. Programs should use `tidings-client`.
//!
//! The store's contract: ordered partitions, each with one fenced writer. An append is atomic
//! within its partition, keys included. Nothing here knows of filters or protocols.

mod keys;
mod memory;

pub use memory::{MemoryStore, Retention};

use std::fmt::Debug;
use std::sync::Arc;
use tidings_event::{Batch, Origin, Stamp};

pub trait Store: Debug + Send + Sync {
    /// Differs whenever sequences start again, so that an old position is never taken for a new one.
    fn incarnation(&self) -> u64;

    /// At least one.
    fn partitions(&self) -> Vec<Arc<dyn Partition>>;
}

/// Events in one order, numbered from 1 with no holes.
pub trait Partition: Debug + Send + Sync {
    /// Becomes the one writer. Any earlier writer's appends fail from now on.
    fn claim(self: Arc<Self>) -> Box<dyn Writer>;

    fn extent(&self) -> Extent;

    /// Entries in order, about `bytes` of them, starting with the one that holds `sequence`. If
    /// that one is no longer kept, they start with the first that is.
    fn read(&self, sequence: u64, bytes: usize) -> Vec<Arc<Entry>>;

    /// The sequence of the first kept event that arrived at or after the time, or else the next.
    fn seek(&self, arrival_us: i64) -> u64;
}

pub trait Writer: Debug + Send {
    /// What the append that had this key was answered, if it was recent enough.
    fn recall(&self, key: &Key, now_us: i64) -> Option<Answer>;

    /// Adds a batch that isn't empty.
    fn append(&mut self, append: Append) -> Result<Arc<Entry>, Fenced>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("another writer has taken over the partition")]
pub struct Fenced;

/// What a partition holds now.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Extent {
    /// The oldest sequence that is kept, which is `next` if none is.
    pub first: u64,
    pub next: u64,
    pub bytes: usize,
    /// When the latest event that is no longer kept arrived.
    pub dropped_until_us: Option<i64>,
    pub keys: usize,
    /// Keys that were dropped before their time, for want of room.
    pub keys_evicted: u64,
}

/// A digest of whatever makes a publish the same as an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(pub [u8; 16]);

/// Enough to answer a publish again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Answer {
    /// Of the last event. In an [`Append`], it counts from the batch's first.
    pub sequence: u64,
    pub count: u32,
    /// The last event's, unless it is part of the key.
    pub id: Option<Box<str>>,
}

#[derive(Debug)]
pub struct Append {
    pub batch: Batch,
    pub origin: Arc<Origin>,
    /// With `time_us` and the origin, the [`Stamp`] that the batch was matched with.
    pub number: u64,
    pub time_us: i64,
    pub keys: Vec<(Key, Answer)>,
}

/// A batch in the log.
#[derive(Debug)]
pub struct Entry {
    pub batch: Batch,
    pub origin: Arc<Origin>,
    pub number: u64,
    pub time_us: i64,
    /// Of the first event.
    pub sequence: u64,
    /// Like `time_us`, but it never goes back, whatever the clock does.
    pub arrival_us: i64,
    /// The size of all the entries before this one, kept or not.
    pub offset_bytes: u64,
}

impl Entry {
    /// The stamp of the first event.
    #[inline]
    pub fn stamp(&self) -> Stamp<'_> {
        Stamp {
            origin: &self.origin,
            number: self.number,
            sequence: self.sequence,
            time_us: self.time_us,
        }
    }

    /// The sequence after the last event's.
    pub fn end(&self) -> u64 {
        self.sequence + self.batch.len() as u64
    }

    pub fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.batch.size_bytes()
    }
}
