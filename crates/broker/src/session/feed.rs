//! Handing a session's events to its gateway: replays first, then the queue, then any backlog.

use super::Session;
use super::scan::Scanner;
use crate::gap::{self, Gap};
use crate::notice;
use crate::outbox::Next;
use crate::parcel::{Delivery, Hit, Parcel, Source};
use hashbrown::HashMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use tidings_store::{Entry, Terms};

impl Session {
    /// Waits until there is something to [`Self::take`], or gives `false` if there never will be.
    /// It can be cancelled.
    pub async fn ready(&mut self) -> bool {
        std::future::poll_fn(|context| self.poll_ready(context)).await
    }

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<bool> {
        // A subscriber that keeps up with a flood would otherwise never let its thread go.
        let turn = ready!(tokio::task::coop::poll_proceed(context));
        if self.queue.parcels.is_empty() {
            if !self.replays.is_empty() {
                self.replay();
            } else if self.is_finite {
                return Poll::Ready(false);
            } else {
                match self.outbox.next(&mut self.queue, context.waker()) {
                    Next::Queue => self.retire_before(self.queue.parcels[0].0.entry.sequence),
                    Next::Log(sequences) => self.catch_up(sequences),
                    Next::End => return Poll::Ready(false),
                    Next::Wait => {
                        self.backlog_scanner = None;
                        self.retire_before(u64::MAX);
                        self.queue.shrink();
                        return Poll::Pending;
                    }
                }
            }
        }
        turn.made_progress();
        if self.queue.parcels.is_empty() {
            // A step through the log found nothing. Others get their turn before the next.
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(true)
    }

    /// Hands out what is ready, in order, until `deliver` has had enough. That may be nothing.
    #[inline]
    pub fn take(&mut self, mut deliver: impl FnMut(Delivery<'_>) -> ControlFlow<()>) {
        let Self { queue, versions, recipients, .. } = self;
        let mut count = 0;
        let mut flow = ControlFlow::Continue(());
        // Neighbouring hits are mostly for one version.
        let mut known = None;
        while flow.is_continue()
            && let Some((parcel, range)) = queue.parcels.front_mut()
        {
            let is_live = matches!(parcel.source, Source::Live { .. });
            for hits in queue.hits[range.clone()].chunk_by(|a, b| a.index == b.index) {
                range.start += hits.len();
                let index = hits[0].index;
                let sequence = parcel.entry.sequence + u64::from(index);
                recipients.clear();
                for hit in hits {
                    if known.is_none_or(|(version, _)| version != hit.version) {
                        known = Some((hit.version, versions.get(hit.version)));
                    }
                    if let Some((_, Some(version))) = known
                        && (!is_live || version.sequences.contains(&sequence))
                    {
                        recipients.push(version.id);
                    }
                }
                if !recipients.is_empty() {
                    count += 1;
                    flow = deliver(Delivery {
                        parcel,
                        index: index as usize,
                        subscriptions: recipients,
                    });
                    if flow.is_break() {
                        break;
                    }
                }
            }
            queue.parcels.pop_front_if(|(_, range)| range.start == range.end);
        }
        self.broker.core.metrics.delivered.inc_by(count);
    }

    /// Forgets the versions that end before the next event to be handed out.
    fn retire_before(&mut self, sequence: u64) {
        while let Some(version) = self.versions.retire_before(sequence) {
            self.backlog_scanner.iter_mut().for_each(|scanner| scanner.remove(version));
        }
    }

    fn queue_gap(&mut self, gap: Gap, version: u32, next: u64) {
        let core = &self.broker.core;
        let (batch, run) = (notice::one(gap::TOPIC, gap::TYPE, &gap.data()), Arc::clone(&core.run));
        let (terms, number, time_us) = (Terms::default(), core.take_numbers(1), core.now_us());
        let entry =
            Entry { batch, run, terms, number, time_us, sequence: next - 1, arrival_us: time_us };
        self.queue.push(Parcel::new(Arc::new(entry), Source::Gap), &[Hit { index: 0, version }]);
    }

    /// Takes one step of the first replay.
    fn replay(&mut self) {
        let Some(mut replay) = self.replays.pop_front() else { return };
        let scanner = self.replay_scanner.take();
        let Some(selection) = self.versions.selection_of(replay.version) else { return };
        if replay.gap.is_none() && !replay.sequences.is_empty() {
            let mut scanner = scanner.unwrap_or_else(|| Scanner::of([(replay.version, selection)]));
            let Range { start, end } = replay.sequences;
            match scanner.step(&self.broker.core.log, start..end, |_, _| true, &mut self.queue) {
                Ok(next) => replay.sequences.start = next,
                Err(_) => (replay.sequences.start, replay.gap) = (end, Some(Gap::Damage)),
            }
            self.replay_scanner = Some(scanner).filter(|_| !replay.sequences.is_empty());
        }
        if let Some(gap) = replay.gap.take() {
            self.queue_gap(gap, replay.version, replay.sequences.start);
        }
        if !replay.sequences.is_empty() {
            self.replays.push_front(replay);
        }
    }

    /// Takes one step through the backlog.
    fn catch_up(&mut self, sequences: Range<u64>) {
        self.retire_before(sequences.start);
        let versions = &self.versions;
        let scanner =
            self.backlog_scanner.get_or_insert_with(|| Scanner::of(versions.selections()));
        let applies = |version, sequence| {
            versions.get(version).is_some_and(|one| one.sequences.contains(&sequence))
        };
        self.queue.hits.clear();
        let first_kept = self.broker.core.log.holdings().values().map(|held| held.kept_from).max();
        if let Some(first) = first_kept.filter(|first| *first > sequences.start) {
            return self.report_missed(first);
        }
        let end = sequences.end;
        match scanner.step(&self.broker.core.log, sequences, applies, &mut self.queue) {
            Ok(next) => self.outbox.with_backlog(|backlog| backlog.advance(next, &self.queue.hits)),
            Err(_) => self.report_missed(end),
        }
    }

    fn report_missed(&mut self, first_kept: u64) {
        let (missed, next) = self.outbox.with_backlog(|backlog| backlog.give_up_before(first_kept));
        // A subscription that changed meanwhile gets one gap for all its versions.
        let mut by_subscription = HashMap::new();
        for (version, count) in missed.into_iter().filter(|(_, count)| *count > 0) {
            if let Some(known) = self.versions.get(version) {
                by_subscription.entry(known.id).or_insert((version, 0)).1 += count;
            }
        }
        let total = by_subscription.values().map(|(_, count)| count).sum();
        self.broker.core.metrics.missed.inc_by(total);
        if total > 0 {
            tracing::warn!(missed = total, "a subscriber fell behind by more than the log holds");
        }
        for (version, count) in by_subscription.into_values() {
            self.queue_gap(Gap::Slow(count), version, next);
        }
    }
}
