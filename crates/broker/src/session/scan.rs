//! Finding a session's events in the log, with an index of its filters alone.

use crate::parcel::Hit;
use crate::{Core, Selection};
use hashbrown::{HashMap, HashSet};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use tidings_filter::Expr;
use tidings_matcher::{Index, Scratch, TermId};
use tidings_store::{Entry, Page, Sieve};

/// One step stops at either of these, so that other connections get their turn.
const STEP_BYTES: usize = 256 << 10;
const STEP_HITS: usize = 16 << 10;

/// The next page of the log.
pub(super) fn read(core: &Core, sequences: Range<u64>, sieve: &Sieve) -> Page {
    core.log.read_past_damage(sequences, STEP_BYTES, sieve)
}

#[derive(Debug)]
pub(super) struct Scanner {
    index: Index,
    /// By version.
    terms: HashMap<u32, TermId>,
    /// The versions whose matches a backlog pins, of which the index has only the topics.
    pinned: HashSet<u32>,
    scratch: Scratch,
}

/// A match that has yet to be accepted.
pub(super) struct Candidate<'a> {
    pub entry: &'a Entry,
    pub sequence: u64,
    pub version: u32,
    /// Only its topic has been tested.
    pub needs_pin: bool,
}

impl Scanner {
    fn new(core: &Core) -> Box<Self> {
        let (terms, pinned, scratch) = Default::default();
        Box::new(Self { index: Index::with_states(core.states.clone()), terms, pinned, scratch })
    }

    /// Its filter reads state as it is now.
    pub fn for_replay(core: &Core, version: u32, wanted: &Selection) -> Box<Self> {
        let scanner = Self::new(core);
        scanner.index.change(|editor| editor.insert(&wanted.topic, &wanted.filter, version.into()));
        scanner
    }

    pub fn for_backlog<'a>(
        core: &Core,
        selections: impl IntoIterator<Item = (u32, &'a Selection)>,
    ) -> Box<Self> {
        let mut scanner = Self::new(core);
        scanner.insert(selections);
        scanner
    }

    /// Adds to a scanner for a backlog.
    pub fn insert<'a>(&mut self, selections: impl IntoIterator<Item = (u32, &'a Selection)>) {
        let everything = Arc::new(Expr::everything());
        self.index.change(|editor| {
            for (version, selection @ Selection { topic, filter, .. }) in selections {
                let is_pinned = selection.needs_pins();
                self.pinned.extend(is_pinned.then_some(version));
                let filter = if is_pinned { &everything } else { filter };
                self.terms.insert(version, editor.insert(topic, filter, version.into()));
            }
        });
    }

    pub fn remove(&mut self, version: u32) {
        self.pinned.remove(&version);
        if let Some(term) = self.terms.remove(&version) {
            self.index.change(|editor| editor.remove(term, version.into()));
        }
    }

    /// Whether an entry's first event matches.
    pub fn matches(&mut self, entry: &Entry) -> bool {
        let (event, mut is_match) = (entry.batch.event(0), false);
        let snapshot = self.index.snapshot();
        snapshot.each_match(&event, Some(entry.stamp()), &mut self.scratch, |_| is_match = true);
        is_match
    }

    /// Looks at the first few of `sequences` in `entries`, and removes the entries that it is done
    /// with. `found` gets the matches that `accepts` does. Gives the next sequence to look at.
    pub fn step(
        &mut self,
        entries: &mut VecDeque<Arc<Entry>>,
        sequences: Range<u64>,
        accepts: impl Fn(Candidate<'_>) -> bool,
        mut found: impl FnMut(&Arc<Entry>, &[Hit]),
    ) -> u64 {
        let Self { index, pinned, scratch, .. } = self;
        let snapshot = index.snapshot();
        let (mut bytes, mut looked_at, mut hits) = (0, 0, Vec::new());
        while let Some(entry) = entries.front().filter(|entry| entry.sequence < sequences.end) {
            let (mut sequence, end) =
                (sequences.start.max(entry.sequence), sequences.end.min(entry.end()));
            while sequence < end && bytes < STEP_BYTES && looked_at < STEP_HITS {
                let index = (sequence - entry.sequence) as usize;
                let stamp = entry.stamp().offset(index as u64);
                snapshot.each_match(&entry.batch.event(index), Some(stamp), scratch, |version| {
                    let version = version as u32;
                    let needs_pin = !pinned.is_empty() && pinned.contains(&version);
                    looked_at += 1;
                    if accepts(Candidate { entry, sequence, version, needs_pin }) {
                        hits.push(Hit { index: index as u32, version });
                    }
                });
                bytes += entry.batch.record(index).len();
                sequence += 1;
            }
            if !hits.is_empty() {
                found(entry, &hits);
                hits.clear();
            }
            if sequence < entry.end() {
                return sequence;
            }
            entries.pop_front();
        }
        sequences.end
    }
}
