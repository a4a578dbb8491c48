//! Reading events: from the recent entries if they are there, and otherwise a block at a time.

use super::Engine;
use super::cache::Decoded;
use super::folder::{File, SegmentId};
use super::format::frame::{ENTRIES, SEGMENT_HEADER_BYTES, Salt, segment_header};
use super::format::index::Block;
use super::format::manifest::Floors;
use super::format::piece::{Piece, Runs, each_piece};
use super::log::{Segment, is_kept};
use super::survey::{BAD_HEADER, Losses};
use crate::{Damage, Entry, Fault, Page, Sieve};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A block that can be read without any lock, even if its segment is deleted meanwhile.
#[derive(Debug)]
pub struct Located {
    pub segment: SegmentId,
    pub file: File,
    pub block: Block,
}

impl Segment {
    pub fn locate(&self, block: &Block) -> Option<Located> {
        Some(Located { segment: self.id, file: self.file.clone()?, block: block.clone() })
    }
}

/// A page in the making.
struct Reading {
    /// Its `next` is how far the reading has come.
    page: Page,
    until: u64,
    spent_bytes: usize,
    bytes: usize,
}

impl Reading {
    /// Takes the entries up to `end`, or as many as there is room for.
    fn take<'a>(
        &mut self,
        entries: impl Iterator<Item = &'a Arc<Entry>>,
        end: u64,
        floors: &Floors,
    ) {
        let end = end.min(self.until);
        for entry in entries.take_while(|entry| entry.sequence < end) {
            self.spent_bytes += entry.size_bytes();
            if is_kept(floors, entry.terms.channel, entry.sequence) {
                self.page.entries.push(Arc::clone(entry));
            }
            self.page.next = entry.end().min(end);
            if self.spent_bytes > self.bytes {
                return;
            }
        }
        self.page.next = end;
    }

    /// Leaves of the damage only what was passed, in order.
    fn finish(mut self, from: u64) -> Page {
        let mut found = std::mem::take(&mut self.page.damaged);
        found.sort_unstable_by_key(|lost| lost.start);
        for lost in found {
            let lost = lost.start.max(from)..lost.end.min(self.page.next);
            match self.page.damaged.last_mut() {
                _ if lost.is_empty() => {}
                Some(last) if lost.start <= last.end => last.end = last.end.max(lost.end),
                _ => self.page.damaged.push(lost),
            }
        }
        self.page
    }
}

impl Engine {
    pub fn read_page(
        &self,
        sequences: Range<u64>,
        bytes: usize,
        sieve: &Sieve,
    ) -> Result<Page, Fault> {
        let page = Page { next: sequences.start.min(sequences.end), ..Page::default() };
        let mut reading = Reading { page, until: sequences.end, spent_bytes: 0, bytes };
        while reading.page.next < reading.until && reading.spent_bytes <= bytes {
            let Some((located, end, floors)) = self.step(&mut reading, sieve) else { continue };
            let decoded = self.decoded(&located)?;
            let before = decoded.entries.partition_point(|entry| entry.end() <= reading.page.next);
            reading.page.damaged.extend_from_slice(&decoded.lost);
            reading.take(decoded.entries[before..].iter(), end, &floors);
        }
        Ok(reading.finish(sequences.start))
    }

    /// Goes on as far as it can within one segment without I/O, or gives the block to read, and
    /// up to where.
    fn step(&self, reading: &mut Reading, sieve: &Sieve) -> Option<(Located, u64, Arc<Floors>)> {
        let log = self.log.read();
        let next = log.segments_from(reading.page.next).first();
        let Some(segment) = next.filter(|next| next.index.sequences.start < reading.until) else {
            reading.page.next = reading.until;
            return None;
        };
        reading.page.damaged.extend_from_slice(&segment.lost);
        let end = segment.index.sequences.end.min(reading.until);
        let from = reading.page.next.max(segment.kept_from);
        if from >= end {
            reading.page.next = end;
        } else if *sieve != Sieve::default() && !segment.gist.lock().may_pass(sieve) {
            self.segments_skipped.fetch_add(1, Relaxed);
            let values: usize = sieve.attributes.iter().map(|(_, values)| values.len()).sum();
            reading.spent_bytes += 16 * values;
            reading.page.next = end;
        } else if let Some(entries) = log.recent.from(from) {
            reading.take(entries, end, &log.floors);
        } else {
            let block = segment.index.blocks_from(from).first();
            match block
                .filter(|block| block.sequences.start < end)
                .and_then(|it| segment.locate(it))
            {
                Some(located) => {
                    // A recent entry is whole, so it must not follow some pieces of itself.
                    let end = located.block.sequences.end.min(log.recent.start());
                    return Some((located, end, Arc::clone(&log.floors)));
                }
                None => reading.page.next = end,
            }
        }
        None
    }

    pub fn find_entry(&self, sequence: u64) -> Result<Option<Arc<Entry>>, Fault> {
        let wanted = |entry: Option<&Arc<Entry>>, floors: &Floors| {
            let entry = entry.filter(|entry| entry.sequence <= sequence);
            entry.filter(|entry| is_kept(floors, entry.terms.channel, sequence)).cloned()
        };
        let log = self.log.read();
        if let Some(mut entries) = log.recent.from(sequence) {
            return Ok(wanted(entries.next(), &log.floors));
        }
        let segment = log.segments_from(sequence).first().filter(|it| it.kept_from <= sequence);
        let located = segment.and_then(|it| it.locate(it.index.blocks_from(sequence).first()?));
        let Some(located) = located.filter(|located| located.block.sequences.start <= sequence)
        else {
            return Ok(None);
        };
        let floors = Arc::clone(&log.floors);
        drop(log);
        let entries = &self.decoded(&located)?.entries;
        Ok(wanted(entries.get(entries.partition_point(|entry| entry.end() <= sequence)), &floors))
    }

    pub fn find_time(&self, arrival_us: i64) -> Result<u64, Fault> {
        let log = self.log.read();
        let located = log.segments.iter().find_map(|segment| {
            let blocks = &segment.index.blocks;
            blocks.last().filter(|last| last.last_arrival_us >= arrival_us)?;
            segment.locate(&blocks[blocks.partition_point(|it| it.last_arrival_us < arrival_us)])
        });
        let Some(located) = located else { return Ok(log.end.sequence) };
        drop(log);
        let Decoded { entries, lost } = &*self.decoded(&located)?;
        let later = entries.iter().find(|entry| entry.arrival_us >= arrival_us);
        let sequence = later.map_or(located.block.sequences.end, |entry| entry.sequence);
        // Lost events just before it may have been in time, so the reader should hear of them.
        Ok(lost.iter().find(|lost| lost.end == sequence).map_or(sequence, |lost| lost.start))
    }

    fn decoded(&self, located: &Located) -> Result<Arc<Decoded>, Fault> {
        let key = (located.segment, located.block.bytes.clone());
        if let Some(decoded) = self.blocks.lock().get(&key) {
            return Ok(decoded);
        }
        let mut entries = Vec::new();
        let lost = self.each_piece(located, |piece| {
            entries.push(Arc::new(piece.to_entry()?));
            Some(())
        })?;
        let decoded = Arc::new(Decoded { entries, lost });
        self.blocks.lock().insert(key, &decoded, self.options.decoded_bytes);
        Ok(decoded)
    }

    /// Shows `visit` a block's good pieces. Reports any damage, and gives the sequences that it took.
    pub fn each_piece(
        &self,
        Located { segment, file, block }: &Located,
        mut visit: impl FnMut(Piece<'_>) -> Option<()>,
    ) -> Result<Vec<Range<u64>>, Fault> {
        let mut bytes = file.read(block.bytes.clone())?;
        bytes.resize((block.bytes.end - block.bytes.start) as usize, 0);
        let mut runs = Runs::new(self.identity.incarnation);
        let mut losses = Losses::new(file, block.sequences.start);
        for stretch in Salt::new(self.salt, *segment).stretches(&bytes, block.bytes.start) {
            let is_good = stretch.payload.is_some_and(|payload| {
                let each = |piece: Piece<'_>| visit(piece).map(|()| losses.pass(&piece));
                !stretch.may_be(ENTRIES) || each_piece(payload, &mut runs, each).is_some()
            });
            if !is_good {
                losses.add(&stretch);
            }
        }
        let damage = losses.finish(block.sequences.end);
        let lost = damage.iter().filter_map(|damage| damage.sequences.clone()).collect();
        damage.into_iter().for_each(|damage| self.condemn(*segment, damage));
        Ok(lost)
    }

    /// Reads all of a sealed segment, so that damage is known before the file is given up.
    pub fn verify(&self, segment: &Segment) {
        let Segment { id, file: Some(file), index, is_damaged: false, .. } = segment else {
            return;
        };
        let damage = |bytes, cause: &str| self.folder.damage(&id.log_name(), bytes, cause);
        let read_all = || {
            if index.length > 0 && file.read(0..SEGMENT_HEADER_BYTES)? != segment_header(*id) {
                self.condemn(*id, damage(Some(0..SEGMENT_HEADER_BYTES), BAD_HEADER));
            }
            // Each block is widened to take in the edits before it.
            let ends = index.blocks.iter().map(|block| (block.bytes.end, block.sequences.end));
            let (mut offset, mut sequence) = (SEGMENT_HEADER_BYTES, index.sequences.start);
            for (end, until) in ends.chain([(index.length, index.sequences.end)]) {
                let (bytes, sequences) = (offset..end.max(offset), sequence..until);
                let block = Block { bytes, sequences, last_arrival_us: 0 };
                self.each_piece(
                    &Located { segment: *id, file: file.clone(), block },
                    |_| Some(()),
                )?;
                (offset, sequence) = (end, until);
            }
            Ok::<_, Fault>(())
        };
        if let Err(fault) = read_all() {
            self.condemn(*id, damage(None, &fault.to_string()));
        }
    }

    /// Reports damage, and sees that the segment is never rewritten or deleted.
    fn condemn(&self, id: SegmentId, damage: Damage) {
        if let Some(segment) = self.log.write().segment_mut(id)
            && !std::mem::replace(&mut segment.is_damaged, true)
        {
            self.is_manifest_due.store(true, Relaxed);
        }
        self.report(damage);
    }
}
