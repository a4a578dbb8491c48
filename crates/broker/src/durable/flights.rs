//! The events of a queue that are out with consumers: when each comes back, and whose keys they hold.

use super::lane::{Flight, KeyHash};
use hashbrown::HashMap;
use std::collections::BTreeSet;

#[derive(Debug, Default)]
struct Hold {
    consumer: u64,
    /// Events with the key that the consumer has, and that wait out a delay.
    out: u32,
    delayed: u32,
}

#[derive(Debug, Default)]
pub(super) struct Flights {
    /// A time, a lane and a sequence for each.
    returns: BTreeSet<(i64, u8, u64)>,
    holds: HashMap<KeyHash, Hold>,
    by_consumer: HashMap<u64, usize>,
    delayed: usize,
}

impl Flights {
    /// Delayed ones included.
    pub fn len(&self) -> usize {
        self.returns.len()
    }

    pub fn with_consumers(&self) -> usize {
        self.returns.len() - self.delayed
    }

    pub fn of_consumer(&self, consumer: u64) -> usize {
        self.by_consumer.get(&consumer).copied().unwrap_or(0)
    }

    /// The lane and sequence of each.
    pub fn all(&self) -> impl Iterator<Item = (u8, u64)> {
        self.returns.iter().map(|(_, lane, sequence)| (*lane, *sequence))
    }

    /// The time, lane and sequence of the one that comes back first.
    pub fn first(&self) -> Option<(i64, u8, u64)> {
        self.returns.first().copied()
    }

    /// Whether giving the consumer an event with this key could overtake an earlier one.
    pub fn bars(&self, key: Option<KeyHash>, consumer: u64) -> bool {
        key.and_then(|key| self.holds.get(&key))
            .is_some_and(|hold| hold.delayed > 0 || hold.consumer != consumer)
    }

    pub fn start(&mut self, lane: u8, sequence: u64, key: Option<KeyHash>, flight: Flight) {
        self.returns.insert((flight.until_us, lane, sequence));
        let hold = key.map(|key| self.holds.entry(key).or_default());
        if let Some(consumer) = flight.consumer {
            *self.by_consumer.entry(consumer).or_default() += 1;
            hold.into_iter().for_each(|hold| (hold.consumer, hold.out) = (consumer, hold.out + 1));
        } else {
            self.delayed += 1;
            hold.into_iter().for_each(|hold| hold.delayed += 1);
        }
    }

    pub fn end(&mut self, lane: u8, sequence: u64, key: Option<KeyHash>, flight: Flight) {
        self.returns.remove(&(flight.until_us, lane, sequence));
        match flight.consumer {
            Some(consumer) => {
                self.by_consumer
                    .entry(consumer)
                    .and_replace_entry_with(|_, count| (count > 1).then(|| count - 1));
            }
            None => self.delayed -= 1,
        }
        if let Some(key) = key {
            self.holds.entry(key).and_replace_entry_with(|_, mut hold| {
                *(if flight.consumer.is_some() { &mut hold.out } else { &mut hold.delayed }) -= 1;
                (hold.out + hold.delayed > 0).then_some(hold)
            });
        }
    }
}
