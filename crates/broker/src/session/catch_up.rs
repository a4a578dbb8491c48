//! Finding the events of one stretch of a backlog again, and so learning how many have gone.
//!
//! That number is known only at the end of the stretch. So from the first sign of a loss, what is
//! found is held back, and the gap can still stand in its place among it.

use super::presence::Cause;
use super::scan::{self, Candidate, Scanner};
use super::versions::Versions;
use crate::Core;
use crate::backlog::{Counts, Stretch};
use crate::gap::Gap;
use crate::limits::QUEUE_BYTES_MAX;
use crate::outbox::Queue;
use crate::parcel::{Parcel, Source};
use std::collections::VecDeque;
use std::sync::Arc;
use tidings_store::{Entry, Priority, Sieve};

/// Events that a session was owed and can't have.
#[derive(Debug)]
pub(super) struct Loss {
    pub gap: Gap,
    pub counts: Counts,
    /// The sequence that follows the gap.
    pub place: u64,
}

#[derive(Debug)]
pub(super) struct CatchUp {
    priority: Priority,
    /// Its sequences start after what has been passed on, and its counts are of what is yet to be found.
    stretch: Stretch,
    next: u64,
    /// What is left of the last page, and where that ends.
    entries: VecDeque<Arc<Entry>>,
    read_until: u64,
    /// Where events may have gone, and why.
    suspicion: Option<(u64, Gap)>,
    held: Queue,
    held_bytes: usize,
}

/// What a step needs of its session.
pub(super) struct Seeker<'a> {
    pub core: &'a Core,
    pub connection: u64,
    pub versions: &'a Versions,
    pub scanner: &'a mut Scanner,
}

impl CatchUp {
    pub fn new(priority: Priority, stretch: Stretch) -> Box<Self> {
        let next = stretch.sequences.start;
        let suspicion = stretch.lacks_pins.then_some((next, Gap::Slow(0)));
        let (entries, held, held_bytes) = Default::default();
        let read_until = next;
        Box::new(Self { priority, stretch, next, entries, read_until, suspicion, held, held_bytes })
    }

    /// The first sequence that has not been passed on.
    pub fn first(&self) -> u64 {
        self.stretch.sequences.start
    }

    pub fn is_done(&self) -> bool {
        self.stretch.sequences.is_empty()
    }

    /// May fill an empty `queue`. The last step gives what was not found.
    pub fn step(&mut self, seeker: &mut Seeker<'_>, queue: &mut Queue) -> Option<Loss> {
        if self.next == self.read_until {
            self.read(seeker.core);
        }
        self.scan(seeker);
        let (start, end) = (self.first(), self.stretch.sequences.end);
        if self.stretch.counts.is_empty() {
            self.next = end;
        }
        if self.next < end && self.suspicion.is_some() && self.held_bytes < QUEUE_BYTES_MAX {
            return None;
        }
        std::mem::swap(queue, &mut self.held);
        (self.stretch.sequences.start, self.held_bytes) = (self.next, 0);
        if self.next < end || self.stretch.counts.is_empty() {
            return None;
        }
        let (place, gap) = self.suspicion.unwrap_or((end, Gap::Slow(0)));
        let counts = std::mem::take(&mut self.stretch.counts);
        Some(Loss { gap, counts, place: place.clamp(start, end) })
    }

    fn read(&mut self, core: &Core) {
        let mut page = scan::read(core, self.next..self.stretch.sequences.end, &Sieve::default());
        // After the read, so that nothing can have gone from the page unnoticed.
        let floors = core.log.floors();
        let kept_from = self.stretch.channels.iter().map(|channel| floors.kept_from(*channel));
        let dropped = kept_from.filter(|floor| *floor > self.next).min();
        self.suspicion = self.suspicion.or(dropped.map(|place| (place, Gap::Slow(0))));
        if let Some(damaged) = page.damaged.iter().find(|damaged| damaged.end > self.next) {
            let place = self.suspicion.map_or(damaged.end, |(place, _)| place.min(damaged.end));
            self.suspicion = Some((place, Gap::Damage));
        }
        page.entries.retain(|entry| entry.terms.priority == self.priority);
        (self.entries, self.read_until) = (page.entries.into(), page.next);
    }

    fn scan(&mut self, seeker: &mut Seeker<'_>) {
        let Self { stretch, entries, next, read_until, held, held_bytes, .. } = self;
        let mut counts = std::mem::take(&mut stretch.counts);
        let (versions, connection) = (seeker.versions, seeker.connection);
        let accepts = |Candidate { entry, sequence, version, needs_pin }: Candidate| {
            versions.get(version).is_some_and(|one| one.sequences.contains(&sequence))
                && (!needs_pin || stretch.has_pin(version, sequence))
                && !Cause::of(entry, connection).is_some_and(|cause| cause.is(version))
        };
        *next = seeker.scanner.step(entries, *next..*read_until, accepts, |entry, hits| {
            for run in hits.chunk_by(|a, b| a.version == b.version) {
                if let Some(count) = counts.get_mut(&run[0].version) {
                    *count = count.saturating_sub(run.len() as u64);
                }
            }
            let is_held =
                held.parcels.back().is_some_and(|(last, _)| Arc::ptr_eq(&last.entry, entry));
            *held_bytes += size_of_val(hits) + if is_held { 0 } else { entry.size_bytes() };
            held.push(Parcel::new(Arc::clone(entry), Source::Log), hits);
        });
        counts.retain(|version, count| *count > 0 && versions.get(*version).is_some());
        stretch.counts = counts;
    }
}
