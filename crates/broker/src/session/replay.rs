//! The past that one subscription asked for: a part of the log, or the current state.

use super::scan::{self, Candidate, Scanner};
use crate::gap::Gap;
use crate::outbox::Queue;
use crate::parcel::{Hit, Parcel, Source};
use crate::position::Position;
use crate::start::Plan;
use crate::{Core, Selection, loss, state};
use std::collections::VecDeque;
use std::sync::Arc;
use tidings_store::Entry;

/// Values that one step looks at.
pub(super) const STEP_VALUES: usize = 256;

#[derive(Debug)]
pub(super) struct Replay {
    pub version: u32,
    /// What its last step found, and is still to be handed out.
    pub found: Queue,
    /// Events from this sequence on come live.
    end: u64,
    past: Past,
    scanner: Option<Box<Scanner>>,
}

#[derive(Debug)]
enum Past {
    Log(Reading),
    State(Listing),
}

#[derive(Debug)]
struct Reading {
    plan: Plan,
    next: u64,
    /// What is left of the last page, and where that ends.
    entries: VecDeque<Arc<Entry>>,
    read_until: u64,
    /// Those of the page, each with the sequence that follows it, the last first.
    gaps: Vec<(u64, Gap)>,
}

#[derive(Debug, Default)]
struct Listing {
    after: Option<String>,
    is_done: bool,
}

impl Replay {
    /// `None` if there is nothing to replay.
    pub fn of_log(version: u32, plan: Plan, end: u64) -> Option<Self> {
        let next = plan.first();
        let gaps = Vec::from_iter(plan.gap.map(|gap| (next, gap)));
        let reading = Reading { plan, next, entries: VecDeque::new(), read_until: next, gaps };
        Some(Self::new(version, end, Past::Log(reading))).filter(|replay| !replay.is_done())
    }

    /// Values that were set from the sequence `end` on are left out.
    pub fn of_state(version: u32, end: u64) -> Self {
        Self::new(version, end, Past::State(Listing::default()))
    }

    fn new(version: u32, end: u64, past: Past) -> Self {
        Self { version, found: Queue::default(), end, past, scanner: None }
    }

    pub fn is_done(&self) -> bool {
        match &self.past {
            Past::Log(reading) => reading.next >= self.end && reading.gaps.is_empty(),
            Past::State(listing) => listing.is_done,
        }
    }

    /// Its position once it has come as far as `sequence`.
    pub fn position(&self, core: &Core, sequence: u64) -> Position {
        match &self.past {
            Past::Log(reading) => reading.plan.position(core, sequence),
            Past::State(_) => Position::of_state(core, sequence),
        }
    }

    /// Finds the next few events, once the last are handed out. A gap that it gives comes before them.
    pub fn step(&mut self, core: &Core, wanted: &Selection) -> Option<(Gap, Position)> {
        let Self { version, found, end, past, scanner } = self;
        let scanner = scanner.get_or_insert_with(|| Scanner::for_replay(core, *version, wanted));
        match past {
            Past::Log(reading) => reading.step(core, wanted, *end, scanner, found),
            Past::State(listing) => {
                let (entries, gap) = listing.step(core, wanted);
                for entry in entries {
                    if entry.sequence < *end && scanner.matches(&entry) {
                        let prefix = Position::of_state(core, entry.sequence).prefix;
                        let parcel = Parcel::with_prefix(Arc::new(entry), Source::Log, prefix);
                        found.push(parcel, &[Hit { index: 0, version: *version }]);
                    }
                }
                gap.map(|gap| (gap, Position::of_state(core, 0)))
            }
        }
    }
}

impl Reading {
    fn step(
        &mut self,
        core: &Core,
        wanted: &Selection,
        end: u64,
        scanner: &mut Scanner,
        queue: &mut Queue,
    ) -> Option<(Gap, Position)> {
        if let Some((_, gap)) = self.gaps.pop_if(|(place, _)| *place <= self.next) {
            return Some((gap, self.plan.position(core, self.next - 1)));
        }
        if self.next == self.read_until {
            self.read(core, wanted, end);
        }
        let until = self.gaps.last().map_or(self.read_until, |(place, _)| *place);
        let Self { plan, entries, next, .. } = self;
        let accepts = |one: Candidate| one.sequence > plan.after[one.entry.terms.priority as usize];
        *next = scanner.step(entries, *next..until, accepts, |entry, hits| {
            let prefix = plan.position(core, entry.sequence + u64::from(hits[0].index)).prefix;
            queue.push(Parcel::with_prefix(Arc::clone(entry), Source::Log, prefix), hits);
        });
        None
    }

    fn read(&mut self, core: &Core, wanted: &Selection, end: u64) {
        let page = scan::read(core, self.next..end, &wanted.sieve());
        // After the read, so that nothing can have gone from the page unnoticed.
        let (sequences, is_last) = (self.next..page.next, page.next == end);
        self.gaps = loss::gaps_among(core, wanted, sequences, is_last, &self.plan.known);
        let damaged = page.damaged.iter().filter(|damaged| damaged.end > self.next);
        self.gaps.extend(damaged.map(|damaged| (damaged.end.min(page.next), Gap::Damage)));
        self.gaps.sort_by_key(|(place, gap)| std::cmp::Reverse((*place, *gap)));
        self.gaps.dedup();
        (self.entries, self.read_until) = (page.entries.into(), page.next);
    }
}

impl Listing {
    fn step(&mut self, core: &Core, wanted: &Selection) -> (Vec<Entry>, Option<Gap>) {
        let page = state::page(core, wanted, self.after.as_deref(), STEP_VALUES)
            .unwrap_or_else(|error| state::Page { damage: Some(error), ..Default::default() });
        (self.is_done, self.after) = (page.last.is_none(), page.last);
        if let Some(error) = &page.damage {
            tracing::error!(%error, "can't read the state; a subscriber gets a gap instead");
        }
        (page.entries, page.damage.map(|_| Gap::Damage))
    }
}
