//! Finding a session's events in the log, with an index of its filters alone.

use crate::Selection;
use crate::log::Log;
use crate::outbox::Queue;
use crate::parcel::{Hit, Parcel, Source};
use hashbrown::HashMap;
use std::ops::Range;
use tidings_matcher::{Index, Scratch, TermId};
use tidings_store::{Fault, Sieve};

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

    /// Looks at the first few of `sequences`, and queues the matches that `applies` to. Gives the
    /// next sequence to look at.
    pub fn step(
        &mut self,
        log: &Log,
        sequences: Range<u64>,
        applies: impl Fn(u32, u64) -> bool,
        queue: &mut Queue,
    ) -> Result<u64, Fault> {
        let page = log.read(sequences.clone(), STEP_BYTES, &Sieve::default())?;
        let snapshot = self.index.snapshot();
        let (mut next, mut bytes, mut queued) = (sequences.start, 0, 0);
        let mut hits = Vec::new();
        for entry in page.entries {
            next = next.max(entry.sequence);
            let end = sequences.end.min(entry.end());
            while next < end && bytes < STEP_BYTES && queued + hits.len() < STEP_HITS {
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
            if next < end {
                return Ok(next);
            }
        }
        Ok(page.next)
    }
}
