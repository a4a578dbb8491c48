//! The compact WebSocket framing, for both ends. `docs/websocket.md` is its specification.

use crate::wire::{put_bytes, put_varint, take_bytes, take_text, take_varint};
use crate::{Batch, Event, Invalid, Origin, Publisher, Stamp};

/// The WebSocket subprotocol under which events are delivered in this framing.
pub const SUBPROTOCOL: &str = "tidings.compact.v1";

const PUBLISH: u8 = 1;
const DELIVER: u8 = 2;
/// In a delivery, this count of subscriptions announces a new stamp instead of an event.
const NEW_STAMP: u64 = 0;
static NOBODY: Publisher = Publisher { principal: String::new(), tenant: String::new() };
const CUT_SHORT: Invalid = Invalid::Frame("it is cut short or malformed");

/// A client's message that publishes a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Publish<'a> {
    /// Comes back in the answer.
    pub reference: u64,
    pub idempotency_key: Option<&'a str>,
    pub records: &'a [u8],
}

impl<'a> Publish<'a> {
    pub fn write(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.records.len() + 32);
        out.push(PUBLISH);
        put_varint(&mut out, self.reference);
        put_bytes(&mut out, self.idempotency_key.unwrap_or_default().as_bytes());
        out.extend_from_slice(self.records);
        out
    }

    pub fn read(mut message: &'a [u8]) -> Result<Self, Invalid> {
        if message.split_off_first() != Some(&PUBLISH) {
            return Err(Invalid::Frame("its first byte must be 1; send JSON as a text message"));
        }
        let reference = take_varint(&mut message).ok_or(CUT_SHORT)?;
        let key = take_text(&mut message).ok_or(CUT_SHORT)?;
        Ok(Self { reference, idempotency_key: (!key.is_empty()).then_some(key), records: message })
    }
}

/// Puts together the server's message that delivers events.
#[derive(Debug)]
pub struct DeliveryWriter {
    out: Vec<u8>,
    /// Of the stamp in force.
    stamped: Option<StampKey>,
}

/// Tells stamps apart. Numbers alone don't, since those of two origins can be equal. An origin goes
/// by its address, which spares comparing three texts for every event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct StampKey {
    origin_address: usize,
    number: u64,
    sequence: u64,
    time_us: i64,
    has_publisher: bool,
}

impl StampKey {
    #[inline]
    fn of(&Stamp { origin, number, sequence, time_us, publisher }: &Stamp<'_>) -> Self {
        let origin_address = std::ptr::from_ref(origin).addr();
        Self { origin_address, number, sequence, time_us, has_publisher: publisher.is_some() }
    }
}

impl DeliveryWriter {
    pub fn with_capacity(bytes: usize) -> Self {
        let mut out = Vec::with_capacity(bytes);
        out.push(DELIVER);
        Self { out, stamped: None }
    }

    /// Adds event `index` of a batch whose first event has `stamp`. The origins of one message must
    /// all exist from before its first event is added, so that no two have the same address.
    #[inline]
    pub fn push(&mut self, stamp: &Stamp<'_>, batch: &Batch, index: usize, subscriptions: &[u32]) {
        self.push_head(stamp, index, subscriptions);
        self.out.extend_from_slice(batch.record(index));
    }

    /// As [`Self::push`], of an event that stands in the place of a batch's.
    pub fn push_other(
        &mut self,
        stamp: &Stamp<'_>,
        event: Event<'_>,
        index: usize,
        subscriptions: &[u32],
    ) {
        self.push_head(stamp, index, subscriptions);
        event.write(&mut self.out);
    }

    #[inline(always)]
    fn push_head(&mut self, stamp: &Stamp<'_>, index: usize, subscriptions: &[u32]) {
        debug_assert!(!subscriptions.is_empty());
        if self.stamped != Some(StampKey::of(stamp)) {
            self.push_stamp(stamp);
        }
        put_varint(&mut self.out, subscriptions.len() as u64);
        for subscription in subscriptions {
            put_varint(&mut self.out, u64::from(*subscription));
        }
        put_varint(&mut self.out, index as u64);
    }

    fn push_stamp(&mut self, stamp: &Stamp<'_>) {
        self.stamped = Some(StampKey::of(stamp));
        put_varint(&mut self.out, NEW_STAMP);
        let Origin { source, id_prefix, position_prefix } = stamp.origin;
        let Publisher { principal, tenant } = stamp.publisher.unwrap_or(&NOBODY);
        for text in [source, id_prefix, position_prefix, principal, tenant] {
            put_bytes(&mut self.out, text.as_bytes());
        }
        for number in [stamp.number, stamp.sequence, stamp.time_us as u64] {
            put_varint(&mut self.out, number);
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.out.len()
    }

    /// The message, unless it has no event.
    pub fn finish(self) -> Option<Vec<u8>> {
        self.stamped.map(|_| self.out)
    }
}

/// Takes apart a message that delivers events.
#[derive(Debug)]
pub struct DeliveryReader<'a> {
    rest: &'a [u8],
    /// The last stamp's encoding.
    stamp: &'a [u8],
    topic: &'a str,
}

/// One event of a delivery. Its stamp and subscriptions are decoded only on request.
#[derive(Debug, Clone, Copy)]
pub struct Delivered<'a> {
    pub event: Event<'a>,
    subscriptions: &'a [u8],
    stamp: &'a [u8],
    index: u64,
}

impl<'a> DeliveryReader<'a> {
    pub fn new(message: &'a [u8]) -> Result<Self, Invalid> {
        match message {
            [DELIVER, rest @ ..] => Ok(Self { rest, stamp: &[], topic: "" }),
            _ => Err(Invalid::Frame("it is not a delivery")),
        }
    }

    #[inline]
    fn take(&mut self) -> Option<Delivered<'a>> {
        let mut count = take_varint(&mut self.rest)?;
        while count == NEW_STAMP {
            self.stamp = self.span(|rest| {
                (0..5).try_for_each(|_| take_bytes(rest).map(drop))?;
                (0..3).try_for_each(|_| take_varint(rest).map(drop))
            })?;
            count = take_varint(&mut self.rest)?;
        }
        if self.stamp.is_empty() {
            return None;
        }
        let subscriptions =
            self.span(|rest| (0..count).try_for_each(|_| take_varint(rest).map(drop)))?;
        let index = take_varint(&mut self.rest)?;
        let (topic, event) = Event::take_raw(&mut self.rest)?;
        if topic != self.topic.as_bytes() {
            self.topic = std::str::from_utf8(topic).ok()?;
        }
        let event = Event { topic: self.topic, ..event };
        Some(Delivered { event, subscriptions, stamp: self.stamp, index })
    }

    /// The bytes that `skip` passes over.
    #[inline]
    fn span(&mut self, skip: impl FnOnce(&mut &'a [u8]) -> Option<()>) -> Option<&'a [u8]> {
        let before = self.rest;
        skip(&mut self.rest)?;
        Some(&before[..before.len() - self.rest.len()])
    }
}

impl<'a> Iterator for DeliveryReader<'a> {
    type Item = Result<Delivered<'a>, Invalid>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        Some(self.take().ok_or_else(|| {
            self.rest = &[];
            CUT_SHORT
        }))
    }
}

impl<'a> Delivered<'a> {
    pub fn subscriptions(&self) -> impl Iterator<Item = u32> + use<'a> {
        let mut rest = self.subscriptions;
        std::iter::from_fn(move || take_varint(&mut rest).map(|id| id as u32))
    }

    /// Decodes the event's stamp for `use_stamp`.
    pub fn with_stamp<T>(&self, use_stamp: impl FnOnce(Stamp<'_>) -> T) -> T {
        let mut rest = self.stamp;
        let [source, id_prefix, position_prefix, principal, tenant] =
            [(); 5].map(|()| take_text(&mut rest).unwrap_or_default().to_owned());
        let [number, sequence, time_us] = [(); 3].map(|()| take_varint(&mut rest).unwrap_or(0));
        let origin = &Origin { source, id_prefix, position_prefix };
        let publisher = (!principal.is_empty()).then_some(Publisher { principal, tenant });
        let (time_us, publisher) = (time_us as i64, publisher.as_ref());
        use_stamp(Stamp { origin, number, sequence, time_us, publisher }.offset(self.index))
    }
}
