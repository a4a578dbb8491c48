//! The firings of a live subscription, on their way to its session.
//!
//! Nothing of them is stored. A firing's position has its pattern's [`Course`] and its own rank, so
//! whoever resumes from it has the same firings worked out again, and is sent those after it.

use super::Course;
use super::desk::Round;
use super::inbox::Present;
use super::runner::{Runner, Sink};
use crate::commit::Member;
use crate::gap::{self, Gap};
use crate::outbox::Outbox;
use crate::parcel::{Parcel, Source};
use crate::position::Position;
use crate::{Core, Selection, notice};
use std::collections::VecDeque;
use std::sync::Arc;
use tidings_event::Batch;
use tidings_pattern::{Firing, Rule};

const PARCEL_BYTES: usize = 64 << 10;

/// The first `count` firings from an instant on, and all before them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Reached {
    pub time_us: i64,
    pub count: u64,
}

/// A session's request for the firings of a pattern.
#[derive(Debug)]
pub(crate) struct Tap {
    pub member: Member,
    pub outbox: Arc<Outbox>,
    pub selection: Selection,
    pub rule: Arc<Rule>,
    pub course: Course,
    /// Comes first.
    pub gap: Option<Gap>,
    /// What the subscriber has had.
    pub after: Reached,
    /// It ends at the present, and then closes the outbox.
    pub is_finite: bool,
}

#[derive(Debug)]
pub(super) struct Sending {
    pub member: Member,
    pub outbox: Arc<Outbox>,
    pub is_finite: bool,
    /// Where a finite one ends, and whether it has got there.
    pub end: Option<Present>,
    pub is_over: bool,
    /// Those that the outbox has had no room for.
    unsent: VecDeque<Firing>,
    /// What the subscriber has had, and how much of that is still to be passed over.
    sent: Reached,
    resumed: Reached,
    /// No later firing can have been sent before, even if the log has lost some earlier ones.
    resumed_us: i64,
    /// The latest firing's instant, and its rank there.
    latest: Reached,
}

impl Sending {
    #[inline]
    pub fn is_blocked(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Gives whether the subscriber has yet to get the firing that comes next.
    fn count(&mut self, time_us: i64) -> bool {
        let count = if time_us == self.latest.time_us { self.latest.count + 1 } else { 1 };
        self.latest = Reached { time_us, count };
        let is_counted = time_us >= self.resumed.time_us;
        let is_new = is_counted && (self.resumed.count == 0 || time_us > self.resumed_us);
        self.resumed.count -= u64::from(is_counted && !is_new);
        is_new
    }
}

impl Runner {
    pub fn live(core: &Core, tap: Tap) -> Box<Self> {
        let Tap { member, outbox, selection, rule, course, gap, after, is_finite } = tap;
        let (end, is_over, unsent, latest) = Default::default();
        let (sent, resumed, resumed_us) =
            (after, after, core.commit.lock().end.arrival_us.max(core.now_us()));
        let sending = Sending {
            member,
            outbox,
            is_finite,
            end,
            is_over,
            unsent,
            sent,
            resumed,
            resumed_us,
            latest,
        };
        let identity = format!("{} {}", selection.topic, selection.text());
        let mut runner = Self::new(core, (selection, rule), course, &identity, Sink::Live(sending));
        runner.gaps.extend(gap);
        runner
    }

    /// Ends a finite one, once the rest of its firings are sent.
    pub fn finish(&mut self, round: &mut Round<'_>) {
        if let Sink::Live(sending) = &mut self.sink {
            sending.is_over = true;
            sending.unsent.extend(self.run.take_firings());
            self.send(round);
        }
    }

    /// Sends what the outbox has room for, but nothing of an instant that may yet have more.
    pub fn send(&mut self, round: &mut Round<'_>) {
        let Sink::Live(sending) = &mut self.sink else { return };
        let (core, version, is_over) = (round.core, sending.member.version, sending.is_over);
        if self.owed_us <= sending.resumed.time_us {
            // The subscriber has been told of these.
            self.run.take_snags();
        }
        let has_room = is_over || sending.outbox.has_room_for_firings(|| core.patterns.waker());
        let gaps = if has_room { self.take_gaps(round, is_over) } else { Vec::new() };
        let Sink::Live(sending) = &mut self.sink else { return };
        for data in gaps {
            let position = Position::of_firing(core, &self.course, sending.sent);
            let batch = notice::one(gap::TOPIC, gap::TYPE, &data);
            sending
                .outbox
                .offer_fired(Parcel::unlogged(core, batch, Source::Gap, position), version);
        }
        sending.unsent.extend(self.run.take_past_firings());
        while !sending.unsent.is_empty()
            && sending.outbox.has_room_for_firings(|| core.patterns.waker())
        {
            let (mut batch, mut first) = (Batch::default(), None);
            while batch.records().len() < PARCEL_BYTES
                && let Some(firing) = sending.unsent.pop_front()
            {
                if sending.count(firing.time_us) {
                    batch.push_trusted(self.composer.compose(&firing));
                    first.get_or_insert(sending.latest);
                }
            }
            if let Some(first) = first {
                core.metrics.firings.inc_by(batch.len() as u64);
                sending.sent = Reached { count: first.count + batch.len() as u64 - 1, ..first };
                let position = Position::of_firing(core, &self.course, first);
                let parcel = Parcel::unlogged(core, batch, Source::Log, position);
                sending.outbox.offer_fired(parcel, version);
                round.ledger.has_news = true;
            }
        }
        if sending.unsent.is_empty() {
            sending.unsent = VecDeque::new();
            if is_over {
                sending.outbox.close();
            }
        }
    }
}
