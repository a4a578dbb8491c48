//! Reads a whole segment, to index it and to tell a torn tail from damage.
//!
//! A commit starts only once the one before it is synced. So bad bytes are a torn tail only in the
//! log's last commit, and only if nothing else says that they had been synced.

use super::folder::{File, SegmentId};
use super::format::frame::{self, EDITS, ENDS_COMMIT, ENTRIES, SPARE_EDITS};
use super::format::frame::{SEGMENT_HEADER_BYTES, Salt, Stretch};
use super::format::gist::Gist;
use super::format::index::{Block, Index};
use super::format::piece::{Piece, Runs, each_piece};
use super::log::Segment;
use super::replay::{MAYBE_LOST, Replay};
use super::{Options, TornTail};
use crate::{Damage, End, Fault};
use std::ops::Range;
use std::sync::Arc;

pub const BAD_HEADER: &str = "its header is not what was written";

/// Works out which sequences lay in damaged bytes, from the good pieces on either side.
#[derive(Debug)]
pub struct Losses<'a> {
    file: &'a File,
    damage: Vec<Damage>,
    /// The damage from this index on has had no good piece after it.
    open_from: usize,
    sequence: u64,
}

impl<'a> Losses<'a> {
    pub fn new(file: &'a File, sequence: u64) -> Self {
        Self { file, damage: Vec::new(), open_from: 0, sequence }
    }

    fn note(&mut self, bytes: Range<u64>, cause: &str, may_have_events: bool) {
        let (file, cause) = (self.file.path.to_string(), cause.into());
        let sequences = may_have_events.then_some(self.sequence..self.sequence);
        self.damage.push(Damage { file, bytes: Some(bytes), sequences, cause });
    }

    pub fn add(&mut self, stretch: &Stretch<'_>) {
        let cause = match (stretch.may_be(ENTRIES), stretch.may_be(EDITS)) {
            (true, true) => "there is no frame that passes its checksum",
            (true, false) => "a frame of events fails its checksum",
            (false, _) => "a frame of edits to tables fails its checksum",
        };
        self.note(stretch.bytes.clone(), cause, stretch.may_be(ENTRIES));
    }

    /// Adds to the cause of the latest damage.
    fn explain(&mut self, more: &str) {
        if let Some(damage) = self.damage.last_mut() {
            damage.cause += more;
        }
    }

    #[inline]
    pub fn pass(&mut self, piece: &Piece<'_>) {
        self.close(piece.sequence);
        self.sequence = piece.end();
    }

    fn close(&mut self, until: u64) {
        for damage in &mut self.damage[self.open_from..] {
            let lost = damage.sequences.take().map(|lost| lost.start..until);
            damage.sequences = lost.filter(|lost| !lost.is_empty());
        }
        self.open_from = self.damage.len();
    }

    pub fn finish(mut self, until: u64) -> Vec<Damage> {
        self.close(until);
        self.damage
    }
}

/// A segment's file, and what else is known of it.
#[derive(Debug)]
pub struct Survey<'a> {
    pub id: SegmentId,
    pub file: &'a File,
    pub salt: u64,
    pub options: &'a Options,
    pub is_last: bool,
    /// So much of it had been synced for certain.
    pub synced_bytes: u64,
    /// Those of its first `listed_bytes`.
    pub sequences: Range<u64>,
    pub listed_bytes: u64,
    /// The sequence that events may have come to since the manifest was saved.
    pub reach: u64,
    /// A checkpoint has the edits of so much of it.
    pub checkpointed_bytes: u64,
}

#[derive(Debug)]
pub struct Surveyed {
    pub segment: Segment,
    pub end: End,
    pub damage: Vec<Damage>,
    pub torn: Option<TornTail>,
    /// The last commit, unless it is known to be synced.
    pub doubtful: Range<u64>,
}

impl Survey<'_> {
    /// Shows `apply` each commit's edits, as [`Replay`] does.
    pub fn run(&self, apply: impl FnMut(&[u8], u64)) -> Result<Surveyed, Fault> {
        let bytes = self.file.read_all()?;
        let (header, frames) = bytes.split_at(bytes.len().min(SEGMENT_HEADER_BYTES as usize));
        let salt = Salt::new(self.salt, self.id);
        let stretches: Vec<_> = salt.stretches(frames, SEGMENT_HEADER_BYTES).collect();
        let file_bytes = bytes.len() as u64;
        let length =
            if self.is_last { self.whole_bytes(&stretches, file_bytes) } else { file_bytes };

        let mut losses = Losses::new(self.file, self.sequences.start);
        if length > 0 && header != frame::segment_header(self.id) {
            losses.note(0..SEGMENT_HEADER_BYTES, BAD_HEADER, false);
        }
        let mut index = Index::empty(length, self.sequences.start);
        let (mut gist, mut runs) = (Gist::new(self.options.segment_bytes), Runs::new(0));
        let (mut end, mut last_commit) = (End::default(), length);
        let mut replay = Replay::new(apply, self.checkpointed_bytes);
        let kept = stretches.iter().take_while(|stretch| stretch.bytes.start < length);
        for (at, stretch) in kept.enumerate() {
            replay.pass(stretch);
            if let Some(header) = stretch.header {
                (end, last_commit) = (header.end, header.commit_offset);
            }
            if stretch.may_be(EDITS) || stretch.may_be(SPARE_EDITS) {
                index.edits_end = stretch.bytes.end.min(length);
            }
            match stretch.payload {
                Some(payload) if stretch.may_be(ENTRIES) => {
                    let mut frame: Option<Block> = None;
                    let outcome = each_piece(payload, &mut runs, |piece| {
                        gist.add(&piece.batch()?, &piece.run.origin.id_prefix, piece.number);
                        index.add_piece(&piece);
                        losses.pass(&piece);
                        Block::extend(&mut frame, &stretch.bytes, &piece);
                        Some(())
                    });
                    frame.into_iter().for_each(|it| index.add_frame(it, self.options.frame_bytes));
                    if outcome.is_none() {
                        losses.add(stretch);
                    }
                }
                Some(_) => {}
                None => {
                    let bytes = stretch.bytes.start..stretch.bytes.end.min(length);
                    let damaged = Stretch { bytes, ..*stretch };
                    losses.add(&damaged);
                    losses.explain(replay.loss(&damaged, stretches.get(at + 1)));
                }
            }
        }
        replay.finish();
        let had_bytes = if self.is_last { self.synced_bytes } else { self.listed_bytes };
        if length < had_bytes {
            losses.note(length..had_bytes, "it is shorter than it was", true);
            losses.explain(MAYBE_LOST);
            // So that the next start sees it too.
            (index.length, index.edits_end) = (had_bytes, had_bytes);
        }

        // No good piece bounds damage at the very end. The manifest may, and otherwise an `End` does.
        let mut until = index.sequences.end;
        if losses.open_from < losses.damage.len() {
            until = until.max(self.sequences.end);
            if self.is_last && length < had_bytes {
                until = until.max(self.reach);
            }
            let witness = stretches.iter().rev().find_map(|stretch| stretch.header);
            if let Some(header) = witness.filter(|it| it.commit_offset >= self.listed_bytes) {
                until = until.max(header.end.sequence);
            }
        }
        (index.sequences.end, end.sequence) = (until, end.sequence.max(until));
        let damage = losses.finish(until);
        let segment = Segment {
            id: self.id,
            file: Some(self.file.clone()),
            index,
            gist: Arc::new(gist.into()),
            lost: damage.iter().filter_map(|damage| damage.sequences.clone()).collect(),
            is_damaged: !damage.is_empty(),
            last_arrival_us: end.arrival_us,
            ..Segment::default()
        };
        let doubtful = last_commit.max(self.synced_bytes).min(length)..length;
        Ok(Surveyed { segment, end, damage, doubtful, torn: self.torn_tail(&bytes, length) })
    }

    /// Where the last whole commit of the log's last segment ends.
    fn whole_bytes(&self, stretches: &[Stretch<'_>], file_bytes: u64) -> u64 {
        if file_bytes < SEGMENT_HEADER_BYTES {
            return 0;
        }
        let last = stretches.iter().rev().find_map(|stretch| stretch.header);
        let mut proven = last.map_or(SEGMENT_HEADER_BYTES, |header| header.commit_offset);
        // A file that was cut short has a torn tail, however much it once had.
        if file_bytes >= self.synced_bytes {
            proven = proven.max(self.synced_bytes);
        }
        let rest = &stretches[stretches.partition_point(|stretch| stretch.bytes.end <= proven)..];
        let mut good = rest.iter().take_while(|stretch| stretch.payload.is_some());
        good.find(|stretch| stretch.has_flag(ENDS_COMMIT)).map_or(proven, |last| last.bytes.end)
    }

    fn torn_tail(&self, bytes: &[u8], length: u64) -> Option<TornTail> {
        // Zeros that were written ahead are no tear.
        let used = bytes[length as usize..].iter().rposition(|&byte| byte != 0);
        let end = (length + used.map_or(0, |last| last as u64 + 1)).max(self.synced_bytes);
        let (file, was_synced) = (self.file.path.to_string(), length < self.synced_bytes);
        (self.is_last && end > length).then_some(TornTail { file, bytes: length..end, was_synced })
    }
}
