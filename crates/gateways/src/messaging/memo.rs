//! Neighbouring events mostly differ only in their bodies, and then so do their frames.

use tidings_broker::Delivery;

/// The frame that an event got, but for its body and its length.
#[derive(Debug, Default)]
pub struct Memo {
    /// The event's. It is empty if there is no memo.
    head: Vec<u8>,
    subscription: u32,
    is_of_any_use: bool,
    pub frame: Vec<u8>,
}

impl Memo {
    /// The body of an event that the frame fits, and the subscription that it is for.
    #[inline(always)]
    pub fn fit<'a>(&self, delivery: &Delivery<'a>) -> Option<(u32, &'a [u8])> {
        let is_for_same = matches!(delivery.subscriptions, [id] if *id == self.subscription)
            && !self.head.is_empty();
        Some((self.subscription, is_for_same.then(|| delivery.body_after(&self.head))??))
    }

    #[inline]
    pub fn forget(&mut self) {
        self.head.clear();
    }

    /// Has it fit events like this one. A write's first event gets no memo, since it is often the last.
    #[inline]
    pub fn keep(&mut self, delivery: &Delivery<'_>, frame: impl FnOnce(&mut Vec<u8>)) {
        if std::mem::replace(&mut self.is_of_any_use, true)
            && let ([subscription], Some((head, _))) = (delivery.subscriptions, delivery.parts())
        {
            self.subscription = *subscription;
            head.clone_into(&mut self.head);
            self.frame.clear();
            frame(&mut self.frame);
        }
    }
}
