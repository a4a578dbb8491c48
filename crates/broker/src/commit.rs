//! What the one lock on the way of an event guards: the log's writer, and the sessions' queues.

use crate::outbox::Outbox;
use std::sync::Arc;
use tidings_store::Writer;

/// Names one filter of one session in the index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Member {
    pub slot: u32,
    /// A subscription gets a new one each time that its filter changes.
    pub version: u32,
}

impl From<u64> for Member {
    #[inline]
    fn from(member: u64) -> Self {
        Self { slot: (member >> 32) as u32, version: member as u32 }
    }
}

impl From<Member> for u64 {
    fn from(member: Member) -> Self {
        (Self::from(member.slot) << 32) | Self::from(member.version)
    }
}

#[derive(Debug)]
pub(crate) struct Commit {
    pub writer: Box<dyn Writer>,
    /// The sequence that the next event gets.
    pub next: u64,
    /// By slot. A slot is free again only once no publisher can still have a match for it.
    outboxes: Vec<Option<Arc<Outbox>>>,
    free_slots: Vec<u32>,
    closed: bool,
}

impl Commit {
    pub fn new(writer: Box<dyn Writer>, next: u64) -> Self {
        Self { writer, next, outboxes: Vec::new(), free_slots: Vec::new(), closed: false }
    }

    /// Gives the outbox a slot.
    pub fn attach(&mut self, outbox: Arc<Outbox>) -> u32 {
        if self.closed {
            outbox.close();
        }
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.outboxes.push(None);
            self.outboxes.len() as u32 - 1
        });
        self.outboxes[slot as usize] = Some(outbox);
        slot
    }

    pub fn detach(&mut self, slot: u32) -> Option<Arc<Outbox>> {
        self.free_slots.push(slot);
        self.outboxes[slot as usize].take()
    }

    #[inline]
    pub fn outbox(&self, slot: u32) -> Option<&Outbox> {
        self.outboxes.get(slot as usize)?.as_deref()
    }

    pub fn close(&mut self) {
        self.closed = true;
        self.outboxes.iter().flatten().for_each(|outbox| outbox.close());
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }
}
