//! The one binary form of an event: on the compact wire, in memory and in the log.
//!
//! A record is a flags byte, then the topic, the attributes and the body, each after its length as
//! a varint. An [`Event`] borrows from a record, so passing one around copies nothing.

use crate::limits::BODY_BYTES_MAX;
use crate::wire::{put_bytes, take_bytes};
use crate::{Attributes, AttributesBuf, Invalid, body};

/// The flag for a body that is JSON though no `datacontenttype` says so.
const IMPLIED_JSON: u8 = 1;

/// An event as its publisher gave it. What the broker adds is in a [`crate::Stamp`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Event<'a> {
    /// Empty only for an event that was read from a file and names none.
    pub topic: &'a str,
    pub attributes: Attributes<'a>,
    pub body: &'a [u8],
    /// The body is JSON of any type, as in a line of JSON Lines or a CloudEvent's `data`.
    pub implied_json: bool,
}

impl<'a> Event<'a> {
    /// An event with no attributes, whose body has no stated type.
    pub fn new(topic: &'a str, body: &'a [u8]) -> Self {
        Self { topic, body, ..Self::default() }
    }

    /// Checks everything but the topic.
    #[inline]
    pub fn check(&self) -> Result<(), Invalid> {
        if self.body.len() > BODY_BYTES_MAX {
            return Err(Invalid::too_many_bytes("the event's body", BODY_BYTES_MAX));
        }
        if self.attributes.is_empty() && !self.implied_json {
            return Ok(());
        }
        self.attributes.check()?;
        body::check(self)
    }

    /// Appends its record.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.push(if self.implied_json { IMPLIED_JSON } else { 0 });
        put_bytes(out, self.topic.as_bytes());
        put_bytes(out, self.attributes.as_bytes());
        put_bytes(out, self.body);
    }

    /// Takes one record from the front of `input`.
    #[inline]
    pub fn take(input: &mut &'a [u8]) -> Option<Self> {
        let (topic, event) = Self::take_raw(input)?;
        Some(Self { topic: std::str::from_utf8(topic).ok()?, ..event })
    }

    /// As [`Self::take`], but leaves the topic as bytes, for callers that have seen it before.
    #[inline]
    pub(crate) fn take_raw(input: &mut &'a [u8]) -> Option<(&'a [u8], Self)> {
        let flags = *input.split_off_first().filter(|flags| **flags <= IMPLIED_JSON)?;
        let topic = take_bytes(input)?;
        let attributes = Attributes::from_bytes(take_bytes(input)?);
        let body = take_bytes(input)?;
        Some((topic, Self { topic: "", attributes, body, implied_json: flags == IMPLIED_JSON }))
    }
}

/// An event that owns its parts, and can be filled again without allocating.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EventBuf {
    pub topic: String,
    pub attributes: AttributesBuf,
    pub body: Vec<u8>,
    pub implied_json: bool,
}

impl From<Event<'_>> for EventBuf {
    fn from(event: Event<'_>) -> Self {
        let Event { topic, attributes, body, implied_json } = event;
        Self { topic: topic.into(), attributes: attributes.into(), body: body.into(), implied_json }
    }
}

impl EventBuf {
    pub fn as_event(&self) -> Event<'_> {
        Event {
            topic: &self.topic,
            attributes: self.attributes.as_attributes(),
            body: &self.body,
            implied_json: self.implied_json,
        }
    }

    pub fn clear(&mut self) {
        self.topic.clear();
        self.attributes.clear();
        self.body.clear();
        self.implied_json = false;
    }
}
