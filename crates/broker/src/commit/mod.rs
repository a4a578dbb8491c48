//! What the one lock on the way of an event guards: the order of all changes, and the group of them
//! that waits for the next sync.
//!
//! A volatile event needs no sync, but keeps its place: it is released at once only if no earlier
//! event is still waiting.

mod flush;
mod group;
mod outboxes;
mod relay;
mod ticket;

pub(crate) use flush::{begin, flush, probe, wait};
pub(crate) use group::{Fence, Group};
pub(crate) use outboxes::Member;
pub(crate) use relay::{propose, resume, suspend};
pub(crate) use ticket::Bell;
pub use ticket::{Answer, Pending, Ticket};

use crate::cluster::{Announcement, Extra};
use crate::outage::Outages;
use crate::patterns::Inbox;
use crate::publish::{Fanout, KeyMemory};
use crate::{Core, Error};
use outboxes::Outboxes;
use std::sync::Arc;
use std::task::Waker;
use tidings_store::{End, Entry, Fault, Pin};

/// Volatile events use sequences that the store never hears of. So each run starts this far past the
/// store's end, and tells the store how far it has come long before it has used so many.
const RUN_SEQUENCES: u64 = 1 << 32;

pub(crate) fn first_sequence(stored: End) -> u64 {
    if stored.sequence == 0 { 1 } else { stored.sequence + RUN_SEQUENCES }
}

#[derive(Debug)]
pub(crate) struct Commit {
    /// The sequence that the next event gets, and the latest arrival.
    pub end: End,
    /// What the store has of all that came before this is complete.
    pub written: End,
    /// The size of all entries so far.
    pub offset_bytes: u64,
    pub open: Group,
    /// Of the group that is being written: its ticket, and whether later events wait for it.
    syncing: Option<(Ticket, bool)>,
    /// While the store takes no commits, why.
    refusal: Option<Fault>,
    /// Changes whenever staged changes are thrown away, and when changes are taken again. Whatever
    /// was worked out from staged changes is good only while this stays the same.
    pub generation: u64,
    pub keys: KeyMemory,
    pub outboxes: Outboxes,
    pub inbox: Inbox,
    pub outages: Outages,
    pub bell: Arc<Bell>,
    is_closed: bool,
    relay: relay::Relay,
}

impl Commit {
    pub fn new(stored: End, keys: KeyMemory) -> Self {
        let bell = Arc::default();
        Self {
            end: End { sequence: first_sequence(stored), ..stored },
            written: stored,
            offset_bytes: 0,
            open: Group::new(&bell),
            syncing: None,
            refusal: None,
            generation: 0,
            keys,
            outboxes: Outboxes::default(),
            inbox: Inbox::new(stored.arrival_us),
            outages: Outages::default(),
            bell,
            is_closed: false,
            relay: Default::default(),
        }
    }

    /// A node takes no sequences of its own, and no changes until it has a hub.
    pub fn of_node(stored: End, keys: KeyMemory) -> Self {
        Self { end: stored, refusal: Some(relay::lost()), ..Self::new(stored, keys) }
    }

    /// Adds an entry to the open group, with what was found for it as a part.
    #[inline]
    pub fn add_entry(
        &mut self,
        entry: Entry,
        fanout: &mut Fanout,
        part: usize,
        extra: Option<Box<Extra>>,
    ) {
        let offset_bytes = self.offset_bytes;
        self.offset_bytes += entry.size_bytes() as u64;
        let (outboxes, sightings) = (&self.outboxes, fanout.take_sightings(part));
        let shares = fanout
            .shares(part)
            .filter_map(|(slot, hits, more)| Some((outboxes.get(slot)?, hits, more)));
        self.open.push_events(entry, (offset_bytes, extra), sightings, shares);
    }

    /// On a hub: adds a node's deposit to the open group.
    pub fn add_deposit(&mut self, announced: Announcement, pin: Pin) {
        self.end = End { sequence: announced.end(), arrival_us: announced.arrival_us };
        self.open.holds_back = true;
        self.open.push_unseen(announced, Some(pin));
    }

    /// If no event is waiting for a sync, has later ones arrive no earlier than the time that this gives.
    pub fn move_time(&mut self, core: &Core, now_us: i64) -> Option<i64> {
        (core.log.released() == self.end.sequence).then(|| {
            self.end.arrival_us = self.inbox.move_past_released(now_us.max(self.end.arrival_us));
            self.end.arrival_us
        })
    }

    pub fn is_fenced(&self) -> bool {
        self.refusal == Some(Fault::Fenced)
    }

    /// Whether something that needs a sync, and was worked out in `generation`, can be staged.
    pub fn check_writable(&self, generation: Option<u64>) -> Result<(), Error> {
        match &self.refusal {
            _ if self.is_closed => Err(Error::Unavailable),
            Some(fault) => Err(fault.clone().into()),
            None if generation.is_some_and(|known| known != self.generation) => {
                Err(Fault::Io("the disk failed during this request; send it again".into()).into())
            }
            None => Ok(()),
        }
    }

    pub fn is_refusing(&self) -> bool {
        self.refusal.is_some()
    }

    /// Is done once all that has been staged so far is written and released.
    pub fn barrier(&mut self) -> Ticket {
        match &self.syncing {
            _ if !self.open.is_empty() || self.has_proposals() => self.open.ticket(),
            Some((ticket, _)) => ticket.clone(),
            None => Ticket::default(),
        }
    }

    /// Whether an event that is staged now has to wait for a sync.
    #[inline]
    pub fn is_holding_back(&self) -> bool {
        self.open.holds_back || matches!(self.syncing, Some((_, true)))
    }

    /// Releases what was staged, unless it has to wait for a sync. Gives whether it did.
    #[inline]
    pub fn release_if_free(&mut self, core: &Core, wakers: &mut Vec<Waker>) -> bool {
        let is_free = !self.is_holding_back();
        if is_free {
            self.open.release(core, self.end.sequence, &mut self.inbox, wakers);
        }
        is_free
    }

    /// Whether the store must be told how far the sequences have come.
    pub fn is_far_ahead(&self) -> bool {
        self.end.sequence - self.written.sequence > RUN_SEQUENCES / 4
    }

    pub fn refuse_changes(&mut self) {
        self.is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }
}
