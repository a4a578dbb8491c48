//! One batch's matches, sorted by session, so that each session's lock is taken once for all of it.

use crate::backlog::Counts;
use crate::commit::{Commit, Member};
use crate::limits::HITS_MAX;
use crate::metrics::Metrics;
use crate::parcel::{Hit, Parcel, Source};
use std::sync::Arc;
use std::task::Waker;
use tidings_event::{Batch, Stamp};
use tidings_matcher::{Scratch, Snapshot};
use tidings_store::Entry;

/// A share keeps its room for the next batch only up to this.
const KEPT_HITS_MAX: usize = 4096;

/// One session's matches.
#[derive(Debug, Default)]
struct Share {
    hits: Vec<Hit>,
    unlisted: Counts,
}

/// A thread's working memory for publishing.
#[derive(Debug, Default)]
pub(super) struct Fanout {
    scratch: Scratch,
    /// By slot.
    shares: Vec<Share>,
    /// The slots that have any match.
    slots: Vec<u32>,
    wakers: Vec<Waker>,
}

impl Fanout {
    pub fn find(&mut self, snapshot: &Snapshot<'_>, batch: &Batch, stamp: Stamp<'_>) {
        let Self { scratch, shares, slots, .. } = self;
        for slot in slots.drain(..) {
            let share = &mut shares[slot as usize];
            share.hits.clear();
            share.hits.shrink_to(KEPT_HITS_MAX);
            share.unlisted = Counts::new();
        }
        let mut listed = 0;
        for (index, event) in batch.iter().enumerate() {
            snapshot.each_match(&event, Some(stamp.offset(index as u64)), scratch, |member| {
                let Member { slot, version } = member.into();
                if shares.len() <= slot as usize {
                    shares.resize_with(slot as usize + 1, Share::default);
                }
                let share = &mut shares[slot as usize];
                if share.hits.is_empty() && share.unlisted.is_empty() {
                    slots.push(slot);
                }
                share.hits.push(Hit { index: index as u32, version });
                listed += 1;
            });
            if listed > HITS_MAX {
                slots.iter().for_each(|slot| shares[*slot as usize].unlist());
                listed = 0;
            }
        }
    }

    pub fn offer(&mut self, commit: &Commit, entry: &Arc<Entry>, metrics: &Metrics) {
        if self.slots.is_empty() {
            return;
        }
        let parcel = Parcel::new(Arc::clone(entry), Source::Live { shared: self.slots.len() > 1 });
        for slot in &self.slots {
            let Some(outbox) = commit.outbox(*slot) else { continue };
            let share = &self.shares[*slot as usize];
            let (waker, fell_behind) = outbox.offer(&parcel, &share.hits, &share.unlisted);
            self.wakers.extend(waker);
            if fell_behind {
                metrics.fallbacks.inc();
            }
        }
    }

    /// Waking may take a system call, so it is done after the lock is given up.
    pub fn wake(&mut self) {
        self.wakers.drain(..).for_each(Waker::wake);
    }
}

impl Share {
    fn unlist(&mut self) {
        for hit in std::mem::take(&mut self.hits) {
            *self.unlisted.entry(hit.version).or_default() += 1;
        }
    }
}
