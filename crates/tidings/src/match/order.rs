//! Putting the events of files in the order of their times.

use crate::report;
use std::collections::BTreeMap;
use tidings_broker::units;
use tidings_event::EventBuf;
use tidings_event::file::Item;

/// Past this, the earliest event has its turn, whatever may still come.
const HELD_BYTES_MAX: usize = 256 << 20;
/// About what holding an event takes, beside its text.
const EVENT_BYTES: usize = 256;

/// An event that a pattern takes.
#[derive(Debug)]
pub struct Held {
    pub time_us: i64,
    /// Its place in the input, among the events that have a time.
    pub number: u64,
    pub event: EventBuf,
    pub sighting: Box<[u8]>,
}

#[derive(Debug, Default)]
pub struct Order {
    /// How far an event may be behind the latest. With none, all wait for the end.
    tolerance_us: Option<i64>,
    /// Later events are left out.
    until_us: Option<i64>,
    /// By time and number, each with its size.
    held: BTreeMap<(i64, u64), (Held, usize)>,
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
    pub fn push(&mut self, time_us: i64, taken: Option<(&Item, &[u8])>) {
        self.count += 1;
        self.first_us = Some(self.first_us.map_or(time_us, |first_us| first_us.min(time_us)));
        let last_us = *self.last_us.insert(self.last_us.map_or(time_us, |it| it.max(time_us)));
        if let Some((item, sighting)) =
            taken.filter(|_| self.until_us.is_none_or(|it| time_us <= it))
        {
            if Some(time_us) < self.reached_us {
                (self.late, self.lateness_us) =
                    (self.late + 1, self.lateness_us.max(last_us - time_us));
            } else {
                let (number, event, bytes) =
                    (self.count, item.event.clone(), item.text.len() + EVENT_BYTES);
                self.held.insert(
                    (time_us, number),
                    (Held { time_us, number, event, sighting: sighting.into() }, bytes),
                );
                self.bytes += bytes;
            }
        }
        let due_us = self.tolerance_us.map(|tolerance_us| last_us - tolerance_us);
        let due_us = due_us.filter(|due_us| Some(*due_us) >= self.first_us);
        self.reached_us = self.reached_us.max(due_us.map(|it| it.min(self.until_us.unwrap_or(it))));
    }

    /// Says that no more will come.
    pub fn finish(&mut self) {
        self.is_finished = true;
    }

    /// The next event, if its turn has come.
    pub fn pop(&mut self) -> Option<Held> {
        let first = self.held.first_entry()?;
        let time_us = Some(first.key().0);
        (self.is_finished || time_us <= self.reached_us || self.bytes > HELD_BYTES_MAX).then(|| {
            let (held, bytes) = first.remove();
            (self.bytes, self.reached_us) = (self.bytes - bytes, self.reached_us.max(time_us));
            held
        })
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
