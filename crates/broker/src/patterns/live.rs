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

/// The first `count` firings of an instant, and all before them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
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
    after: Reached,
    reached: Reached,
}

impl Sending {
    #[inline]
    pub fn is_blocked(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Gives whether the subscriber has yet to get the firing that comes next.
    fn count(&mut self, time_us: i64) -> bool {
        let count = if time_us == self.reached.time_us { self.reached.count + 1 } else { 1 };
        self.reached = Reached { time_us, count };
        self.reached > self.after
    }
}

impl Runner {
    pub fn live(core: &Core, tap: Tap) -> Box<Self> {
        let Tap { member, outbox, selection, rule, course, gap, after, is_finite } = tap;
        let (end, is_over, unsent, reached) = Default::default();
        let sending = Sending { member, outbox, is_finite, end, is_over, unsent, after, reached };
        let mut runner = Self::new(core, (selection, rule), course, "", Sink::Live(sending));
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
        if self.owed_us <= sending.after.time_us {
            // The subscriber has been told of these.
            self.run.take_snags();
        }
        let gaps = self.take_gaps(round, is_over);
        let Sink::Live(sending) = &mut self.sink else { return };
        for data in gaps {
            let position =
                Position::of_firing(core, &self.course, sending.reached.max(sending.after));
            let batch = notice::one(gap::TOPIC, gap::TYPE, &data);
            sending
                .outbox
                .offer_fired(Parcel::unlogged(core, batch, Source::Gap, position), version);
        }
        sending.unsent.extend(self.run.take_past_firings());
        while let Some(time_us) = sending.unsent.front().map(|firing| firing.time_us)
            && sending.outbox.has_room_for_firings(|| core.patterns.waker())
        {
            let mut batch = Batch::default();
            while batch.records().len() < PARCEL_BYTES
                && let Some(firing) = sending.unsent.pop_front_if(|it| it.time_us == time_us)
            {
                if sending.count(time_us) {
                    batch.push_trusted(self.composer.compose(&firing));
                }
            }
            if let Some(others) = (batch.len() as u64).checked_sub(1) {
                core.metrics.firings.inc_by(batch.len() as u64);
                let first = Reached { time_us, count: sending.reached.count - others };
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
