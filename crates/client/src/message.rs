//! One event on its way out, and the forms in which requests carry it.

use crate::Error;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};
use tidings_event::{AttributeKind, Event, EventBuf, cloudevents};

/// An event to publish. It borrows its parts, so making one costs nothing.
#[derive(Debug, Clone, Copy)]
pub struct Message<'a> {
    pub(crate) topic: &'a str,
    content: Content<'a>,
    attributes: &'a [(&'a str, &'a str)],
}

#[derive(Debug, Clone, Copy)]
enum Content<'a> {
    Body { bytes: &'a [u8], is_json: bool },
    CloudEvent(&'a str),
}

impl<'a> Message<'a> {
    /// An event whose body has no stated type. It counts as JSON if it is a JSON object or array,
    /// as XML if it is an XML document, and otherwise as text or bytes.
    pub fn new(topic: &'a str, body: &'a [u8]) -> Self {
        Self { topic, content: Content::Body { bytes: body, is_json: false }, attributes: &[] }
    }

    /// An event whose body is any JSON value. Broken JSON is refused.
    pub fn json(topic: &'a str, body: &'a [u8]) -> Self {
        Self { topic, content: Content::Body { bytes: body, is_json: true }, attributes: &[] }
    }

    /// A structured CloudEvent, such as [`crate::Event::write_json`] writes. What an earlier
    /// delivery added, such as its `topic`, `position` and `receipt`, is left out.
    pub fn cloud_event(topic: &'a str, json: &'a str) -> Self {
        Self { topic, content: Content::CloudEvent(json), attributes: &[] }
    }

    /// Gives the event CloudEvents attributes, such as `("type", "order.created")` or
    /// `("datacontenttype", "image/png")`. Names are lower-case letters and digits.
    #[must_use]
    pub fn attributes(self, attributes: &'a [(&'a str, &'a str)]) -> Self {
        Self { attributes, ..self }
    }

    /// The event, which is not checked yet. `scratch` holds the parts that had to be made.
    #[inline]
    pub(crate) fn event<'b>(self, scratch: &'b mut EventBuf) -> Result<Event<'b>, Error>
    where
        'a: 'b,
    {
        scratch.attributes.clear();
        if let Content::CloudEvent(json) = self.content {
            cloudevents::read(json, scratch).map_err(Error::invalid)?;
            cloudevents::check_required(scratch).map_err(Error::invalid)?;
            cloudevents::strip_delivery(scratch);
        }
        for (name, value) in self.attributes {
            scratch.attributes.set_text(name, value);
        }
        let event = Event { topic: self.topic, ..scratch.as_event() };
        Ok(match self.content {
            Content::Body { bytes, is_json } => {
                Event { body: bytes, implied_json: is_json, ..event }
            }
            Content::CloudEvent(_) => event,
        })
    }

    /// The event, checked but for its topic, for a request that can say "JSON" only as a type.
    pub(crate) fn typed(self) -> Result<EventBuf, Error> {
        let mut event = EventBuf::from(self.event(&mut EventBuf::default())?);
        event.as_event().check().map_err(Error::invalid)?;
        if event.implied_json && event.attributes.as_attributes().get("datacontenttype").is_none() {
            event.attributes.set_text("datacontenttype", "application/json");
        }
        Ok(event)
    }

    /// The fields of a `publish` in JSON. The body goes in base64, which keeps every byte.
    pub(crate) fn fields(self) -> Result<Map<String, Value>, Error> {
        let event = self.typed()?;
        let attributes = event.attributes.as_attributes().iter().map(|attribute| {
            let literal = match attribute.kind {
                AttributeKind::Literal => serde_json::from_str(attribute.value).ok(),
                AttributeKind::Text => None,
            };
            (attribute.name.to_owned(), literal.unwrap_or_else(|| attribute.value.into()))
        });
        Ok(Map::from_iter([
            ("topic".into(), self.topic.into()),
            ("attributes".into(), Value::Object(attributes.collect())),
            ("data_base64".into(), BASE64_STANDARD.encode(&event.body).into()),
        ]))
    }
}
