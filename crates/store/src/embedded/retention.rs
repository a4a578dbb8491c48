//! Raises each channel's floor past the events that are too old or too many. No bytes are freed here.
//!
//! A channel's whole tally in a segment goes without any reading. Only a segment that a limit falls
//! within is read, from the channel's first kept event to its new one.

use super::Engine;
use super::folder::SegmentId;
use super::format::index::{Amount, Tally};
use super::format::manifest::{Floor, kept};
use super::format::piece::Piece;
use super::log::Log;
use super::read::Located;
use crate::{ChannelId, Fault, Retentions};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A larger limit may be passed by a sixteenth, so that mostly whole tallies go.
const EXACT_BYTES_MAX: u64 = 1 << 20;

/// For each channel, what its first kept entry is known not to come before.
pub type Fronts = BTreeMap<ChannelId, Front>;

#[derive(Debug, Clone, Copy)]
pub struct Front {
    sequence: u64,
    arrival_us: i64,
}

/// One channel's way through the log.
#[derive(Debug)]
struct Sweep {
    /// What arrived before this is too old.
    cutoff_us: i64,
    limit_bytes: u64,
    /// No more than the channel has, since commits go on.
    held_bytes: u64,
    /// Its latest entry, or one that was.
    latest: u64,
    front: Front,
    floor: Option<Floor>,
    gone: Amount,
    is_done: bool,
}

impl Sweep {
    fn is_due(&self) -> bool {
        let slack = if self.limit_bytes > EXACT_BYTES_MAX { self.limit_bytes / 16 } else { 0 };
        let is_large = self.held_bytes > self.limit_bytes.saturating_add(slack);
        self.front.arrival_us < self.cutoff_us || is_large && self.front.sequence < self.latest
    }

    fn gone_from(&self, segment: SegmentId) -> Amount {
        self.floor
            .filter(|floor| floor.segment == segment)
            .map_or(Amount::default(), |floor| floor.gone)
    }

    fn pass(&mut self, segment: SegmentId, amount: Amount, until: u64, arrival_us: i64) {
        let mut gone = self.gone_from(segment);
        gone += amount;
        self.floor = Some(Floor { kept_from: until, dropped_until_us: arrival_us, segment, gone });
        self.front = Front { sequence: until, arrival_us };
        self.gone += amount;
        self.held_bytes = self.held_bytes.saturating_sub(amount.bytes);
    }

    fn pass_tally(&mut self, segment: SegmentId, tally: &Tally) {
        // Damaged events below the floor were never passed, and go now.
        let amount = tally.amount - self.gone_from(segment);
        self.pass(segment, amount, tally.sequences.end, tally.last_arrival_us);
    }

    /// Says whether the segment has to be read.
    fn meet_tally(&mut self, segment: SegmentId, tally: &Tally) -> bool {
        if self.floor.is_some_and(|floor| floor.kept_from >= tally.sequences.end) {
            return false;
        }
        let rest = self.held_bytes.saturating_sub(kept(self.floor.as_ref(), segment, tally).bytes);
        if tally.last_arrival_us < self.cutoff_us
            || rest >= self.limit_bytes && tally.last_entry < self.latest
        {
            self.pass_tally(segment, tally);
            return false;
        }
        self.front.sequence = self.front.sequence.max(tally.sequences.start);
        self.front.arrival_us = self.front.arrival_us.max(tally.first_arrival_us);
        self.is_done = !self.is_due();
        !self.is_done
    }

    fn meet_piece(&mut self, segment: SegmentId, piece: &Piece<'_>) {
        if self.is_done || piece.sequence < self.front.sequence {
            return;
        }
        // An entry goes whole.
        let follows = self.floor.is_some_and(|floor| floor.kept_from == piece.sequence);
        if piece.continues && follows
            || piece.arrival_us < self.cutoff_us
            || self.held_bytes > self.limit_bytes && piece.sequence < self.latest
        {
            self.pass(segment, Amount::of(piece), piece.end(), piece.arrival_us);
        } else {
            self.front = Front { sequence: piece.sequence, arrival_us: piece.arrival_us };
            self.is_done = true;
        }
    }
}

fn due_sweeps(
    log: &Log,
    fronts: &Fronts,
    now_us: i64,
    retentions: &Retentions,
) -> BTreeMap<ChannelId, Sweep> {
    let held = log.holdings.iter().filter(|(_, holding)| holding.events > 0);
    held.filter_map(|(channel, holding)| {
        let retention = retentions.by_channel.get(channel).unwrap_or(&retentions.otherwise);
        let age_us = i64::try_from(retention.age.as_micros()).ok();
        let unknown = Front { sequence: holding.kept_from, arrival_us: i64::MIN };
        let mut sweep = Sweep {
            cutoff_us: age_us.map_or(i64::MIN, |age_us| now_us.saturating_sub(age_us)),
            limit_bytes: retention.bytes,
            held_bytes: holding.bytes,
            latest: u64::MAX,
            front: fronts.get(channel).copied().unwrap_or(unknown),
            floor: log.floors.get(channel).copied(),
            gone: Amount::default(),
            is_done: false,
        };
        sweep.is_due().then_some(())?;
        let tally =
            log.segments.iter().rev().find_map(|segment| segment.index.tallies.get(channel));
        sweep.latest = tally?.last_entry;
        sweep.is_due().then_some((*channel, sweep))
    })
    .collect()
}

impl Engine {
    pub fn retain(
        &self,
        fronts: &mut Fronts,
        now_us: i64,
        retentions: &Retentions,
    ) -> Result<(), Fault> {
        let mut sweeps = due_sweeps(&self.log.read(), fronts, now_us, retentions);
        // Meanwhile segments can only be added, at the end.
        let count = self.log.read().segments.len();
        for at in 0..count {
            if sweeps.values().all(|sweep| sweep.is_done) {
                break;
            }
            self.sweep_segment(at, &mut sweeps)?;
        }
        self.raise_floors(&sweeps)?;
        fronts.extend(sweeps.iter().map(|(channel, sweep)| (*channel, sweep.front)));
        Ok(())
    }

    fn sweep_segment(
        &self,
        at: usize,
        sweeps: &mut BTreeMap<ChannelId, Sweep>,
    ) -> Result<(), Fault> {
        let log = self.log.read();
        let (segment, mut walkers) = (&log.segments[at], BTreeMap::new());
        let id = segment.id;
        for (channel, sweep) in sweeps.iter_mut().filter(|(_, sweep)| !sweep.is_done) {
            if let Some(tally) = segment.index.tallies.get(channel)
                && sweep.meet_tally(id, tally)
            {
                walkers.insert(*channel, (sweep, tally.clone()));
            }
        }
        let Some(from) = walkers.values().map(|(sweep, _)| sweep.front.sequence).min() else {
            return Ok(());
        };
        let blocks = segment.index.blocks_from(from).iter();
        let blocks: Vec<Located> = blocks.filter_map(|block| segment.locate(block)).collect();
        drop(log);
        for located in &blocks {
            let sequences = &located.block.sequences;
            let is_wanted = walkers.values().any(|(sweep, tally)| {
                let is_within =
                    sweep.front.sequence < sequences.end && sequences.start < tally.sequences.end;
                !sweep.is_done && is_within
            });
            if is_wanted {
                self.each_piece(located, |piece| {
                    if let Some((sweep, _)) = walkers.get_mut(&piece.terms.channel) {
                        sweep.meet_piece(id, &piece);
                    }
                    Some(())
                })?;
            }
        }
        // Whatever is left of these tallies is damaged.
        for (sweep, tally) in walkers.values_mut().filter(|(sweep, _)| !sweep.is_done) {
            sweep.pass_tally(id, tally);
        }
        Ok(())
    }

    /// Saves the new floors, and only then shows them, so that a restart never lowers one.
    fn raise_floors(&self, sweeps: &BTreeMap<ChannelId, Sweep>) -> Result<(), Fault> {
        let old = Arc::clone(&self.log.read().floors);
        let floors =
            sweeps.iter().filter_map(|(channel, sweep)| Some((*channel, sweep.floor?, sweep.gone)));
        let raised: Vec<_> =
            floors.filter(|(channel, floor, _)| old.get(channel) != Some(floor)).collect();
        if raised.is_empty() {
            return Ok(());
        }
        let mut manifests = self.manifests.lock();
        let mut manifest = self.manifest();
        manifest.floors.extend(raised.iter().map(|&(channel, floor, _)| (channel, floor)));
        manifests.save(&self.folder, &manifest)?;

        let log = &mut *self.log.write();
        log.floors = Arc::new(manifest.floors);
        for &(channel, floor, gone) in &raised {
            let holding = Arc::make_mut(&mut log.holdings).entry(channel).or_default();
            let Amount { events, bytes } =
                Amount { events: holding.events, bytes: holding.bytes } - gone;
            (holding.events, holding.bytes, holding.kept_from) = (events, bytes, floor.kept_from);
            holding.dropped_until_us = Some(floor.dropped_until_us);
        }
        for segment in &mut log.segments {
            let is_touched = raised.iter().any(|(channel, floor, _)| {
                let from = old.get(channel).map_or(0, |floor| floor.kept_from);
                from < segment.index.sequences.end
                    && segment.index.sequences.start < floor.kept_from
            });
            if is_touched {
                segment.weigh(&log.floors);
            }
        }
        Ok(())
    }
}
