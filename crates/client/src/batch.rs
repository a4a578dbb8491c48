//! Events on their way out: one borrowed [`Message`], and a [`Batch`] that holds them encoded.

use crate::Error;
use tidings_event::frame::Publish;
use tidings_event::limits::BATCH_BYTES_MAX;
use tidings_event::{Event, EventBuf, Invalid, cloudevents};

/// An event to publish. It borrows its parts, so making one costs nothing.
#[derive(Debug, Clone, Copy)]
pub struct Message<'a> {
    topic: &'a str,
    body: &'a [u8],
    attributes: &'a [(&'a str, &'a str)],
    is_json: bool,
}

impl<'a> Message<'a> {
    /// An event whose body has no stated type. It counts as JSON if it is a JSON object or array,
    /// as XML if it is an XML document, and otherwise as text or bytes.
    pub fn new(topic: &'a str, body: &'a [u8]) -> Self {
        Self { topic, body, attributes: &[], is_json: false }
    }

    /// An event whose body is any JSON value. Broken JSON is refused.
    pub fn json(topic: &'a str, body: &'a [u8]) -> Self {
        Self { is_json: true, ..Self::new(topic, body) }
    }

    /// Gives the event CloudEvents attributes, such as `("type", "order.created")` or
    /// `("datacontenttype", "image/png")`. Names are lower-case letters and digits.
    #[must_use]
    pub fn attributes(self, attributes: &'a [(&'a str, &'a str)]) -> Self {
        Self { attributes, ..self }
    }
}

/// Events that are published in one message: all or nothing, together and in order.
///
/// A batch that is [cleared](Self::clear) and filled again uses the same memory. Batches of some
/// hundred KiB are as fast as larger ones.
#[derive(Debug, Clone, Default)]
pub struct Batch {
    events: tidings_event::Batch,
    idempotency_key: Option<String>,
    scratch: EventBuf,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Checks an event and adds it. One that is refused leaves the batch as it was.
    pub fn push(&mut self, message: Message<'_>) -> Result<(), Error> {
        let Message { topic, body, attributes, is_json } = message;
        self.scratch.attributes.clear();
        for (name, value) in attributes {
            self.scratch.attributes.set_text(name, value);
        }
        let attributes = self.scratch.attributes.as_attributes();
        let event = Event { topic, attributes, body, implied_json: is_json };
        self.events.push(event).map_err(Error::invalid)
    }

    /// Adds a structured CloudEvent, such as [`crate::Event::write_json`] writes. The `topic`,
    /// `position` and `receipt` of an earlier delivery are left out.
    pub fn push_cloud_event(&mut self, topic: &str, json: &str) -> Result<(), Error> {
        cloudevents::read(json, &mut self.scratch).map_err(Error::invalid)?;
        cloudevents::check_required(&self.scratch).map_err(Error::invalid)?;
        cloudevents::strip_delivery(&mut self.scratch);
        self.events.push(Event { topic, ..self.scratch.as_event() }).map_err(Error::invalid)
    }

    /// Makes the batch safe to publish again: a repeat of the key is answered and not stored.
    pub fn set_idempotency_key(&mut self, key: impl Into<String>) {
        self.idempotency_key = Some(key.into());
    }

    /// How many events it has.
    pub fn len(&self) -> usize {
        self.events.len()
    }

    /// Whether it has no event.
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// The size of its events on the wire. A server takes up to 64 MiB.
    pub fn size_bytes(&self) -> usize {
        self.events.records().len()
    }

    /// Removes the events and the idempotency key.
    pub fn clear(&mut self) {
        self.events.clear();
        self.idempotency_key = None;
    }

    pub(crate) fn encode(&self, reference: u64) -> Result<Vec<u8>, Error> {
        let (idempotency_key, records) = (self.idempotency_key.as_deref(), self.events.records());
        let message = Publish { reference, idempotency_key, records }.write();
        // A server can refuse a message that is too large only by closing the connection.
        if message.len() > BATCH_BYTES_MAX {
            return Err(Error::invalid(Invalid::too_many_bytes("the batch", BATCH_BYTES_MAX)));
        }
        Ok(message)
    }
}
