//! Frees the room of dropped events and checkpointed edits, by deleting and rewriting segments.
//!
//! The list in memory changes first, then the manifest, and only then are the old files removed.

use super::Engine;
use super::folder::SegmentId;
use super::format::frame::{self, SEGMENT_HEADER_BYTES, Salt};
use super::format::gist::Gist;
use super::format::index::Index;
use super::framer::Framer;
use super::log::{Log, Segment, is_kept};
use super::maintain::Chores;
use crate::{End, Fault, Retentions};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Each is read first, so many at once would hold up the rest of maintenance.
const DELETIONS_MAX: usize = 4;

/// Whether no channel would still keep the events that damage took, whichever they were of.
fn is_outlived(log: &Log, segment: &Segment, now_us: i64, retentions: &Retentions) -> bool {
    let ages = retentions.by_channel.values().map(|retention| retention.age);
    let longest_us = ages.fold(retentions.otherwise.age, Ord::max).as_micros();
    let age_us = u128::try_from(now_us.saturating_sub(segment.last_arrival_us));
    let held = log.holdings.values().filter(|holding| holding.events > 0);
    let lowest_floor = held.map(|holding| holding.kept_from).min();
    age_us.is_ok_and(|age_us| age_us > longest_us)
        || lowest_floor.is_some_and(|floor| floor >= segment.index.sequences.end)
}

impl Engine {
    /// With `is_urgent`, the disk is full, and little waste is worth the trouble.
    pub fn reclaim(
        &self,
        chores: &mut Chores,
        now_us: i64,
        retentions: &Retentions,
        is_urgent: bool,
    ) -> Result<(), Fault> {
        let waste_bytes = self.options.waste_bytes / if is_urgent { 64 } else { 1 };
        // First comes what needs no room.
        self.delete_dead(chores, now_us, retentions)?;
        let is_last_wasteful = self.log.read().segments.last().is_some_and(|last| {
            // Edits alone are no reason, or a busy table would have a checkpoint at every turn.
            last.gone_bytes >= waste_bytes.max(1) && is_mostly_dead(last)
        });
        if is_last_wasteful {
            self.seal(&mut self.tail.lock())?;
        }
        let (needed, group) = {
            let log = self.log.read();
            let dead = log.sealed().iter().filter(|it| !it.has_kept_events() && !it.is_damaged);
            let group = self.choose_rewrite(log.sealed(), waste_bytes);
            (dead.chain(&log.sealed()[group.clone()]).map(Segment::edits_end).max(), group)
        };
        if needed.is_some_and(|needed| needed > self.tables.layers.read().durable) {
            self.checkpoint(chores, now_us, is_urgent)?;
        }
        if needed <= Some(self.tables.layers.read().durable) && !group.is_empty() {
            self.rewrite(chores, group)?;
        }
        self.delete_dead(chores, now_us, retentions)
    }

    fn delete_dead(
        &self,
        chores: &mut Chores,
        now_us: i64,
        retentions: &Retentions,
    ) -> Result<(), Fault> {
        let (durable, log) = (self.tables.layers.read().durable, self.log.read());
        let is_dead = |segment: &&Segment| {
            !segment.has_kept_events()
                && segment.edits_end() <= durable
                && (!segment.is_damaged || is_outlived(&log, segment, now_us, retentions))
        };
        let dead: Vec<_> =
            log.sealed().iter().filter(is_dead).take(DELETIONS_MAX).cloned().collect();
        drop(log);
        for segment in dead {
            self.verify(&segment);
            let Segment { id, is_damaged, .. } = segment;
            if is_damaged {
                self.folder.set_aside(&id.log_name())?;
            }
            let log = &mut *self.log.write();
            if let Some(at) = log.find(id).filter(|&at| log.segments[at].is_damaged == is_damaged) {
                self.replace(log, at..at + 1, None, chores);
            }
        }
        self.remove_spent(chores)
    }

    fn replace(&self, log: &mut Log, old: Range<usize>, new: Option<Segment>, chores: &mut Chores) {
        for segment in log.segments.splice(old, new) {
            log.edits_from = log.edits_from.max(segment.edits_end());
            chores.spent.extend([segment.id.summary_name(), segment.id.log_name()]);
            chores.retired.push(segment);
        }
        self.is_manifest_due.store(true, Relaxed);
    }

    /// Removes the files that the list no longer has, once the manifest agrees.
    pub fn remove_spent(&self, chores: &mut Chores) -> Result<(), Fault> {
        chores.retired.clear();
        if self.is_manifest_due.swap(false, Relaxed) || !chores.spent.is_empty() {
            self.save_manifest().inspect_err(|_| self.is_manifest_due.store(true, Relaxed))?;
        }
        while let Some(name) = chores.spent.last() {
            self.folder.remove(name)?;
            chores.spent.pop();
        }
        Ok(())
    }

    /// The most wasteful segment, with its small neighbours, if the log as a whole is wasteful.
    fn choose_rewrite(&self, sealed: &[Segment], waste_bytes: u64) -> Range<usize> {
        let is_eligible = |segment: &Segment| segment.has_kept_events() && !segment.is_damaged;
        let waste = |segment: &Segment| segment.index.length.saturating_sub(segment.live_bytes());
        let eligible = sealed.iter().enumerate().filter(|(_, segment)| is_eligible(segment));
        let all: u64 = eligible.clone().map(|(_, segment)| segment.index.length).sum();
        let wasted: u64 = eligible.clone().map(|(_, segment)| waste(segment)).sum();
        // A channel alone drops its oldest segment bit by bit, and that is not worth rewriting.
        if wasted < waste_bytes.max(all / 4) {
            return 0..0;
        }
        let candidates = eligible.filter(|(_, segment)| is_mostly_dead(segment));
        let Some((at, worst)) = candidates.max_by_key(|(_, segment)| waste(segment)) else {
            return 0..0;
        };
        let (segment_bytes, mut bytes) = (self.options.segment_bytes, worst.live_bytes());
        let mut joins = |segment: &&Segment| {
            let live = segment.live_bytes();
            let fits = live <= segment_bytes / 8 && bytes + live <= segment_bytes / 2;
            bytes += if fits { live } else { 0 };
            fits && is_eligible(segment)
        };
        let before = sealed[..at].iter().rev().take_while(&mut joins).count();
        at - before..at + 1 + sealed[at + 1..].iter().take_while(joins).count()
    }

    /// Copies the kept events of some neighbouring segments into one, which takes their place.
    fn rewrite(&self, chores: &mut Chores, group: Range<usize>) -> Result<(), Fault> {
        let (old, floors) = {
            let log = self.log.read();
            (log.segments[group.clone()].to_vec(), Arc::clone(&log.floors))
        };
        let (first, last) = (&old[0], &old[old.len() - 1]);
        let id = SegmentId { generation: first.id.generation + 1, ..first.id };
        let end = End { sequence: last.index.sequences.end, arrival_us: last.last_arrival_us };
        let mut index = Index::empty(0, first.index.sequences.start);
        let (mut gist, frame_bytes) =
            (Gist::new(self.options.segment_bytes), self.options.frame_bytes);
        let is_sound = |log: &Log| !log.segments[group.clone()].iter().any(|it| it.is_damaged);
        old.iter().for_each(|segment| self.verify(segment));
        if !is_sound(&self.log.read()) {
            return Ok(());
        }
        let (file, (length, frames)) = self.folder.place(&id.log_name(), |file| {
            file.write(0, &frame::segment_header(id))?;
            let (start, mut buffer) = ((file, SEGMENT_HEADER_BYTES), Vec::new());
            let mut framer =
                Framer::new(start, Salt::new(self.salt, id), end, frame_bytes, &mut buffer);
            for segment in &old {
                let blocks = segment.index.blocks_from(segment.kept_from).iter();
                for located in blocks.filter_map(|block| segment.locate(block)) {
                    let mut written = Ok(());
                    self.each_piece(&located, |piece| {
                        if written.is_ok() && is_kept(&floors, piece.terms.channel, piece.sequence)
                        {
                            gist.add(&piece.batch()?, &piece.run.origin.id_prefix, piece.number);
                            index.add_piece(&piece);
                            written = framer.piece(&piece);
                        }
                        Some(())
                    })?;
                    written?;
                }
            }
            framer.finish()
        })?;
        frames.into_iter().for_each(|frame| index.add_frame(frame, frame_bytes));
        (index.length, index.sequences.end) = (length, end.sequence);
        gist.shrink();
        let (file, gist, last_arrival_us) = (Some(file), Arc::new(gist.into()), end.arrival_us);
        let mut segment = Segment { id, file, index, gist, last_arrival_us, ..Segment::default() };
        segment.weigh(&floors);

        let synced = self.folder.sync();
        let log = &mut *self.log.write();
        if synced.is_ok() && is_sound(log) {
            self.replace(log, group, Some(segment), chores);
        } else {
            chores.spent.push(id.log_name());
        }
        synced
    }
}

fn is_mostly_dead(segment: &Segment) -> bool {
    let frames_bytes = segment.index.length.saturating_sub(SEGMENT_HEADER_BYTES);
    segment.live_bytes() * 2 <= frames_bytes
}
