//! A store of one partition in memory. It is gone when the process ends.

use crate::keys::Keys;
use crate::{Answer, Append, Entry, Extent, Fenced, Key, Partition, Store, Writer};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// How much is kept. The oldest goes first, and the latest entry stays whatever its size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    pub event_bytes: usize,
    pub key_age: Duration,
    pub key_bytes: usize,
}

impl Default for Retention {
    fn default() -> Self {
        Self { event_bytes: 128 << 20, key_age: Duration::from_hours(24), key_bytes: 256 << 20 }
    }
}

impl Retention {
    pub(crate) fn outlived(age: Duration, since_us: i64, now_us: i64) -> bool {
        u128::try_from(now_us.saturating_sub(since_us)).is_ok_and(|passed| passed > age.as_micros())
    }
}

#[derive(Debug)]
pub struct MemoryStore {
    incarnation: u64,
    partition: Arc<MemoryPartition>,
}

impl MemoryStore {
    pub fn new(retention: Retention) -> Self {
        let log = Mutex::new(Log { next: 1, latest_us: i64::MIN, ..Log::default() });
        Self {
            incarnation: fastrand::u64(..),
            partition: Arc::new(MemoryPartition { retention, log }),
        }
    }
}

impl Store for MemoryStore {
    fn incarnation(&self) -> u64 {
        self.incarnation
    }

    fn partitions(&self) -> Vec<Arc<dyn Partition>> {
        vec![self.partition.clone()]
    }
}

#[derive(Debug)]
struct MemoryPartition {
    retention: Retention,
    log: Mutex<Log>,
}

#[derive(Debug, Default)]
struct Log {
    entries: VecDeque<Arc<Entry>>,
    /// Of `entries`.
    bytes: usize,
    /// Of all entries ever.
    offset_bytes: u64,
    next: u64,
    latest_us: i64,
    dropped_until_us: Option<i64>,
    /// Only the writer that has this epoch may append.
    epoch: u64,
    keys: Keys,
}

impl Partition for MemoryPartition {
    fn claim(self: Arc<Self>) -> Box<dyn Writer> {
        let epoch = {
            let mut log = self.log.lock();
            log.epoch += 1;
            log.epoch
        };
        Box::new(MemoryWriter { partition: self, epoch })
    }

    fn extent(&self) -> Extent {
        let log = self.log.lock();
        Extent {
            first: log.entries.front().map_or(log.next, |entry| entry.sequence),
            next: log.next,
            bytes: log.bytes,
            dropped_until_us: log.dropped_until_us,
            keys: log.keys.len(),
            keys_evicted: log.keys.evicted,
        }
    }

    fn read(&self, sequence: u64, bytes: usize) -> Vec<Arc<Entry>> {
        let log = self.log.lock();
        let start = log.entries.partition_point(|entry| entry.end() <= sequence);
        let mut taken = 0;
        let has_room = |entry: &&Arc<Entry>| {
            let before = taken;
            taken += entry.size_bytes();
            before <= bytes
        };
        log.entries.range(start..).take_while(has_room).cloned().collect()
    }

    fn seek(&self, arrival_us: i64) -> u64 {
        let log = self.log.lock();
        let at = log.entries.partition_point(|entry| entry.arrival_us < arrival_us);
        log.entries.get(at).map_or(log.next, |entry| entry.sequence)
    }
}

#[derive(Debug)]
struct MemoryWriter {
    partition: Arc<MemoryPartition>,
    epoch: u64,
}

impl Writer for MemoryWriter {
    fn recall(&self, key: &Key, now_us: i64) -> Option<Answer> {
        self.partition.log.lock().keys.recall(key, now_us, &self.partition.retention)
    }

    fn append(&mut self, append: Append) -> Result<Arc<Entry>, Fenced> {
        let Append { batch, origin, number, time_us, keys } = append;
        let retention = &self.partition.retention;
        let log = &mut *self.partition.log.lock();
        if log.epoch != self.epoch {
            return Err(Fenced);
        }
        let (sequence, arrival_us, offset_bytes) =
            (log.next, time_us.max(log.latest_us), log.offset_bytes);
        let entry =
            Arc::new(Entry { batch, origin, number, time_us, sequence, arrival_us, offset_bytes });
        (log.next, log.latest_us) = (entry.end(), arrival_us);
        log.offset_bytes += entry.size_bytes() as u64;
        log.bytes += entry.size_bytes();
        while log.bytes > retention.event_bytes
            && let Some(oldest) = log.entries.pop_front()
        {
            log.bytes -= oldest.size_bytes();
            log.dropped_until_us = Some(oldest.arrival_us);
        }
        log.entries.push_back(Arc::clone(&entry));

        let placed = |answer: Answer| Answer { sequence: sequence + answer.sequence, ..answer };
        log.keys.add(
            keys.into_iter().map(|(key, answer)| (key, placed(answer))),
            arrival_us,
            retention,
        );
        Ok(entry)
    }
}
