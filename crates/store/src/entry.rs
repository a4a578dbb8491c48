//! A batch in the log, and all that is recorded with it.

use std::sync::Arc;
use tidings_event::{Batch, Origin, Publisher, Stamp};

/// Events that arrived together and on the same terms, with consecutive sequences.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// Never empty.
    pub batch: Batch,
    pub run: Arc<Run>,
    pub terms: Terms,
    /// With `time_us` and the run's origin, the [`Stamp`] that the first event was matched with.
    pub number: u64,
    pub time_us: i64,
    /// Of the first event.
    pub sequence: u64,
    /// Like `time_us`, but it never goes back, whatever the clock does.
    pub arrival_us: i64,
}

impl Entry {
    /// The stamp of the first event.
    #[inline]
    pub fn stamp(&self) -> Stamp<'_> {
        Stamp {
            origin: &self.run.origin,
            number: self.number,
            sequence: self.sequence,
            time_us: self.time_us,
            publisher: self.terms.publisher.as_deref(),
        }
    }

    /// The sequence after the last event's.
    #[inline]
    pub fn end(&self) -> u64 {
        self.sequence + self.batch.len() as u64
    }

    /// Each of its topics, at least once.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        let count = if self.batch.has_several_topics() { self.batch.len() } else { 1 };
        self.batch.novelties().take(count).map(|it| it.1.topic)
    }

    /// The memory that it holds.
    pub fn size_bytes(&self) -> usize {
        size_of::<Self>()
            + self.batch.size_bytes()
            + self.terms.passage.as_ref().map_or(0, |it| it.len())
    }
}

/// One broker, from a start to a stop: where events entered the service.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Run {
    pub broker: String,
    /// That of the broker's store.
    pub incarnation: u64,
    /// Always 0. The stored and link formats have room for it.
    pub partition: u32,
    pub epoch: u64,
    /// Its `position_prefix` is not stored: it is always [`position_prefix`] of the store as it is now.
    pub origin: Origin,
}

/// Positions are opaque to clients. The letter leaves room for other kinds.
pub fn position_prefix(incarnation: u64) -> String {
    format!("p{incarnation:016x}.")
}

/// Names a channel in the log. No number is used twice.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct ChannelId(pub u32);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Terms {
    pub channel: ChannelId,
    pub priority: Priority,
    /// After this, the events are no longer delivered.
    pub expires_us: Option<i64>,
    /// The durable subscription whose work the events are, and which never gets them.
    pub producer: Option<u64>,
    /// Names the publisher's request to be told what becomes of the event.
    pub report: Option<u128>,
    pub publisher: Option<Arc<Publisher>>,
    /// Which other brokers the events are for, or how they came here. It is never empty.
    pub passage: Option<Arc<[u8]>>,
}

/// The numbers are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    Low = 0,
    #[default]
    Normal = 1,
    High = 2,
    Urgent = 3,
}

impl Priority {
    /// By number.
    pub const ALL: [Self; 4] = [Self::Low, Self::Normal, Self::High, Self::Urgent];

    pub fn name(self) -> &'static str {
        ["low", "normal", "high", "urgent"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|priority| priority.name().eq_ignore_ascii_case(name))
    }
}
