//! Finding a session's events in the log, with an index of its filters alone.

use crate::Selection;
use crate::outbox::Queue;
use crate::parcel::{Hit, Parcel, Source};
use hashbrown::HashMap;
use std::ops::Range;
use tidings_matcher::{Index, Scratch, TermId};
use tidings_store::Partition;

/// One step stops at either of these, so that other connections get their turn.
const STEP_BYTES: usize = 256 << 10;
const STEP_HITS: usize = 16 << 10;

#[derive(Debug, Default)]
pub(super) struct Scanner {
    index: Index,
    /// By version.
    terms: HashMap<u32, TermId>,
    scratch: Scratch,
}

/// How one step through the log ended.
pub(super) enum Step {
    /// The next sequence to look at.
    Reached(u64),
    /// The log has dropped everything before this sequence, and so the start of what was asked for.
    Dropped(u64),
}

impl Scanner {
    pub fn of<'a>(selections: impl IntoIterator<Item = (u32, &'a Selection)>) -> Box<Self> {
        let mut scanner = Box::<Self>::default();
        scanner.insert(selections);
        scanner
    }

    pub fn insert<'a>(&mut self, selections: impl IntoIterator<Item = (u32, &'a Selection)>) {
        self.index.change(|editor| {
            for (version, Selection { pattern, filter }) in selections {
                self.terms.insert(version, editor.insert(pattern, filter, version.into()));
            }
        });
    }

    pub fn remove(&mut self, version: u32) {
        if let Some(term) = self.terms.remove(&version) {
            self.index.change(|editor| editor.remove(term, version.into()));
        }
    }

    /// Looks at the first few of `sequences`, and queues the matches that `applies` to.
    pub fn step(
        &mut self,
        log: &dyn Partition,
        sequences: Range<u64>,
        applies: impl Fn(u32, u64) -> bool,
        queue: &mut Queue,
    ) -> Step {
        let entries = log.read(sequences.start, STEP_BYTES);
        let first = entries.first().map_or(sequences.end, |entry| entry.sequence);
        if first > sequences.start {
            return Step::Dropped(first);
        }
        let snapshot = self.index.snapshot();
        let (mut next, mut bytes, mut queued) = (sequences.start, 0, 0);
        let mut hits = Vec::new();
        for entry in entries {
            while next < sequences.end.min(entry.end())
                && bytes < STEP_BYTES
                && queued + hits.len() < STEP_HITS
            {
                let index = (next - entry.sequence) as usize;
                let stamp = entry.stamp().offset(index as u64);
                snapshot.each_match(
                    &entry.batch.event(index),
                    Some(stamp),
                    &mut self.scratch,
                    |version| {
                        if applies(version as u32, next) {
                            hits.push(Hit { index: index as u32, version: version as u32 });
                        }
                    },
                );
                bytes += entry.batch.record(index).len();
                next += 1;
            }
            if !hits.is_empty() {
                queue.push(Parcel::new(entry, Source::Log), &hits);
                queued += hits.len();
                hits.clear();
            }
        }
        Step::Reached(next)
    }
}
