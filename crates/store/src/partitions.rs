//! The partitions of a cluster's log. Each has one fenced holder, which appends *deposits* to it with no
//! word to anybody. A deposit is no part of the log until the writer has given it its sequences.

use crate::{ChannelId, Entry, Fault, pack, unpack};
use serde::{Deserialize, Serialize};
use std::fmt::Debug;
use std::sync::Arc;
use tidings_event::topic;

pub trait Partitions: Debug + Send + Sync {
    /// Takes over these partitions, of which there is at least one. Their earlier holders can't append from now on.
    fn hold(self: Arc<Self>, lease: Lease, held: Vec<u16>) -> Result<Box<dyn Appender>, Fault>;

    /// Whether the channel's events are written to another database than the main one.
    fn is_placed(&self, channel: ChannelId) -> bool;

    /// For the writer: keeps the deposit while the pin lasts, so that it can be committed. `None` if that is too
    /// late, since its segment is closed or its lease is another writer's.
    fn admit(&self, deposit: &Deposit) -> Option<Pin>;

    /// Its payload, unless that has gone.
    fn fetch(&self, deposit: &Deposit) -> Result<Option<Vec<u8>>, Fault>;
}

pub trait Appender: Debug + Send {
    /// Writes to all the loads' databases at once, and returns once that would survive a power cut.
    fn append(&mut self, loads: &[&Load]) -> Vec<Result<Deposit, Fault>>;

    /// Has the channel's next deposit begin a segment.
    fn close_segment(&mut self, channel: ChannelId);
}

/// A later one is greater.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Lease {
    /// That of the writer that gave it.
    pub epoch: u32,
    /// Counts that writer's leases. Its own is 0.
    pub turn: u32,
}

/// Entries of one channel, on their way into a partition.
#[derive(Debug)]
pub struct Load {
    pub channel: ChannelId,
    pub events: u64,
    /// Of the events' records.
    pub bytes: u64,
    /// Those that all its topics start with.
    pub levels: String,
    pub payload: Vec<u8>,
}

/// Cuts `levels` down to those that the topic starts with too.
pub fn narrow(levels: &mut String, topic: &str) {
    let shared = topic::levels(levels).zip(topic::levels(topic)).take_while(|(a, b)| a == b);
    levels.truncate(shared.map(|it| it.0.len() + 1).sum::<usize>().saturating_sub(1));
}

impl Load {
    /// A load takes no further entry once it has so much, since it is read whole.
    pub const BYTES: usize = 256 << 10;

    pub fn of<'a>(channel: ChannelId, entries: impl Iterator<Item = &'a Entry> + Clone) -> Self {
        let events = entries.clone().map(|it| it.batch.len() as u64).sum();
        let bytes: usize = entries.clone().map(|it| it.batch.records().len()).sum();
        let mut payload = Vec::with_capacity(bytes + bytes / 16 + 256);
        let mut topics = entries.clone().flat_map(Entry::topics);
        let mut levels = topics.next().unwrap_or_default().into();
        topics.for_each(|it| narrow(&mut levels, it));
        pack(entries, &mut payload);
        Self { channel, events, bytes: bytes as u64, levels, payload }
    }
}

/// Where a load is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deposit {
    /// Empty for the main one.
    pub database: String,
    pub partition: u16,
    pub lease: Lease,
    pub channel: ChannelId,
    /// The number of its segment's first deposit.
    pub segment: u64,
    /// Counts its lease's deposits.
    pub number: u64,
    pub events: u64,
    pub bytes: u64,
    pub levels: String,
}

impl Lease {
    /// The entries of one of its deposits, at their place in the log. `None` if the payload is malformed.
    pub fn entries(
        self,
        payload: &[u8],
        incarnation: u64,
        (mut sequence, arrival_us): (u64, i64),
    ) -> Option<Vec<Entry>> {
        let mut entries = unpack(payload, incarnation)?;
        // The writer's own have their places already.
        for entry in entries.iter_mut().filter(|_| self.turn > 0) {
            (entry.sequence, entry.arrival_us) = (sequence, arrival_us);
            sequence = entry.end();
        }
        Some(entries)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Pin(#[cfg_attr(not(feature = "postgres"), expect(dead_code))] pub(crate) Arc<()>);

/// A deposit with its place in the log.
#[derive(Debug)]
pub struct Ordered {
    pub deposit: Deposit,
    pub sequence: u64,
    pub arrival_us: i64,
    pub pin: Pin,
}
