//! What each channel holds, moving its floor, and dropping the spans that are below all floors.

use super::pool::PATIENCE;
use super::segment::Segment;
use super::{Engine, signed};
use crate::{ChannelId, Contents, Fault, Holding, Holdings, Retention, Retentions};
use parking_lot::Mutex;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{
    AtomicU32,
    Ordering::{Relaxed, SeqCst},
};
use std::time::{Duration, Instant};

/// How old a reader lets its holdings get.
const FRESH: Duration = Duration::from_millis(200);
const ROWS_AT_ONCE: i32 = 2048;
const RECLAIMING_MAX: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Known {
    pub holdings: Mutex<Arc<Holdings>>,
    /// Held from sending a commit until the holdings have it.
    pub committing: Mutex<()>,
    /// That of its writer. It is 0 if it has none, or that one is fenced.
    pub epoch: AtomicU32,
    /// When they were read. For a writer, `None` if they must be again.
    read_at: Mutex<Option<Instant>>,
}

impl Known {
    pub fn is_writer(&self) -> bool {
        self.epoch.load(SeqCst) > 0
    }

    /// Each is a channel, and its new events and their bytes.
    pub fn add(&self, more: impl Iterator<Item = (ChannelId, u64, u64)>) {
        let holdings = &mut *self.holdings.lock();
        for (channel, events, bytes) in more {
            let held = Arc::make_mut(holdings).entry(channel).or_default();
            (held.events, held.bytes) = (held.events + events, held.bytes + bytes);
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Chores {
    /// No kept event of a channel arrived earlier.
    oldest_us: HashMap<ChannelId, i64>,
    /// The holdings of a while ago, which every reader has had by the time that they are used.
    earlier: Option<(Instant, Arc<Holdings>)>,
    unnamed: HashSet<Segment>,
}

impl Engine {
    pub(super) fn read_holdings(&self) -> Result<(), Fault> {
        let (_committing, asked_at) = (self.known.committing.lock(), Instant::now());
        let rows = self.pool.query(
            "SELECT id, events, bytes, kept_from, dropped_until FROM tidings.channels",
            &[],
        )?;
        let holdings = rows.iter().map(|row| {
            let [id, events, bytes, kept_from] =
                [0, 1, 2, 3].map(|at| row.get::<_, i64>(at) as u64);
            (
                ChannelId(id as u32),
                Holding { events, bytes, kept_from, dropped_until_us: row.get(4) },
            )
        });
        (*self.known.holdings.lock(), *self.known.read_at.lock()) =
            (Arc::new(holdings.collect()), Some(asked_at));
        Ok(())
    }

    pub(super) fn refresh_holdings(&self, age_max: Duration) -> Result<(), Fault> {
        let is_fresh = self
            .known
            .read_at
            .lock()
            .is_some_and(|it| self.known.is_writer() || it.elapsed() < age_max);
        if is_fresh { Ok(()) } else { self.read_holdings() }
    }

    pub(super) fn keep(&self, now_us: i64, retentions: &Retentions) -> Result<(), Fault> {
        let chores = &mut *self.chores.lock();
        self.refresh_holdings(FRESH)?;
        let is_writer = self.known.is_writer();
        for (channel, held) in self.holdings().iter().filter(|it| is_writer && it.1.events > 0) {
            let retention = retentions.by_channel.get(channel).unwrap_or(&retentions.otherwise);
            let from_us =
                now_us.saturating_sub(retention.age.as_micros().try_into().unwrap_or(i64::MAX));
            let oldest_us = chores.oldest_us.entry(*channel).or_insert(i64::MIN);
            let mut held = *held;
            while (*oldest_us < from_us || held.bytes > retention.bytes)
                && self.drop_some(*channel, &mut held, (retention, from_us), oldest_us)?
            {
            }
        }
        if chores.earlier.as_ref().is_none_or(|it| it.0.elapsed() >= self.settings.grace) {
            let earlier = chores.earlier.replace((Instant::now(), self.holdings()));
            if let Some((_, floors)) = earlier.filter(|_| is_writer) {
                self.reclaim(&floors)?;
                self.drop_segments(&mut chores.unnamed)?;
            }
            const SIZE: &str = "SELECT coalesce(sum(pg_total_relation_size(oid)), 0)::bigint FROM pg_class WHERE relnamespace = 'tidings'::regnamespace AND relkind = 'r'";
            self.used_bytes.store(
                self.pool.query(SIZE, &[])?.first().map_or(0, |it| it.get::<_, i64>(0) as u64),
                Relaxed,
            );
        }
        Ok(())
    }

    /// Moves a channel's floor past its oldest events that are to go, and gives whether there may be more.
    fn drop_some(
        &self,
        channel: ChannelId,
        held: &mut Holding,
        (retention, from_us): (&Retention, i64),
        oldest_us: &mut i64,
    ) -> Result<bool, Fault> {
        let (before, mut has_more) = (*held, true);
        let pass = |held: &mut Holding, (events, bytes, end, arrival_us): (u64, u64, u64, i64)| {
            *held = Holding {
                events: held.events - events,
                bytes: held.bytes - bytes,
                kept_from: end,
                dropped_until_us: Some(arrival_us),
            };
        };
        for stretch in
            self.stretches(held.kept_from..u64::MAX, Some(channel), ROWS_AT_ONCE, None)?
        {
            // Later rows were written after the holdings were looked at.
            if held.events == 0 {
                break;
            }
            let is_whole = stretch.sequences.start >= held.kept_from;
            if is_whole
                && (stretch.arrival_us < from_us
                    || held.bytes - stretch.bytes >= retention.bytes
                        && held.events > stretch.events)
            {
                pass(
                    held,
                    (stretch.events, stretch.bytes, stretch.sequences.end, stretch.arrival_us),
                );
                continue;
            }
            let entries = self
                .stretches(stretch.sequences.clone(), Some(channel), 1, Some(0))?
                .pop()
                .and_then(|it| it.entries);
            for entry in entries
                .ok_or_else(|| stretch.damage())?
                .iter()
                .filter(|it| it.sequence >= before.kept_from)
            {
                let (events, bytes) =
                    (entry.batch.len() as u64, entry.batch.records().len() as u64);
                has_more = entry.arrival_us < from_us
                    || held.bytes > retention.bytes && held.events > events;
                if !has_more {
                    *oldest_us = entry.arrival_us;
                    break;
                }
                pass(held, (events, bytes, entry.end(), entry.arrival_us));
            }
            if !has_more {
                break;
            }
        }
        if *held == before {
            return Ok(false);
        }
        self.move_floor(channel, &before, held).map(|()| has_more && held.events > 0)
    }

    fn move_floor(
        &self,
        channel: ChannelId,
        before: &Holding,
        after: &Holding,
    ) -> Result<(), Fault> {
        const SQL: &str = "UPDATE tidings.channels SET events = events - $3, bytes = bytes - $4, kept_from = $5, dropped_until = $6 WHERE id = $1 AND kept_from = $2 RETURNING id";
        let (events, bytes) = (before.events - after.events, before.bytes - after.bytes);
        let [old, new, fewer, smaller] =
            [before.kept_from, after.kept_from, events, bytes].map(signed);
        let moved = self.pool.once(
            PATIENCE,
            SQL,
            &[&i64::from(channel.0), &old, &fewer, &smaller, &new, &after.dropped_until_us],
        );
        if !moved.as_ref().is_ok_and(|it| !it.is_empty()) {
            *self.known.read_at.lock() = None;
            return moved.and(Err(Fault::Fenced));
        }
        let holdings = &mut *self.known.holdings.lock();
        let held = Arc::make_mut(holdings).entry(channel).or_default();
        *held = Holding { events: held.events - events, bytes: held.bytes - bytes, ..*after };
        Ok(())
    }

    fn reclaim(&self, floors: &Holdings) -> Result<(), Fault> {
        let (ids, floors): (Vec<_>, Vec<_>) =
            floors.iter().map(|(id, it)| (i64::from(id.0), signed(it.kept_from))).unzip();
        let open_span = self.open_span.load(Relaxed);
        while self
            .pool
            .once(
                RECLAIMING_MAX,
                "SELECT tidings.reclaim($1, $2, $3)",
                &[&ids, &floors, &open_span],
            )?
            .first()
            .is_some_and(|it| it.get(0))
        {}
        Ok(())
    }
}
