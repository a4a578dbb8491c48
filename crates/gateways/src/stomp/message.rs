//! A SEND's headers as an event's attributes, and an event's as a MESSAGE's headers.

use super::destination::Inbox;
use super::frame::{Frame, Writer};
use crate::messaging::headers::{Builder, CONTENT_TYPE, CORRELATION, Envelope, REPLY_TO};
use crate::messaging::number;
use tidings_broker::EXPIRY;
use tidings_broker::units::time_text;
use tidings_event::{Invalid, topic};

/// These say how one frame travels, and are no part of its message.
const OF_FRAME: [&str; 8] = [
    "destination",
    "content-length",
    "receipt",
    "transaction",
    "message-id",
    "subscription",
    "ack",
    "redelivered",
];
const MEDIA: &str = "content-type";
const REPLY: &str = "reply-to";
const CORRELATION_ID: &str = "correlation-id";
/// In milliseconds since 1970. 0 is never.
const EXPIRES: &str = "expires";
/// The start of the year 9999.
const EXPIRES_MS_MAX: u64 = 253_370_764_800_000;

pub fn add_headers(builder: &mut Builder, frame: &Frame<'_>, inbox: &Inbox) -> Result<(), Invalid> {
    builder.clear();
    frame
        .get(MEDIA)
        .filter(|media| !media.is_empty())
        .into_iter()
        .for_each(|media| builder.set(CONTENT_TYPE, media));
    frame.get(CORRELATION_ID).into_iter().for_each(|id| builder.set(CORRELATION, id));
    if let Some(destination) = frame.get(REPLY) {
        let topic = inbox.topic(destination)?;
        topic::check(&topic)?;
        builder.set(REPLY_TO, &topic);
    }
    if let Some(text) = frame.get(EXPIRES) {
        let fault = || Invalid::Event("`expires` is a number of milliseconds since 1970".into());
        if let ms @ 1..EXPIRES_MS_MAX = number(text.as_bytes()).ok_or_else(fault)? {
            builder.set(EXPIRY, &time_text(ms as i64 * 1000));
        }
    }
    for (name, value) in &frame.headers {
        if !OF_FRAME.contains(&&**name) && !matches!(&**name, MEDIA | REPLY | CORRELATION_ID) {
            builder.add_beside_own(name, value)?;
        }
    }
    Ok(())
}

pub fn put_headers(frame: &mut Writer<'_>, envelope: &Envelope<'_>, inbox: &Inbox) {
    if let Some(topic) = envelope.reply_to() {
        frame.header(REPLY, &inbox.destination(&topic, false));
    }
    if envelope.get("deliveries").is_some_and(|count| count != "1") {
        frame.header("redelivered", &["true"]);
    }
    if let Some(us) = envelope.expires_us().filter(|_| envelope.get(EXPIRES).is_none()) {
        frame.header(EXPIRES, &[itoa::Buffer::new().format(us / 1000)]);
    }
    envelope.headers(|attribute, own, value| {
        match (attribute, own, own.unwrap_or(attribute)) {
            (EXPIRY, None, _) => return,
            (CONTENT_TYPE, ..) => frame.header(MEDIA, &[value]),
            (CORRELATION, None, _) => frame.header(CORRELATION_ID, &[value]),
            (.., "") => frame.header(attribute, &[value]),
            (.., name) if OF_FRAME.contains(&name) || matches!(name, MEDIA | REPLY) => {
                frame.header(&format!("x-{name}"), &[value])
            }
            (.., name) => frame.header(name, &[value]),
        };
    });
}
