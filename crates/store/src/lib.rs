//! Internal to Tidings: no stable API. Programs should use `tidings-client`.
//!
//! The store's contract: a log of events and some tables of bytes, with one fenced writer. One
//! [`Writer::commit`] changes both, atomically and durably. A cluster's store also has [`Partitions`], to which
//! its nodes write events side by side, and which the writer then only puts in order.
//! Nothing here knows of filters or protocols, or of what the tables mean.

mod disk;
mod edits;
mod embedded;
mod entry;
mod fault;
mod memory;
mod partitions;
#[cfg(feature = "postgres")]
pub mod postgres;
mod sieve;
mod transfer;

pub use disk::{Counts, Disk, DiskFile, DiskLock, PretendDisk, SystemDisk};
pub use edits::{Edit, Edits, Table};
pub use embedded::{
    EmbeddedStore, FORMAT, Options, Report, TornTail, backup, backup_on, check, check_on, restore,
    restore_on, salvage, salvage_on,
};
pub use embedded::{pack, unpack};
pub use entry::{ChannelId, Entry, Priority, Run, Terms, position_prefix};
pub use fault::{Damage, Fault};
pub use memory::MemoryStore;
pub use partitions::{Appender, Deposit, Lease, Load, Ordered, Partitions, Pin, narrow};
pub use sieve::Sieve;
pub use tidings_event::Publisher;
pub use transfer::{Copied, Heritage};

use std::collections::HashMap;
use std::fmt::Debug;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub trait Store: Debug + Send + Sync {
    fn identity(&self) -> Identity;

    fn contents(&self) -> Arc<dyn Contents>;

    /// Writes an archive of the store as it was at one moment of this call. Commits go on meanwhile.
    fn backup(&self, archive: &mut dyn Write) -> Result<(), Fault>;

    /// Whether channels can be [placed](Contents::place) on a database of this name.
    fn has_database(&self, _name: &str) -> bool {
        false
    }

    fn partitions(&self) -> Option<Arc<dyn Partitions>> {
        None
    }
}

/// What a store is given when it is made, and again when it is restored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Identity {
    /// Differs whenever sequences may start again, so that an old position is never taken for a new one.
    pub incarnation: u64,
    /// From the system's generator. Receipts are signed with it.
    pub secret: [u8; 32],
}

/// Events in the order of their sequences, which have holes, and tables. Readers see only whole
/// commits that are durable, and never wait for a sync.
pub trait Contents: Debug + Send + Sync {
    /// Becomes the one writer. Any earlier writer's commits fail from now on.
    fn claim(self: Arc<Self>) -> Result<Box<dyn Writer>, Fault>;

    /// The kept entries that have events among `sequences`, in order, from about `bytes` of the log.
    /// Parts of the log where no event passes `sieve` may be left out. The entries need not be cut
    /// as they were committed.
    fn read(&self, sequences: Range<u64>, bytes: usize, sieve: &Sieve) -> Result<Page, Fault>;

    /// The entry that has this event, if it is kept and not damaged. This never scans.
    fn entry(&self, sequence: u64) -> Result<Option<Arc<Entry>>, Fault>;

    /// A sequence that divides the kept events into those that arrived before the time, and the rest.
    fn seek(&self, arrival_us: i64) -> Result<u64, Fault>;

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Vec<u8>>, Fault>;

    /// The first `most` rows with keys from `from` and before `until`, in order. It gives fewer if
    /// there are no more, or once it has [`SCAN_BYTES`], but never none while there are more.
    fn scan(
        &self,
        table: Table,
        from: &[u8],
        until: Option<&[u8]>,
        most: usize,
    ) -> Result<Vec<Row>, Fault>;

    /// What each channel has in the log. This is cheap, and does no I/O.
    fn holdings(&self) -> Arc<Holdings>;

    fn health(&self) -> Health;

    /// Applies retention, and does whatever other work is due. One thread calls this several times a
    /// second, and mostly it returns at once. Commits and reads go on meanwhile.
    fn maintain(&self, now_us: i64, retentions: &Retentions) -> Result<(), Fault>;

    /// From now on, these channels' events are written to these databases, if the store has several.
    fn place(&self, _databases: HashMap<ChannelId, String>) {}
}

/// About the most that one [`Contents::scan`] gives.
pub const SCAN_BYTES: usize = 4 << 20;

pub trait Writer: Debug + Send {
    /// Greater than that of any writer that has committed.
    fn epoch(&self) -> u64;

    /// The end of the last commit. Nothing that was ever committed lies beyond it.
    fn end(&self) -> End;

    /// Stores all of this or none, and returns once it would survive a power cut.
    ///
    /// After a fault no reader sees any of it, though if a crash follows at once it may turn out to
    /// be there, whole. The next commit may be tried at any time, and succeeds if the cause has gone.
    fn commit(&mut self, entries: &[Arc<Entry>], edits: &Edits, end: End) -> Result<(), Fault>;

    /// The same, and puts deposits into the log among the entries. Each list is in order.
    fn commit_with(
        &mut self,
        entries: &[Arc<Entry>],
        deposits: &[Ordered],
        edits: &Edits,
        end: End,
    ) -> Result<(), Fault> {
        match deposits {
            [] => self.commit(entries, edits, end),
            _ => Err(Fault::Refused("this store has no partitions".into())),
        }
    }

    /// Leaves the store tidy, so that the next start is quick. Skipping this loses nothing.
    fn close(&mut self) -> Result<(), Fault>;
}

/// How far the writer has come. Neither part ever goes back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct End {
    /// Greater than every sequence used so far. It is 0 before the first commit.
    pub sequence: u64,
    pub arrival_us: i64,
}

/// A key and its value.
pub type Row = (Vec<u8>, Vec<u8>);

/// One step through the log.
#[derive(Debug, Default)]
pub struct Page {
    pub entries: Vec<Arc<Entry>>,
    /// Where to go on: past the start of what was asked for, and at most its end.
    pub next: u64,
    /// The sequences before `next` whose events, if there were any, can't be read.
    pub damaged: Vec<Range<u64>>,
}

/// How much of one channel is kept. Its oldest events go first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    pub age: Duration,
    /// Of the events' records. The channel's latest entry stays whatever its size.
    pub bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Retentions {
    pub by_channel: HashMap<ChannelId, Retention>,
    /// For each channel that has none of its own.
    pub otherwise: Retention,
}

pub type Holdings = HashMap<ChannelId, Holding>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Holding {
    pub events: u64,
    pub bytes: u64,
    /// The channel's events before this sequence are gone, and those from it on are kept. It is 0
    /// until one goes, and then just past the last that went. A restart never lowers it.
    pub kept_from: u64,
    /// When the last event that went had arrived.
    pub dropped_until_us: Option<i64>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Health {
    /// What the store takes on its disk.
    pub used_bytes: u64,
    /// The room left on the disk, and its size, where those are known.
    pub room: Option<(u64, u64)>,
    /// All that has been found since the store was opened, in the order of finding.
    pub damage: Vec<Damage>,
    /// Stretches of the log that reads did not have to look at.
    pub segments_skipped: u64,
}

impl Debug for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Identity({:016x})", self.incarnation)
    }
}
