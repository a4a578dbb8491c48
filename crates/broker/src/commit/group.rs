//! The changes that share one sync, and what follows from them once they are safe.

use super::Ticket;
use super::ticket::Bell;
use crate::backlog::Counts;
use crate::cluster::{Announcement, Extra};
use crate::log::VOLATILE;
use crate::outbox::Outbox;
use crate::parcel::{Hit, Parcel, Source};
use crate::patterns::{Inbox, Sightings};
use crate::publish::Key;
use crate::{Core, network};
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use tidings_store::{Edits, Entry, Ordered, Pin};
use tokio::sync::oneshot;

/// After a burst, a group keeps room for no more hits than this.
const KEPT_HITS_MAX: usize = 64 << 10;

#[derive(Debug)]
pub(crate) struct Group {
    /// What the store is to get.
    pub entries: Vec<Arc<Entry>>,
    pub deposits: Vec<Ordered>,
    pub edits: Edits,
    /// The idempotency keys that are void if the group fails.
    pub keys: Vec<Key>,
    /// It has events that nobody may see before the sync, and so nobody may see later ones.
    pub holds_back: bool,
    /// Somebody has its ticket.
    pub(super) is_awaited: bool,
    pub(super) ticket: Ticket,
    steps: Vec<Step>,
    shares: Vec<Share>,
    hits: Vec<Hit>,
}

/// What sessions get, in the order of the log.
#[derive(Debug)]
enum Step {
    /// With the number of `shares` that are of it.
    Events {
        entry: Arc<Entry>,
        offset_bytes: u64,
        shares: usize,
        sightings: Sightings,
        extra: Option<Box<Extra>>,
    },
    /// Events that this broker has not seen, and that none of its subscriptions wants.
    Unseen(Box<Announcement>),
    Fence(Fence),
}

/// One session's part of an entry.
#[derive(Debug)]
struct Share {
    outbox: Arc<Outbox>,
    hits: Range<usize>,
    unlisted: Counts,
}

/// The place where one version of a live subscription starts.
#[derive(Debug)]
pub(crate) struct Fence {
    pub outbox: Arc<Outbox>,
    pub version: u32,
    pub replaces: Option<u32>,
    pub sequence: u64,
    /// Gets `sequence`, once all the events before it have been released.
    pub started: oneshot::Sender<u64>,
}

impl Group {
    pub(super) fn new(bell: &Arc<Bell>) -> Self {
        let (entries, deposits, edits, keys, steps, shares, hits) = Default::default();
        let (holds_back, is_awaited, ticket) = (false, false, Ticket::new(bell));
        Self { entries, deposits, edits, keys, holds_back, is_awaited, ticket, steps, shares, hits }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.is_awaited && !self.needs_writing() && self.steps.is_empty()
    }

    pub(super) fn needs_writing(&self) -> bool {
        !self.entries.is_empty() || !self.deposits.is_empty() || !self.edits.is_empty()
    }

    pub fn ticket(&mut self) -> Ticket {
        self.is_awaited = true;
        self.ticket.clone()
    }

    /// The ticket, for one who doesn't mind if the sync is a while in coming.
    pub fn idle_ticket(&self) -> Ticket {
        self.ticket.clone()
    }

    #[inline]
    pub fn push_events<'a>(
        &mut self,
        entry: Entry,
        (offset_bytes, extra): (u64, Option<Box<Extra>>),
        sightings: Sightings,
        shares: impl Iterator<Item = (&'a Arc<Outbox>, &'a [Hit], Counts)>,
    ) {
        let before = self.shares.len();
        for (outbox, hits, unlisted) in shares {
            let range = self.hits.len()..self.hits.len() + hits.len();
            self.hits.extend_from_slice(hits);
            self.shares.push(Share { outbox: Arc::clone(outbox), hits: range, unlisted });
        }
        let entry = Arc::new(entry);
        if entry.terms.channel != VOLATILE {
            self.entries.push(Arc::clone(&entry));
        }
        let shares = self.shares.len() - before;
        self.steps.push(Step::Events { entry, offset_bytes, shares, sightings, extra });
    }

    /// With a pin, the store is to get it.
    pub(super) fn push_unseen(&mut self, announced: Announcement, pin: Option<Pin>) {
        let Announcement { ref deposit, sequence, arrival_us, .. } = announced;
        let ordered = |pin| Ordered { deposit: deposit.clone(), sequence, arrival_us, pin };
        self.deposits.extend(pin.map(ordered));
        self.steps.push(Step::Unseen(announced.into()));
    }

    pub fn push_fence(&mut self, fence: Fence) {
        self.steps.push(Step::Fence(fence));
    }

    /// Throws away its events, so that releasing it only passes its fences.
    pub(super) fn drop_events(&mut self) {
        self.steps.retain(|step| matches!(step, Step::Fence(_)));
    }

    /// Hands the sessions and the patterns its events, which are all those before the sequence `end`.
    pub(super) fn release(
        &mut self,
        core: &Core,
        end: u64,
        inbox: &mut Inbox,
        wakers: &mut Vec<Waker>,
    ) {
        let (mut rest, mut count, mut bytes) = (&self.shares[..], 0, 0);
        for step in &self.steps {
            if let Step::Events { entry, .. } = step {
                (count, bytes) = (count + entry.batch.len(), bytes + entry.batch.records().len());
                if entry.terms.channel == VOLATILE {
                    core.log.keep_volatile(Arc::clone(entry));
                }
                if entry.terms.passage.is_some() && core.node().is_none() {
                    wakers.extend(core.network.offer(entry));
                }
            } else if let Step::Unseen(announced) = step {
                count += announced.deposit.events as usize;
                bytes += announced.deposit.bytes as usize;
            }
        }
        // First, so that whoever is handed an event finds it in the log, and can resume from it.
        core.log.release_until(end);
        if let Some(hub) = core.hub() {
            let (mut entries, mut deposits) = (Vec::new(), Vec::new());
            self.steps.iter_mut().for_each(|step| match step {
                Step::Events { entry, extra, .. } => {
                    entries.push((Arc::clone(entry), extra.take()))
                }
                Step::Unseen(announced) => deposits.push(Announcement::clone(announced)),
                Step::Fence(_) => {}
            });
            hub.released(entries, deposits, end);
        }
        for step in self.steps.drain(..) {
            match step {
                Step::Events { entry, offset_bytes, shares, sightings, .. } => {
                    wakers.extend(inbox.offer(&entry, sightings));
                    if shares == 0 {
                        continue;
                    }
                    let source = if network::is_gap(&entry) {
                        Source::Gap
                    } else {
                        Source::Live { shared: shares > 1 }
                    };
                    let parcel = Parcel::new(entry, source);
                    for share in rest.split_off(..shares).unwrap_or_default() {
                        let hits = &self.hits[share.hits.clone()];
                        let (waker, fell_behind) =
                            share.outbox.offer(&parcel, offset_bytes, hits, &share.unlisted);
                        wakers.extend(waker);
                        if fell_behind {
                            core.metrics.fallbacks.inc();
                        }
                    }
                }
                Step::Unseen(announced) => inbox.pass(announced.arrival_us),
                Step::Fence(Fence { outbox, version, replaces, sequence, started }) => {
                    outbox.start_counting(version, replaces);
                    // A session that has gone meanwhile has sent a `Close`, which removes its filters.
                    let _ = started.send(sequence);
                }
            }
        }
        self.shares.clear();
        self.hits.clear();
        self.hits.shrink_to(KEPT_HITS_MAX);
        core.metrics.published.inc_by(count as u64);
        core.metrics.published_bytes.inc_by(bytes as u64);
    }
}
