//! Where released events wait for the patterns that they touch. It is under the commit lock, so it
//! can also say up to what time no other event will come.

use super::Sightings;
use crate::Core;
use crate::limits::INBOX_BYTES_MAX;
use crate::outage::Outages;
use std::sync::Arc;
use std::task::Waker;
use tidings_store::Entry;

#[derive(Debug, Default)]
pub(crate) struct Inbox {
    entries: Vec<(Arc<Entry>, Sightings)>,
    bytes: usize,
    /// The sequence from which it has left entries out.
    full_from: Option<u64>,
    /// The arrival of the last entry that was released, and the time of the last [`Present`].
    released_us: i64,
    present_us: i64,
    waker: Option<Waker>,
}

/// All that has been released since the last round.
#[derive(Debug)]
pub(super) struct Post {
    pub entries: Vec<(Arc<Entry>, Sightings)>,
    pub full_from: Option<u64>,
    pub present: Present,
    pub generation: u64,
    pub is_writable: bool,
    pub outages: Outages,
}

/// Every event from `sequence` on has arrived at `time_us` or later.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Present {
    pub sequence: u64,
    pub time_us: i64,
}

impl Inbox {
    /// `stored_us` is the latest arrival in the store.
    pub fn new(stored_us: i64) -> Self {
        Self { released_us: stored_us, ..Self::default() }
    }

    /// Gives the new present, which is no earlier than this time.
    pub fn move_past_released(&mut self, time_us: i64) -> i64 {
        // The last event's instant is over, even if the clock has been set back.
        self.present_us = time_us.max(self.released_us + 1);
        self.present_us
    }

    /// On a node, whose hub says what time it is.
    pub fn move_to(&mut self, time_us: i64) {
        self.present_us = self.present_us.max(time_us);
    }

    /// For events that are released unseen, since no pattern is on their topics.
    pub fn pass(&mut self, arrival_us: i64) {
        self.released_us = arrival_us;
    }

    /// Takes each entry as it is released, and gives what is then to be woken.
    #[inline]
    pub fn offer(&mut self, entry: &Arc<Entry>, sightings: Sightings) -> Option<Waker> {
        self.released_us = entry.arrival_us;
        if sightings.is_empty() {
            return None;
        }
        self.bytes += entry.size_bytes() + sightings.size_bytes();
        if self.bytes > INBOX_BYTES_MAX {
            self.full_from.get_or_insert(entry.sequence);
        } else {
            self.entries.push((Arc::clone(entry), sightings));
        }
        self.waker.take()
    }
}

impl Post {
    /// With `moves_time`, later events are made to arrive no earlier than its present.
    pub fn collect(core: &Core, moves_time: bool) -> Self {
        let (now_us, waker) = (core.now_us(), core.patterns.waker());
        let commit = &mut *core.commit.lock();
        if moves_time && core.node().is_none() {
            commit.move_time(core, now_us);
        }
        let (sequence, inbox) = (core.log.released(), &mut commit.inbox);
        let time_us = inbox.present_us.max(inbox.released_us);
        (inbox.bytes, inbox.waker) = (0, Some(waker));
        Self {
            entries: std::mem::take(&mut inbox.entries),
            full_from: inbox.full_from.take(),
            present: Present { sequence, time_us },
            generation: commit.generation,
            is_writable: commit.check_writable(None).is_ok(),
            outages: commit.outages.clone(),
        }
    }
}
