//! What is known of a segment without reading it: where its events are, and whose they are.

use super::piece::Piece;
use crate::ChannelId;
use std::collections::BTreeMap;
use std::ops::{AddAssign, Range, Sub};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Index {
    /// Up to the end of the last commit.
    pub length: u64,
    /// Has all of its events, and starts where the segment before it ended.
    pub sequences: Range<u64>,
    /// Up to the end of the last commit that has edits, or 0.
    pub edits_end: u64,
    /// What the frames of entries take.
    pub entries_bytes: u64,
    pub blocks: Vec<Block>,
    pub tallies: BTreeMap<ChannelId, Tally>,
}

/// Neighbouring frames that are read as one. The first and the last are of entries.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Block {
    pub bytes: Range<u64>,
    pub sequences: Range<u64>,
    pub last_arrival_us: i64,
}

impl Block {
    /// Notes a piece in the block of its frame, which is `None` before the first.
    #[inline]
    pub fn extend(frame: &mut Option<Self>, bytes: &Range<u64>, piece: &Piece<'_>) {
        let from = frame.as_ref().map_or(piece.sequence, |frame| frame.sequences.start);
        let (bytes, sequences) = (bytes.clone(), from..piece.end());
        *frame = Some(Self { bytes, sequences, last_arrival_us: piece.arrival_us });
    }
}

/// One channel's events in one segment, kept or not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tally {
    pub amount: Amount,
    pub sequences: Range<u64>,
    /// The first sequence of the last entry.
    pub last_entry: u64,
    pub first_arrival_us: i64,
    pub last_arrival_us: i64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Amount {
    pub events: u64,
    /// Of their records.
    pub bytes: u64,
}

impl Amount {
    pub fn of(piece: &Piece<'_>) -> Self {
        Self { events: piece.count, bytes: piece.records.len() as u64 }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, more: Self) {
        self.events += more.events;
        self.bytes += more.bytes;
    }
}

/// It stops at zero, since damage can take events that were counted.
impl Sub for Amount {
    type Output = Self;

    fn sub(self, less: Self) -> Self {
        let events = self.events.saturating_sub(less.events);
        Self { events, bytes: self.bytes.saturating_sub(less.bytes) }
    }
}

impl Index {
    pub fn empty(length: u64, sequence: u64) -> Self {
        Self { length, sequences: sequence..sequence, ..Self::default() }
    }

    pub fn add_piece(&mut self, piece: &Piece<'_>) {
        let tally = self.tallies.entry(piece.terms.channel).or_insert_with(|| Tally {
            amount: Amount::default(),
            sequences: piece.sequence..piece.sequence,
            last_entry: piece.sequence,
            first_arrival_us: piece.arrival_us,
            last_arrival_us: piece.arrival_us,
        });
        tally.amount += Amount::of(piece);
        (tally.sequences.end, tally.last_arrival_us) = (piece.end(), piece.arrival_us);
        if !piece.continues {
            tally.last_entry = piece.sequence;
        }
        self.sequences.end = piece.end();
    }

    /// Small frames share a block, so the index grows with the bytes and not with the commits.
    pub fn add_frame(&mut self, frame: Block, block_bytes: usize) {
        self.entries_bytes += frame.bytes.end - frame.bytes.start;
        match self.blocks.last_mut() {
            Some(last) if frame.bytes.end - last.bytes.start <= block_bytes as u64 => {
                (last.bytes.end, last.sequences.end) = (frame.bytes.end, frame.sequences.end);
                last.last_arrival_us = frame.last_arrival_us;
            }
            _ => self.blocks.push(frame),
        }
    }

    /// The blocks that have events from this sequence on.
    pub fn blocks_from(&self, sequence: u64) -> &[Block] {
        &self.blocks[self.blocks.partition_point(|block| block.sequences.end <= sequence)..]
    }
}
