//! The work that is done beside commits, in order, and the reserve that gets it done on a full disk.

use super::Engine;
use super::folder::RESERVE;
use super::format::summary;
use super::log::Segment;
use super::retention::Fronts;
use crate::{Fault, Retentions};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Work that waits for some time also waits for no more than so many calls, in case the clock stops.
const RETENTION_CALLS_MAX: u32 = 5;
const RETRY_CALLS_MAX: u32 = 20;
const RETRY_PERIOD: Duration = Duration::from_secs(1);
const RESERVE_BYTES_MIN: u64 = 256 << 10;

/// When something was last done.
#[derive(Debug, Default)]
struct Pace {
    last_us: Option<i64>,
    calls: u32,
}

impl Pace {
    fn is_due(&mut self, now_us: i64, period: Duration, calls_max: u32) -> bool {
        self.calls = self.calls.saturating_add(1);
        let has_passed = |last_us: i64| u128::from(now_us.abs_diff(last_us)) >= period.as_micros();
        self.calls >= calls_max || self.last_us.is_none_or(has_passed)
    }

    fn at(now_us: i64) -> Self {
        Self { last_us: Some(now_us), calls: 0 }
    }
}

/// What maintenance remembers. Whoever holds it may remove segments and raise floors.
#[derive(Debug, Default)]
pub struct Chores {
    /// Files to remove once the manifest has been saved without them.
    pub spent: Vec<String>,
    /// Segments to close, which can be slow, once the log's lock is free.
    pub retired: Vec<Segment>,
    fronts: Fronts,
    retention: Pace,
    /// When edits were first seen that no checkpoint has.
    edits_since: Option<Pace>,
    failed_checkpoint: Option<(Pace, Fault)>,
    rescue: Pace,
    /// `None` until the file has been looked at.
    reserve_bytes: Option<u64>,
}

impl Chores {
    pub fn new(spent: Vec<String>) -> Self {
        Self { spent, ..Self::default() }
    }
}

impl Engine {
    /// Each step is tried, whatever became of those before it. Gives the first fault.
    pub fn do_chores(&self, now_us: i64, retentions: &Retentions) -> Result<(), Fault> {
        let chores = &mut *self.chores.lock();
        let mut outcome = self.prepare().and(self.tables.heal());
        if chores.retention.is_due(now_us, self.options.retention_period, RETENTION_CALLS_MAX) {
            chores.retention = Pace::at(now_us);
            let freed = self.free_room(chores, now_us, retentions);
            outcome = outcome.and(freed).and(self.summarise(4));
        }
        let weight = self.tables.weight();
        chores.edits_since =
            chores.edits_since.take().or(Some(Pace::at(now_us))).filter(|_| weight > 0);
        let period = self.options.checkpoint_period;
        let is_old =
            chores.edits_since.as_mut().is_some_and(|it| it.is_due(now_us, period, u32::MAX));
        if is_old || weight >= self.options.checkpoint_bytes {
            outcome = outcome.and(self.checkpoint(chores, now_us, false));
        }
        let manifests_bytes = self.manifests.lock().file_bytes;
        self.other_bytes.store(manifests_bytes + chores.reserve_bytes.unwrap_or(0), Relaxed);
        outcome
    }

    fn free_room(
        &self,
        chores: &mut Chores,
        now_us: i64,
        retentions: &Retentions,
    ) -> Result<(), Fault> {
        let attempt = |chores: &mut Chores, is_urgent| {
            let retained = self.retain(&mut chores.fronts, now_us, retentions);
            retained.and(self.reclaim(chores, now_us, retentions, is_urgent))
        };
        let is_low = |(left, _)| left < self.options.waste_bytes;
        let mut outcome = attempt(chores, self.folder.0.room().is_some_and(is_low));
        if matches!(outcome, Err(Fault::Full(_))) && chores.rescue.is_due(now_us, RETRY_PERIOD, 4) {
            chores.rescue = Pace::at(now_us);
            self.tail.lock().is_cramped = true;
            chores.reserve_bytes = None;
            outcome = self.folder.remove(RESERVE).and_then(|()| attempt(chores, true));
        }
        self.fill_reserve(chores);
        self.tail.lock().is_cramped = false;
        outcome
    }

    /// Holds back room for a checkpoint and a rewrite, in proportion to the log, if there is room.
    fn fill_reserve(&self, chores: &mut Chores) {
        let log_bytes: u64 = self.log.read().segments.iter().map(|it| it.index.length).sum();
        let wanted = log_bytes / 2 + 2 * self.tables.weight() as u64;
        let wanted = wanted.next_multiple_of(RESERVE_BYTES_MIN).max(RESERVE_BYTES_MIN);
        let wanted = wanted.min(self.options.reserve_bytes);
        let is_near = |bytes: u64| (wanted..=wanted.saturating_mul(4)).contains(&bytes);
        if wanted == 0 || chores.reserve_bytes.is_some_and(is_near) {
            return;
        }
        if let Ok(file) = self.folder.open(RESERVE).or_else(|_| self.folder.create(RESERVE)) {
            // A part of it is better than none.
            let _ = file.reserve(wanted);
            chores.reserve_bytes = file.length().ok();
        }
    }

    /// After a fault it only repeats that for a while, since each try may write a lot.
    pub fn checkpoint(
        &self,
        chores: &mut Chores,
        now_us: i64,
        is_urgent: bool,
    ) -> Result<(), Fault> {
        if let Some((pace, fault)) = &mut chores.failed_checkpoint
            && !pace.is_due(now_us, RETRY_PERIOD, RETRY_CALLS_MAX)
            && !(is_urgent && chores.reserve_bytes.is_none())
        {
            return Err(fault.clone());
        }
        let outcome = self.tables.checkpoint(0);
        chores.failed_checkpoint = outcome.clone().err().map(|fault| (Pace::at(now_us), fault));
        chores.edits_since.take_if(|_| outcome.is_ok());
        outcome
    }

    /// Saves the summaries of up to so many sealed segments that have none.
    pub fn summarise(&self, most: usize) -> Result<(), Fault> {
        for _ in 0..most {
            let log = self.log.read();
            let next = log.sealed().iter().find(|it| it.summary_bytes == 0 && !it.is_damaged);
            let Some(Segment { id, index, gist, .. }) = next else { break };
            let (id, index, gist) = (*id, index.clone(), Arc::clone(gist));
            drop(log);
            gist.lock().shrink();
            let bytes = summary::encode(id, &index, &gist.lock());
            self.folder.place(&id.summary_name(), |file| file.write(0, &bytes))?;
            if let Some(segment) = self.log.write().segment_mut(id) {
                segment.summary_bytes = bytes.len() as u64;
                segment.index.blocks.shrink_to_fit();
            }
        }
        Ok(())
    }
}
