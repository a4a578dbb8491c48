//! The log as readers see it: whole commits that are durable.

use super::cache::Recent;
use super::folder::{File, SegmentId};
use super::format::Place;
use super::format::gist::Gist;
use super::format::index::{Amount, Index};
use super::format::manifest::{Floors, Listed, Manifest, kept};
use crate::{End, Holding, Holdings};
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;

#[derive(Debug, Default)]
pub struct Log {
    /// In order. Commits go to the last, and the others are *sealed*.
    pub segments: Vec<Segment>,
    pub recent: Recent,
    /// These are always in the manifest before they are here.
    pub floors: Arc<Floors>,
    pub holdings: Arc<Holdings>,
    pub end: End,
    pub epoch: u64,
    pub is_closed: bool,
    /// Some edits before this have been deleted.
    pub edits_from: Place,
}

#[derive(Debug, Clone, Default)]
pub struct Segment {
    pub id: SegmentId,
    /// `None` if it is missing.
    pub file: Option<File>,
    pub index: Index,
    /// It may know of more events than the index does, and never of fewer.
    pub gist: Arc<Mutex<Gist>>,
    /// Sequences that damage had taken when the index was made.
    pub lost: Vec<Range<u64>>,
    pub is_damaged: bool,
    /// None of its events arrived later.
    pub last_arrival_us: i64,
    /// Of its summary file, or 0 while there is none.
    pub summary_bytes: u64,
    /// These two follow from the floors: see [`Self::weigh`].
    pub kept_from: u64,
    pub gone_bytes: u64,
}

impl Segment {
    pub fn end(&self) -> Place {
        Place { segment: self.id.number, offset: self.index.length }
    }

    /// A checkpoint must have come this far before the segment can go.
    pub fn edits_end(&self) -> Place {
        match self.index.edits_end {
            0 => Place::default(),
            offset => Place { segment: self.id.number, offset },
        }
    }

    /// Works out where its kept events start, and the size of the records that have gone.
    pub fn weigh(&mut self, floors: &Floors) {
        (self.kept_from, self.gone_bytes) = (self.index.sequences.end, 0);
        for (channel, tally) in &self.index.tallies {
            let floor = floors.get(channel);
            self.gone_bytes += (tally.amount - kept(floor, self.id, tally)).bytes;
            let from = tally.sequences.start.max(floor.map_or(0, |floor| floor.kept_from));
            if from < tally.sequences.end {
                self.kept_from = self.kept_from.min(from);
            }
        }
    }

    pub fn has_kept_events(&self) -> bool {
        self.kept_from < self.index.sequences.end
    }

    /// About the size that a rewrite would give it.
    pub fn live_bytes(&self) -> u64 {
        let all: u64 = self.index.tallies.values().map(|tally| tally.amount.bytes).sum();
        let kept = u128::from(all.saturating_sub(self.gone_bytes));
        (u128::from(self.index.entries_bytes) * kept / u128::from(all.max(1))) as u64
    }
}

impl Log {
    /// Where the segment is in the list.
    pub fn find(&self, id: SegmentId) -> Option<usize> {
        self.segments.binary_search_by_key(&id, |segment| segment.id).ok()
    }

    pub fn segment_mut(&mut self, id: SegmentId) -> Option<&mut Segment> {
        self.find(id).map(|at| &mut self.segments[at])
    }

    pub fn sealed(&self) -> &[Segment] {
        self.segments.split_last().map_or(&[], |(_, sealed)| sealed)
    }

    /// The segments that may have events from this sequence on.
    pub fn segments_from(&self, sequence: u64) -> &[Segment] {
        let before =
            self.segments.partition_point(|segment| segment.index.sequences.end <= sequence);
        &self.segments[before..]
    }

    /// Works out all that follows from the floors and the segments.
    pub fn count_holdings(&mut self) {
        let mut holdings = Holdings::new();
        for (&channel, floor) in self.floors.iter() {
            let (kept_from, dropped_until_us) = (floor.kept_from, Some(floor.dropped_until_us));
            holdings.insert(channel, Holding { kept_from, dropped_until_us, ..Holding::default() });
        }
        for segment in &mut self.segments {
            segment.weigh(&self.floors);
            for (channel, tally) in &segment.index.tallies {
                let Amount { events, bytes } = kept(self.floors.get(channel), segment.id, tally);
                let holding = holdings.entry(*channel).or_default();
                holding.events += events;
                holding.bytes += bytes;
            }
        }
        self.holdings = Arc::new(holdings);
    }

    pub fn manifest(&self, checkpoint: Place) -> Manifest {
        let listed = |segment: &Segment| Listed {
            id: segment.id,
            length: segment.index.length,
            sequences: segment.index.sequences.clone(),
            last_arrival_us: segment.last_arrival_us,
            is_damaged: segment.is_damaged,
        };
        let Self { epoch, end, is_closed, edits_from, .. } = *self;
        let (segments, floors) =
            (self.segments.iter().map(listed).collect(), (*self.floors).clone());
        Manifest { epoch, end, is_closed, checkpoint, edits_from, segments, floors }
    }
}

/// Whether retention has left an event.
#[inline]
pub fn is_kept(floors: &Floors, channel: crate::ChannelId, sequence: u64) -> bool {
    floors.get(&channel).is_none_or(|floor| sequence >= floor.kept_from)
}
