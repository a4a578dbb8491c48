//! Getting a session's next events ready: its replays first, and then its live events.

use super::Session;
use super::catch_up::Seeker;
use super::scan::Scanner;
use super::tally::Tally;
use crate::gap::Gap;
use crate::outbox::Next;
use crate::position::Position;
use std::task::{Context, Poll, Waker, ready};

impl Session {
    /// Waits until there is something to [`Self::take`], or gives `false` if there never will be.
    /// It can be cancelled, and should be once [`crate::Broker::ended`].
    pub async fn ready(&mut self) -> bool {
        std::future::poll_fn(|context| self.poll_ready(context)).await
    }

    pub fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<bool> {
        if self.broker.check_caller().is_err() {
            return Poll::Ready(false);
        }
        // A subscriber that keeps up with a flood would otherwise never let its thread go.
        let turn = ready!(tokio::task::coop::poll_proceed(context));
        let next = if self.is_ready() { Next::Work } else { self.step(context.waker()) };
        let core = &self.broker.core;
        if self.tally.as_ref().is_some_and(|tally| next != Next::Work || tally.is_overdue(core)) {
            self.tell_of_losses();
        }
        if self.is_ready() || self.replays.is_empty() && self.lanes.next().is_some() {
            turn.made_progress();
            return Poll::Ready(true);
        }
        match next {
            Next::End => return Poll::Ready(false),
            Next::Wait => self.rest(),
            Next::Work => {
                // A step found nothing to hand out. Others get their turn before the next.
                turn.made_progress();
                context.waker().wake_by_ref();
            }
        }
        Poll::Pending
    }

    /// Whether it has something that goes before any live event.
    fn is_ready(&self) -> bool {
        !self.ahead.is_empty() || self.replays.front().is_some_and(|it| !it.found.is_empty())
    }

    fn step(&mut self, waker: &Waker) -> Next {
        self.end_replays();
        if !self.replays.is_empty() {
            self.replay();
            return Next::Work;
        } else if self.is_finite && !self.has_patterns {
            return Next::End;
        } else if self.is_ready() {
            return Next::Work;
        }
        let next = self.outbox.collect(waker, |waiting| self.lanes.collect(waiting));
        if self.has_patterns {
            // Firings and events take turns, so that a flood of either holds up neither.
            let is_their_turn = !self.has_just_fired || self.lanes.oldest() == u64::MAX;
            let fired = is_their_turn.then(|| self.outbox.take_fired()).flatten();
            self.has_just_fired = fired.map(|queue| self.ahead = queue).is_some();
        }
        while let Some(version) = self.versions.retire_before(|| self.lanes.oldest()) {
            self.scanner.iter_mut().for_each(|scanner| scanner.remove(version));
        }
        if self.lanes.is_behind() {
            let (core, versions) = (&*self.broker.core, &self.versions);
            let scanner = self
                .scanner
                .get_or_insert_with(|| Scanner::for_backlog(core, versions.selections()));
            let connection = self.outbox.connection;
            self.lanes.catch_up(&mut Seeker { core, connection, versions, scanner });
        }
        next
    }

    /// Forgets the first replays, as far as they are over or their subscriptions are.
    fn end_replays(&mut self) {
        while self
            .replays
            .front()
            .is_some_and(|replay| replay.is_done() || self.versions.get(replay.version).is_none())
        {
            self.replays.pop_front();
            // The position of its losses is no use to what comes next.
            self.tell_of_losses();
        }
    }

    /// Takes one step of the first replay.
    fn replay(&mut self) {
        let Some(replay) = self.replays.front_mut() else { return };
        let version = replay.version;
        let Some(wanted) = self.versions.selection_of(version) else { return };
        if let Some((gap, position)) = replay.step(&self.broker.core, wanted) {
            let id = self.versions.get(version).map(|version| version.id);
            self.count_losses(gap, id.map(|id| (id, 0)), position);
        }
    }

    /// Notes what subscriptions have lost, and the position that the session has so come to.
    pub(super) fn count_losses(
        &mut self,
        kind: Gap,
        counts: impl IntoIterator<Item = (u32, u64)>,
        position: Position,
    ) {
        if self.tally.as_ref().is_some_and(|tally| tally.kind != kind) {
            self.tell_of_losses();
        }
        let tally = self.tally.get_or_insert_with(|| Tally::new(&self.broker.core, kind));
        counts.into_iter().for_each(|(id, count)| *tally.counts.entry(id).or_default() += count);
        tally.position = position;
    }

    pub(super) fn tell_of_losses(&mut self) {
        if let Some(tally) = self.tally.take() {
            tally.tell(&self.broker.core, &self.outbox, &self.versions, &mut self.ahead);
        }
    }

    /// Gives back what only a busy session needs.
    fn rest(&mut self) {
        (self.scanner, self.ahead, self.replays) = Default::default();
        self.lanes.all.iter_mut().for_each(|lane| lane.queue.shrink());
    }
}
