//! Handing what is ready to the gateway. All is decided once for a run of events from one parcel.

use super::Session;
use super::lanes::Turn;
use super::versions::{Version, Versions};
use crate::access::Redacted;
use crate::gap::Gap;
use crate::outbox::Queue;
use crate::parcel::{Delivery, Hit, Parcel, Source, origin_with};
use crate::position::Position;
use std::ops::ControlFlow;
use tidings_event::Origin;

/// Where the next events come from.
#[derive(Debug, Clone, Copy)]
enum Spring {
    Ahead,
    /// The first of them.
    Replay,
    Lane(Turn),
}

/// What lasts for one call of [`Session::take`].
struct Hand<F> {
    deliver: F,
    flow: ControlFlow<()>,
    count: u64,
    /// The last version that was looked up, since neighbouring hits are mostly for one.
    known: Option<(u32, Option<Version>)>,
    redacted: Redacted,
}

impl Session {
    /// Hands out what is ready, in order, until `deliver` has had enough. That may be nothing.
    #[inline]
    pub fn take(&mut self, deliver: impl FnMut(Delivery<'_>) -> ControlFlow<()>) {
        if self.broker.check_caller().is_err() {
            return;
        }
        let (flow, redacted) = (ControlFlow::Continue(()), Redacted::default());
        let mut hand = Hand { deliver, flow, count: 0, known: None, redacted };
        while hand.flow.is_continue()
            && let Some(spring) = self.next_spring()
        {
            if !self.settle_losses(spring) {
                self.hand_out(spring, &mut hand);
            }
        }
        self.broker.core.metrics.delivered.inc_by(hand.count);
    }

    #[inline]
    fn next_spring(&mut self) -> Option<Spring> {
        if !self.ahead.is_empty() {
            Some(Spring::Ahead)
        } else if let Some(replay) = self.replays.front() {
            (!replay.found.is_empty()).then_some(Spring::Replay)
        } else {
            self.lanes.next().map(Spring::Lane)
        }
    }

    #[inline]
    fn queue(&self, spring: Spring) -> &Queue {
        match spring {
            Spring::Ahead => &self.ahead,
            Spring::Replay => &self.replays[0].found,
            Spring::Lane(turn) => &self.lanes.all[turn.lane].queue,
        }
    }

    /// Removes so many hits, of which the last has `sequence`.
    #[inline]
    fn advance(&mut self, spring: Spring, hits: usize, sequence: u64) {
        match spring {
            Spring::Ahead => self.ahead.advance(hits),
            Spring::Replay => self.replays[0].found.advance(hits),
            Spring::Lane(turn) => {
                let lane = &mut self.lanes.all[turn.lane];
                lane.queue.advance(hits);
                lane.done = sequence;
            }
        }
    }

    fn position(&self, spring: Spring, sequence: u64) -> Position {
        let core = &self.broker.core;
        match (spring, self.replays.front()) {
            (Spring::Lane(Turn { lane, .. }), _) => {
                Position::of_cursors(core, self.lanes.cursors(lane, sequence, sequence), sequence)
            }
            (_, Some(replay)) => replay.position(core, sequence),
            (_, None) => Position::plain(sequence),
        }
    }

    /// Counts the next events if they have gone or expired, or queues a gap that has to come before
    /// them. Gives whether it did either.
    #[inline]
    fn settle_losses(&mut self, spring: Spring) -> bool {
        if let Spring::Lane(turn) = spring
            && let Some(loss) = self.lanes.all[turn.lane].take_loss()
        {
            let lane = &mut self.lanes.all[turn.lane];
            lane.done = lane.done.max(loss.place - 1);
            let of_subscription = |(version, count)| Some((self.versions.get(version)?.id, count));
            let counts: Vec<_> = loss.counts.into_iter().filter_map(of_subscription).collect();
            self.count_losses(loss.gap, counts, self.position(spring, loss.place - 1));
            return true;
        }
        let Some((parcel, hits)) = self.queue(spring).front() else { return false };
        let expires_us = parcel.entry.terms.expires_us;
        if expires_us.is_some_and(|expires_us| expires_us < self.broker.core.now_us()) {
            self.expire(spring);
            return true;
        }
        let is_owed_a_gap = self.tally.as_ref().is_some_and(|tally| {
            let mut recipients = recipients(&self.versions, parcel, first_event(hits));
            parcel.source != Source::Gap && recipients.any(|id| tally.counts.contains_key(&id))
        });
        if is_owed_a_gap {
            self.tell_of_losses();
        }
        is_owed_a_gap
    }

    /// Drops the first parcel.
    fn expire(&mut self, spring: Spring) {
        let Some((parcel, hits)) = self.queue(spring).front() else { return };
        let ids: Vec<u32> = recipients(&self.versions, parcel, hits).collect();
        let last = sequence_of(parcel, hits[hits.len() - 1]);
        self.advance(spring, hits.len(), last);
        let counts = ids.chunk_by(|a, b| a == b).map(|run| (run[0], run.len() as u64));
        self.count_losses(Gap::Expired(0), counts, self.position(spring, last));
    }

    /// Hands out events of the first parcel.
    #[inline]
    fn hand_out(
        &mut self,
        spring: Spring,
        hand: &mut Hand<impl FnMut(Delivery<'_>) -> ControlFlow<()>>,
    ) {
        let mut ids = std::mem::take(&mut self.recipients);
        let Some((parcel, mut hits)) = self.queue(spring).front() else { return };
        if self.tally.is_some() || matches!(spring, Spring::Lane(Turn { is_short: true, .. })) {
            hits = first_event(hits);
        }
        let own_origin = match spring {
            Spring::Lane(turn) if self.lanes.all.len() > 1 => self.origin(turn.lane, parcel, hits),
            _ => None,
        };
        let origin = own_origin.as_ref().unwrap_or(parcel.origin());
        let is_live = matches!(parcel.source, Source::Live { .. });
        // Gaps have nothing to hide, and a pattern has seen only what its owner may.
        let reader =
            (self.is_screened && !matches!(spring, Spring::Ahead) && parcel.source != Source::Gap)
                .then(|| &*self.broker.caller.principal);
        let (mut known, mut taken) = (hand.known.take(), 0);
        for hits in hits.chunk_by(|a, b| a.index == b.index) {
            taken += hits.len();
            let sequence = sequence_of(parcel, hits[0]);
            ids.clear();
            for hit in hits {
                if known.as_ref().is_none_or(|(version, _)| *version != hit.version) {
                    known = Some((hit.version, self.versions.get(hit.version).cloned()));
                }
                if let Some((_, Some(version))) = &known
                    && (!is_live || version.sequences.contains(&sequence))
                {
                    ids.push(version.id);
                }
            }
            if !ids.is_empty() {
                hand.count += 1;
                let index = hits[0].index as usize;
                let delivery =
                    Delivery { parcel, origin, index, subscriptions: &ids, redacted: None };
                hand.flow = match reader {
                    None => (hand.deliver)(delivery),
                    Some(reader) => delivery
                        .seen_by(reader, &mut hand.redacted, &mut hand.deliver)
                        .unwrap_or(hand.flow),
                };
                if hand.flow.is_break() {
                    break;
                }
            }
        }
        self.advance(spring, taken, sequence_of(parcel, hits[taken - 1]));
        (self.recipients, hand.known) = (ids, known);
        if let Spring::Lane(turn) = spring {
            self.lanes.spend(turn);
        }
    }

    /// The origin for some of a lane's events, if the priorities are out of step.
    fn origin(&self, lane: usize, parcel: &Parcel, hits: &[Hit]) -> Option<Origin> {
        let [first, last] = [hits[0], hits[hits.len() - 1]].map(|hit| sequence_of(parcel, hit));
        let cursors = self.lanes.cursors(lane, first, last);
        let prefix = Position::of_cursors(&self.broker.core, cursors, first).prefix?;
        Some(origin_with(&parcel.entry, prefix))
    }
}

#[inline]
fn sequence_of(parcel: &Parcel, hit: Hit) -> u64 {
    parcel.entry.sequence + u64::from(hit.index)
}

fn first_event(hits: &[Hit]) -> &[Hit] {
    hits.chunk_by(|a, b| a.index == b.index).next().unwrap_or_default()
}

/// The subscription of each hit that counts.
fn recipients(versions: &Versions, parcel: &Parcel, hits: &[Hit]) -> impl Iterator<Item = u32> {
    let is_live = matches!(parcel.source, Source::Live { .. });
    hits.iter().filter_map(move |hit| {
        let version = versions.get(hit.version)?;
        (!is_live || version.sequences.contains(&sequence_of(parcel, *hit))).then_some(version.id)
    })
}
