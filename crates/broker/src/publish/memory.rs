//! The idempotency keys of recent publishes, within a time and a size. They are looked up in
//! memory, and the table only brings them back after a restart.

use super::{Key, Place, Published};
use crate::tables::{self, KEYS};
use crate::{Core, Error, Options, units};
use hashbrown::HashMap;
use std::collections::VecDeque;
use tidings_event::wire::{put_bytes, put_varint, take_text, take_varint};
use tidings_store::{Contents, Edit, Edits};

/// About what a key takes in the map and in the queue, with their spare room.
const KEY_BYTES: usize = 128;
/// Keys that arrive within about 65 ms share a row.
const ROW_SHIFT: u32 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Spot {
    Sequence(u64),
    Due(i64),
}

impl Spot {
    pub fn place(self, core: &Core) -> Place {
        match self {
            Self::Sequence(sequence) => Place::Position(core.position(sequence)),
            Self::Due(due_us) => Place::Due(units::time_text(due_us)),
        }
    }
}

/// Enough to answer a publish again.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Answer {
    /// Of the last event.
    pub spot: Spot,
    pub count: u32,
    /// The last event's, unless it is part of the key.
    pub id: Option<Box<str>>,
}

impl Answer {
    pub fn again(self, core: &Core) -> Published {
        core.metrics.duplicates.inc_by(self.count.into());
        let (count, last) =
            (self.count as usize, self.id.map(|id| (id.into(), self.spot.place(core))));
        Published { count, duplicates: count, last, ..Published::default() }
    }

    fn size_bytes(&self) -> usize {
        KEY_BYTES + self.id.as_deref().map_or(0, str::len)
    }
}

#[derive(Debug)]
pub(crate) struct KeyMemory {
    /// With the time of each one's arrival.
    answers: HashMap<Key, (i64, Answer)>,
    /// Oldest first.
    order: VecDeque<Key>,
    bytes: usize,
    age_max_us: i64,
    bytes_max: usize,
    /// Keys that were dropped before their time, for want of room.
    pub evicted: u64,
}

fn row_key(arrival_us: i64) -> [u8; 8] {
    (arrival_us.max(0) >> ROW_SHIFT).to_be_bytes()
}

fn take(row: &mut &[u8]) -> Option<(Key, i64, Answer)> {
    let key = Key(row.split_off(..16)?.try_into().ok()?);
    let (arrival_us, spot, count) = (take_varint(row)?, take_varint(row)?, take_varint(row)?);
    let spot =
        if spot & 1 == 0 { Spot::Sequence(spot >> 1) } else { Spot::Due((spot >> 1) as i64) };
    let id = Some(take_text(row)?).filter(|id| !id.is_empty()).map(Box::from);
    Some((key, arrival_us as i64, Answer { spot, count: count as u32, id }))
}

impl KeyMemory {
    pub fn new(options: &Options) -> Self {
        let (answers, order) = Default::default();
        let (age_max_us, bytes_max) = (options.key_age.as_micros() as i64, options.key_bytes);
        Self { answers, order, bytes: 0, age_max_us, bytes_max, evicted: 0 }
    }

    pub fn load(stored: &dyn Contents, options: &Options, now_us: i64) -> Result<Self, Error> {
        let mut memory = Self::new(options);
        for rows in tables::pages(stored, KEYS, row_key(now_us - memory.age_max_us).into(), None) {
            for (_, row) in rows? {
                let mut rest = &row[..];
                while !rest.is_empty() {
                    let (key, arrival_us, answer) =
                        take(&mut rest).ok_or_else(|| tables::malformed(KEYS))?;
                    memory.add(key, answer, arrival_us, None);
                }
            }
        }
        memory.evicted = 0;
        Ok(memory)
    }

    pub fn len(&self) -> usize {
        self.answers.len()
    }

    pub fn recall(&self, key: &Key, now_us: i64) -> Option<&Answer> {
        let (arrival_us, answer) = self.answers.get(key)?;
        (now_us - arrival_us <= self.age_max_us).then_some(answer)
    }

    /// With `edits`, the key is stored too.
    pub fn add(&mut self, key: Key, answer: Answer, arrival_us: i64, edits: Option<&mut Edits>) {
        if let Some(edits) = edits {
            let spot = match answer.spot {
                Spot::Sequence(sequence) => sequence << 1,
                Spot::Due(due_us) => (due_us as u64) << 1 | 1,
            };
            let mut record = Vec::with_capacity(64);
            record.extend_from_slice(&key.0);
            for number in [arrival_us as u64, spot, answer.count.into()] {
                put_varint(&mut record, number);
            }
            put_bytes(&mut record, answer.id.as_deref().unwrap_or_default().as_bytes());
            edits.push(KEYS, &row_key(arrival_us), Edit::Append(&record));
        }
        self.forget_old(arrival_us);
        self.bytes += answer.size_bytes();
        match self.answers.insert(key, (arrival_us, answer)) {
            // It keeps its old place in the order, and only delays the forgetting of those after it.
            Some((_, replaced)) => self.bytes -= replaced.size_bytes(),
            None => self.order.push_back(key),
        }
        while self.bytes > self.bytes_max {
            self.forget_oldest();
            self.evicted += 1;
        }
    }

    fn oldest_us(&self) -> Option<i64> {
        Some(self.answers.get(self.order.front()?)?.0)
    }

    /// Forgets what is too old. Gives the key of the first row that may still be needed.
    pub fn forget_old(&mut self, now_us: i64) -> [u8; 8] {
        while self.oldest_us().is_some_and(|arrival_us| now_us - arrival_us > self.age_max_us) {
            self.forget_oldest();
        }
        let is_full = self.bytes + 2 * KEY_BYTES > self.bytes_max;
        row_key(self.oldest_us().filter(|_| is_full).unwrap_or(now_us - self.age_max_us))
    }

    fn forget_oldest(&mut self) {
        let oldest = self.order.pop_front().and_then(|key| self.answers.remove(&key));
        self.bytes -= oldest.map_or(0, |(_, answer)| answer.size_bytes());
    }

    /// Takes back the keys of publishes that failed.
    pub fn forget(&mut self, keys: &[Key]) {
        for (_, answer) in keys.iter().filter_map(|key| self.answers.remove(key)) {
            self.bytes -= answer.size_bytes();
        }
        if !keys.is_empty() {
            self.order.retain(|key| self.answers.contains_key(key));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;
    use tidings_store::{MemoryStore, Store};

    fn memory(key_age: Duration, key_bytes: usize) -> KeyMemory {
        let options = Options { key_age, key_bytes, ..Options::default() };
        KeyMemory::load(&*MemoryStore::default().contents(), &options, 0).unwrap()
    }

    fn answer(sequence: u64) -> Answer {
        Answer { spot: Spot::Sequence(sequence), count: 1, id: None }
    }

    #[test]
    fn a_key_is_remembered_for_its_time_and_can_then_be_used_again() {
        let (mut memory, key) = (memory(Duration::from_micros(100), 1000), Key([1; 16]));
        memory.add(key, answer(3), 0, None);
        assert_eq!([100, 101].map(|now| memory.recall(&key, now)), [Some(&answer(3)), None]);
        memory.add(key, answer(5), 101, None);
        assert_eq!((memory.recall(&key, 200), memory.len()), (Some(&answer(5)), 1));
    }

    #[test]
    fn keys_past_their_room_are_evicted_and_counted() {
        let mut memory = memory(Duration::from_secs(1), 300);
        (1..=3).for_each(|key| memory.add(Key([key; 16]), answer(1), 0, None));
        let known = [1, 2, 3].map(|key| memory.recall(&Key([key; 16]), 0).is_some());
        assert_eq!((known, memory.evicted), ([false, true, true], 1));
    }
}
