//! What is on its way to a WebSocket client: answers, and events in its framing.

use super::Framing;
use crate::{WRITE_BYTES, until_full};
use futures_util::{FutureExt, Sink, SinkExt};
use std::collections::VecDeque;
use std::task::{Poll, ready};
use tidings_broker::{Delivery, Events, Session};
use tidings_event::cloudevents::Writer;
use tidings_event::frame::DeliveryWriter;
use tokio_tungstenite::tungstenite::{Error, Message};

/// With this many bytes of answers unsent, the client's requests are left unread.
const ANSWERS_BYTES_MAX: usize = 8 << 20;

const EVENT: &[u8] = br#"{"op":"event","subscriptions":"#;

pub(super) struct Outgoing {
    framing: Framing,
    messages: VecDeque<Message>,
    /// Of the answers since everything was last sent.
    answers_bytes: usize,
    is_flushed: bool,
    writer: Writer,
    /// The size of the last compact message, which is the best guess at the next.
    last_bytes: usize,
}

impl Outgoing {
    pub fn new(framing: Framing) -> Self {
        let (messages, writer) = Default::default();
        Self { framing, messages, answers_bytes: 0, is_flushed: true, writer, last_bytes: 0 }
    }

    pub fn is_idle(&self) -> bool {
        self.is_flushed
    }

    pub fn has_room(&self) -> bool {
        self.answers_bytes < ANSWERS_BYTES_MAX
    }

    pub fn push(&mut self, message: Message) {
        self.is_flushed = false;
        self.messages.push_back(message);
    }

    pub fn push_answer(&mut self, answer: Message) {
        self.answers_bytes += answer.len();
        self.push(answer);
    }

    /// Takes one write's worth of events from the session.
    pub fn push_events(&mut self, session: &mut Session) {
        match self.framing {
            Framing::Compact => self.push_compact(|message| {
                session.take(|delivery| {
                    delivery.write_compact(message);
                    until_full(message.size_bytes())
                });
            }),
            Framing::Json => {
                let mut bytes = 0;
                session.take(|delivery| {
                    bytes += self.push_json(delivery);
                    until_full(bytes)
                });
            }
        }
    }

    /// Adds what the consumer with this id has taken.
    pub fn push_taken(&mut self, id: u32, events: &Events) {
        let ids = [id];
        let deliveries = events.iter(&ids);
        match self.framing {
            Framing::Compact => self.push_compact(|message| {
                deliveries.for_each(|delivery| delivery.write_compact(message));
            }),
            Framing::Json => deliveries.for_each(|delivery| _ = self.push_json(delivery)),
        }
    }

    /// Takes the events that are ready now, up to a bound, whether or not the last have been sent.
    pub fn push_ready_events(&mut self, session: &mut Session) {
        const WRITES_MAX: usize = 8;
        for _ in 0..WRITES_MAX {
            if tokio::task::unconstrained(session.ready()).now_or_never() != Some(true) {
                break;
            }
            self.push_events(session);
        }
    }

    /// The same for a request, so they count toward what a client's requests may pile up.
    pub fn push_requested_events(&mut self, session: &mut Session) {
        let before = self.messages.len();
        self.push_ready_events(session);
        self.answers_bytes += self.messages.range(before..).map(Message::len).sum::<usize>();
    }

    fn push_compact(&mut self, fill: impl FnOnce(&mut DeliveryWriter)) {
        let mut message = DeliveryWriter::with_capacity(self.last_bytes.min(WRITE_BYTES) + 4096);
        fill(&mut message);
        self.last_bytes = message.size_bytes();
        if let Some(bytes) = message.finish() {
            self.push(Message::binary(bytes));
        }
    }

    /// Gives the size of the message.
    fn push_json(&mut self, delivery: Delivery<'_>) -> usize {
        let mut out = Vec::with_capacity(delivery.size_bytes() + 384);
        out.extend_from_slice(EVENT);
        for (index, id) in delivery.subscriptions.iter().enumerate() {
            out.push(if index == 0 { b'[' } else { b',' });
            out.extend_from_slice(itoa::Buffer::new().format(*id).as_bytes());
        }
        out.extend_from_slice(br#"],"event":"#);
        delivery.write_json(&mut self.writer, &mut out);
        out.push(b'}');
        let bytes = out.len();
        self.push(text_message(out));
        bytes
    }

    /// Throws away the events that have not been sent.
    pub fn drop_events(&mut self) {
        self.messages.retain(|message| match message {
            Message::Text(text) => !text.as_bytes().starts_with(EVENT),
            other => !other.is_binary(),
        });
    }

    /// Gives back the room of a burst, so that an idle connection is small.
    pub fn shrink(&mut self) {
        self.messages.shrink_to_fit();
    }

    /// Sends everything. It can be cancelled, and goes on where it was.
    pub async fn send(
        &mut self,
        sink: &mut (impl Sink<Message, Error = Error> + Unpin),
    ) -> Result<(), Error> {
        std::future::poll_fn(|context| {
            while !self.messages.is_empty() {
                ready!(sink.poll_ready_unpin(context))?;
                self.messages
                    .pop_front()
                    .map_or(Ok(()), |message| sink.start_send_unpin(message))?;
            }
            ready!(sink.poll_flush_unpin(context))?;
            (self.is_flushed, self.answers_bytes) = (true, 0);
            Poll::Ready(Ok(()))
        })
        .await
    }
}

pub(super) fn text_message(json: Vec<u8>) -> Message {
    Message::text(String::from_utf8(json).expect("JSON is written as UTF-8"))
}
