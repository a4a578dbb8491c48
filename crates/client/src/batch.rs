//! Events on their way out, held in the encoding in which they are sent.

use crate::{Error, Message};
use tidings_event::frame::Publish;
use tidings_event::limits::BATCH_BYTES_MAX;
use tidings_event::{EventBuf, Invalid};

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
        let event = message.event(&mut self.scratch)?;
        self.events.push(event).map_err(Error::invalid)
    }

    /// Adds a [structured CloudEvent](Message::cloud_event).
    pub fn push_cloud_event(&mut self, topic: &str, json: &str) -> Result<(), Error> {
        self.push(Message::cloud_event(topic, json))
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
