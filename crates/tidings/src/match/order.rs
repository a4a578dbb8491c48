//! Putting the events of files in the order of their times.

use crate::report;
use std::collections::{BTreeMap, VecDeque};
use tidings_broker::units;
use tidings_event::Event;

/// Past this, the earliest event has its turn, whatever may still come.
const HELD_BYTES_MAX: usize = 256 << 20;
/// About what holding an event takes, beside its bytes.
const EVENT_BYTES: usize = 64;

/// An event that a pattern takes.
#[derive(Debug)]
pub struct Held {
    pub time_us: i64,
    /// Its place in the input, among the events that have a time.
    pub number: u64,
    /// Its record, and then its sighting.
    bytes: Box<[u8]>,
}

impl Held {
    pub fn open(&self) -> (Event<'_>, &[u8]) {
        let mut rest = &self.bytes[..];
        (Event::take(&mut rest).unwrap_or_default(), rest)
    }
}

#[derive(Debug, Default)]
pub struct Order {
    /// How far an event may be behind the latest. With none, all wait for the end.
    tolerance_us: Option<i64>,
    /// Later events are left out.
    until_us: Option<i64>,
    /// Those that came in order, and the others by time and number.
    in_order: VecDeque<Held>,
    others: BTreeMap<(i64, u64), Held>,
    scratch: Vec<u8>,
    bytes: usize,
    count: u64,
    pub first_us: Option<i64>,
    last_us: Option<i64>,
    /// Earlier events are late.
    reached_us: Option<i64>,
    is_finished: bool,
    late: u64,
    /// The tolerance that would have let them all in.
    lateness_us: i64,
}

impl Order {
    pub fn new(tolerance_us: Option<i64>, until_us: Option<i64>) -> Self {
        Self { tolerance_us, until_us, ..Self::default() }
    }

    /// Notes an event's time, and holds the event if it comes with a sighting.
    pub fn push(&mut self, time_us: i64, taken: Option<(Event<'_>, &[u8])>) {
        self.count += 1;
        self.first_us = Some(self.first_us.map_or(time_us, |first_us| first_us.min(time_us)));
        let last_us = *self.last_us.insert(self.last_us.map_or(time_us, |it| it.max(time_us)));
        if let Some((event, sighting)) =
            taken.filter(|_| self.until_us.is_none_or(|it| time_us <= it))
        {
            if Some(time_us) < self.reached_us {
                (self.late, self.lateness_us) =
                    (self.late + 1, self.lateness_us.max(last_us - time_us));
            } else {
                self.hold(time_us, event, sighting);
            }
        }
        let due_us = self.tolerance_us.map(|tolerance_us| last_us - tolerance_us);
        let due_us = due_us.filter(|due_us| Some(*due_us) >= self.first_us);
        self.reached_us = self.reached_us.max(due_us.map(|it| it.min(self.until_us.unwrap_or(it))));
    }

    fn hold(&mut self, time_us: i64, event: Event<'_>, sighting: &[u8]) {
        self.scratch.clear();
        event.write(&mut self.scratch);
        self.scratch.extend_from_slice(sighting);
        self.bytes += self.scratch.len() + EVENT_BYTES;
        let held = Held { time_us, number: self.count, bytes: self.scratch[..].into() };
        if self.in_order.back().is_none_or(|last| last.time_us <= time_us) {
            self.in_order.push_back(held);
        } else {
            self.others.insert((time_us, held.number), held);
        }
    }

    /// Says that no more will come.
    pub fn finish(&mut self) {
        self.is_finished = true;
    }

    /// The next event, if its turn has come.
    pub fn pop(&mut self) -> Option<Held> {
        let other = self.others.first_key_value().map(|(rank, _)| *rank);
        let first = self
            .in_order
            .front()
            .map(|it| (it.time_us, it.number))
            .into_iter()
            .chain(other)
            .min()?;
        if !self.is_finished && Some(first.0) > self.reached_us && self.bytes <= HELD_BYTES_MAX {
            return None;
        }
        let held = if other == Some(first) {
            self.others.remove(&first)
        } else {
            self.in_order.pop_front()
        }?;
        self.bytes -= held.bytes.len() + EVENT_BYTES;
        self.reached_us = self.reached_us.max(Some(held.time_us));
        Some(held)
    }

    /// The timers before this time are due, once the events whose turn has come are taken.
    pub fn clock_us(&self) -> Option<i64> {
        let end_us = || self.last_us.map(|last_us| self.until_us.unwrap_or(last_us) + 1);
        if self.is_finished { end_us() } else { self.reached_us }
    }

    pub fn warn_of_late(&self) {
        if self.late == 0 {
            return;
        }
        let lateness = units::duration_text((self.lateness_us + 999) / 1000 * 1000);
        let mend = match self.tolerance_us.filter(|tolerance_us| *tolerance_us < self.lateness_us) {
            Some(_) => {
                format!("give --tolerance {lateness}, or read them from a file, which is sorted")
            }
            None => format!(
                "only {} MiB are sorted at once, so sort them by time first",
                HELD_BYTES_MAX >> 20
            ),
        };
        let events = report::counted(self.late, "event");
        report::warning(format_args!(
            "the pattern did not see {events} that came up to {lateness} out of order; {mend}"
        ));
    }
}
