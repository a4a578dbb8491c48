//! Events on their way in. They stay in the message that brought them, and are read in place.

use crate::protocol::malformed;
use crate::{Error, SubscriptionId};
use bytes::Bytes;
use std::borrow::Cow;
use std::cell::RefCell;
use tidings_event::body::{self, Format};
use tidings_event::frame::{Delivered, DeliveryReader, DeliveryWriter};
use tidings_event::{Batch, EventBuf, Origin, Stamp, View, cloudevents};

/// Clients can't publish to it, so unlike the event's type it can't be forged.
const GAP_TOPIC: &str = "$tidings/gap";
/// Stands in for the subscription of an event that came by none of a connection's.
pub(crate) const NO_SUBSCRIPTION: SubscriptionId = SubscriptionId(0);

/// Events that arrived together, in order. A clone shares their memory.
#[derive(Debug, Clone)]
pub struct Delivery {
    /// Checked whole on arrival, so that reading it can't fail.
    message: Bytes,
    count: usize,
}

impl Delivery {
    pub(crate) fn new(message: Bytes) -> Result<Self, Error> {
        let count = DeliveryReader::new(&message)
            .and_then(|mut events| events.try_fold(0, |count, event| event.map(|_| count + 1)))
            .map_err(malformed)?;
        Ok(Self { message, count })
    }

    /// Takes events that came as JSON, so that all events are read in one way.
    pub(crate) fn of_json<'a>(events: impl IntoIterator<Item = &'a str>) -> Result<Self, Error> {
        let (mut writer, mut event) = (DeliveryWriter::with_capacity(0), EventBuf::default());
        for (json, number) in events.into_iter().zip(0..) {
            cloudevents::read(json, &mut event).map_err(malformed)?;
            // The framing spells every position as some text and then a number.
            let attributes = event.attributes.as_attributes();
            let mut position_prefix = attributes.get("position").unwrap_or_default().to_owned();
            let sequence = (position_prefix.pop().and_then(|last| last.to_digit(10)))
                .ok_or_else(|| malformed("an event has no `position`"))?;
            event.attributes.remove("position");
            event.attributes.remove("specversion");
            let origin = &Origin { position_prefix, ..Origin::default() };
            let stamp =
                Stamp { origin, number, sequence: sequence.into(), time_us: 0, publisher: None };
            let mut batch = Batch::default();
            batch.push_trusted(event.as_event());
            writer.push(&stamp, &batch, 0, &[NO_SUBSCRIPTION.0]);
        }
        let empty = Self { message: Bytes::new(), count: 0 };
        writer.finish().map_or(Ok(empty), |message| Self::new(message.into()))
    }

    /// The events.
    pub fn iter(&self) -> impl Iterator<Item = Event<'_>> {
        DeliveryReader::new(&self.message).into_iter().flatten().map_while(Result::ok).map(Event)
    }

    /// The [receipts](Event::receipt) of the events, to acknowledge them all.
    pub fn receipts(&self) -> impl Iterator<Item = &str> {
        self.iter().filter_map(|event| event.receipt())
    }

    /// How many events there are.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there is no event.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.message.len() + size_of::<Self>()
    }
}

/// One event of a [`Delivery`].
#[derive(Debug, Clone, Copy)]
pub struct Event<'a>(Delivered<'a>);

impl<'a> Event<'a> {
    /// The topic that it was published to.
    pub fn topic(&self) -> &'a str {
        self.0.event.topic
    }

    /// The body, byte for byte as it was published. In events that an [`Api`](crate::Api) gives,
    /// JSON may have lost the white space between its tokens.
    pub fn body(&self) -> &'a [u8] {
        self.0.event.body
    }

    /// The body as text, decoded from any encoding that it declares. `None` if it is not text.
    pub fn text(&self) -> Option<Cow<'a, str>> {
        body::classify(&self.0.event).1
    }

    /// Whether the body is JSON, by its stated type or else by its looks.
    pub fn is_json(&self) -> bool {
        body::classify(&self.0.event).0 == Format::Json
    }

    /// A CloudEvents attribute such as `type` or `time`, as [`Self::write_json`] would give it.
    pub fn attribute(&self, name: &str) -> Option<Cow<'a, str>> {
        match (name, self.0.event.attributes.get(name)) {
            ("topic", _) => Some(self.topic().into()),
            ("position", _) => Some(self.position().into()),
            // A stated type may be corrected: `curl -d` calls everything a form.
            ("datacontenttype", _)
            | (
                "specversion" | "id" | "source" | "type" | "time" | "publisher" | "publishertenant",
                None,
            ) => self.0.with_stamp(|stamp| {
                let view = View::new(self.0.event, Some(stamp), None);
                view.attribute(name).map(|value| value.to_owned().into())
            }),
            (_, given) => given.map(Cow::Borrowed),
        }
    }

    /// The id that its publisher gave it, or else the server.
    pub fn id(&self) -> Cow<'a, str> {
        self.attribute("id").unwrap_or_default()
    }

    /// An opaque place in the server's log. A subscription that
    /// [starts](crate::Subscription::start) there gets the events after this one.
    pub fn position(&self) -> String {
        self.0.with_stamp(|stamp| stamp.position())
    }

    /// What acknowledges it, if it came from a durable subscription, and what answers its
    /// publisher, if that asked for feedback.
    pub fn receipt(&self) -> Option<&'a str> {
        self.0.event.attributes.get("receipt")
    }

    /// How often a durable subscription has handed it out, this time included.
    pub fn deliveries(&self) -> Option<u32> {
        self.0.event.attributes.get("deliveries")?.parse().ok()
    }

    /// The subscriptions of this connection that it matched.
    pub fn subscriptions(&self) -> impl Iterator<Item = SubscriptionId> + use<'a> {
        self.0.subscriptions().map(SubscriptionId).filter(|id| *id != NO_SUBSCRIPTION)
    }

    /// Whether this is the server's notice that events were missed here. Its JSON body has the
    /// `reason` and, where it is known, the `count`.
    pub fn is_gap(&self) -> bool {
        self.topic() == GAP_TOPIC
    }

    /// Appends the event as a structured CloudEvent, with no line break in or after it.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        thread_local! {
            // A writer remembers the last time that it spelled, which neighbours mostly share.
            static WRITER: RefCell<cloudevents::Writer> = RefCell::default();
        }
        WRITER.with_borrow_mut(|writer| {
            self.0.with_stamp(|stamp| writer.write(&self.0.event, &stamp, out));
        });
    }
}
