//! What a session that fell behind is owed: for each stretch of the log, a count of its matches.
//!
//! The events themselves are found again in the log. The counts are for when the log has dropped
//! them, since they can't be matched then. A stretch is given up whole, so its count stays exact.

use crate::parcel::Hit;
use hashbrown::HashMap;
use std::collections::VecDeque;
use std::ops::Range;
use tidings_store::Entry;

/// The most that is skipped although the log still has it, unless stretches were merged.
const STRETCH_BYTES: u64 = 1 << 20;
/// Past either of these, the two oldest stretches become one.
const STRETCHES_MAX: usize = 1024;
const COUNTS_MAX: usize = 500_000;

/// Events by version.
pub(crate) type Counts = HashMap<u32, u64>;

#[derive(Debug)]
struct Stretch {
    sequences: Range<u64>,
    offset_bytes: u64,
    counts: Counts,
}

#[derive(Debug, Default)]
pub(crate) struct Backlog {
    stretches: VecDeque<Stretch>,
}

fn add_all(counts: &mut Counts, more: impl IntoIterator<Item = (u32, u64)>) {
    for (version, count) in more {
        *counts.entry(version).or_default() += count;
    }
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    pub fn add(
        &mut self,
        entry: &Entry,
        offset_bytes: u64,
        matches: impl Iterator<Item = (u32, u64)>,
    ) {
        if self
            .stretches
            .back()
            .is_none_or(|last| offset_bytes >= last.offset_bytes + STRETCH_BYTES)
        {
            self.make_room();
            let sequences = entry.sequence..entry.sequence;
            self.stretches.push_back(Stretch { sequences, offset_bytes, counts: Counts::new() });
        }
        if let Some(last) = self.stretches.back_mut() {
            last.sequences.end = entry.end();
            add_all(&mut last.counts, matches);
        }
    }

    fn make_room(&mut self) {
        let counts = |stretches: &VecDeque<Stretch>| {
            stretches.iter().map(|one| one.counts.len()).sum::<usize>()
        };
        while (self.stretches.len() >= STRETCHES_MAX || counts(&self.stretches) > COUNTS_MAX)
            && let Some(second) = self.stretches.remove(1)
        {
            self.stretches[0].sequences.end = second.sequences.end;
            add_all(&mut self.stretches[0].counts, second.counts);
        }
    }

    /// The sequences to look through next.
    pub fn front(&self) -> Option<Range<u64>> {
        self.stretches.front().map(|stretch| stretch.sequences.clone())
    }

    /// Notes that the front was looked through up to `next`, and had these hits.
    pub fn advance(&mut self, next: u64, hits: &[Hit]) {
        let Some(front) = self.stretches.front_mut() else { return };
        front.sequences.start = next;
        for hit in hits {
            front.counts.entry(hit.version).and_modify(|count| *count = count.saturating_sub(1));
        }
        self.stretches.pop_front_if(|front| front.sequences.is_empty());
    }

    /// Gives up each stretch that starts before `first`. Gives their counts, and where they ended.
    pub fn give_up_before(&mut self, first: u64) -> (Counts, u64) {
        let (mut missed, mut end) = (Counts::new(), first);
        while let Some(lost) = self.stretches.pop_front_if(|front| front.sequences.start < first) {
            add_all(&mut missed, lost.counts);
            end = lost.sequences.end;
        }
        (missed, end)
    }
}
