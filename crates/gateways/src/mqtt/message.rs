//! A message's properties as an event's attributes, and back.

use super::packet::{put_binary, put_text};
use super::properties::{self, Properties, Value, put_number, put_string};
use crate::messaging::headers::{
    Builder, CONTENT_TYPE, CORRELATION, CORRELATION_BYTES, Envelope, IS_TEXT, QOS, REPLY_TO, RETAIN,
};
use crate::messaging::spelling::{from_mqtt, to_mqtt};
use base64::prelude::{BASE64_STANDARD, Engine};
use tidings_broker::units::time_text;
use tidings_broker::{Broker, CREATED, DELETED, EXPIRY, UPDATED};
use tidings_event::Invalid;

pub const SECOND_US: i64 = 1_000_000;

/// How long a message lasts. Many clients send 0 for no limit.
pub fn ttl_us(properties: &Properties<'_>) -> Option<i64> {
    properties
        .number(properties::MESSAGE_EXPIRY)
        .filter(|it| *it > 0)
        .map(|it| i64::from(it) * SECOND_US)
}

/// Starts the attributes of a publish or a will.
#[inline]
pub fn begin(builder: &mut Builder, qos: u8, is_retained: bool) {
    builder.clear();
    if qos < 2 {
        builder.set(QOS, if qos == 0 { "0" } else { "1" });
    }
    if is_retained {
        builder.set(RETAIN, "true");
    }
}

/// With a `clock`, the message's time to live starts now.
pub fn add_properties(
    builder: &mut Builder,
    all: Properties<'_>,
    clock: Option<&Broker>,
) -> Result<(), Invalid> {
    if let Some((ttl_us, broker)) = ttl_us(&all).zip(clock) {
        builder.set(EXPIRY, &time_text(broker.now_us() + ttl_us));
    }
    for property in all.iter() {
        match property {
            (properties::PAYLOAD_FORMAT, Value::Number(1)) => builder.set(IS_TEXT, "true"),
            (properties::CONTENT_TYPE, Value::Text(media)) if !media.is_empty() => {
                builder.set(CONTENT_TYPE, media)
            }
            (properties::RESPONSE_TOPIC, Value::Text(topic)) => {
                builder.set(REPLY_TO, &from_mqtt(topic)?)
            }
            (properties::CORRELATION_DATA, Value::Bytes(data)) => match std::str::from_utf8(data) {
                Ok(text) if !text.contains(char::is_control) => builder.set(CORRELATION, text),
                _ => builder.set(CORRELATION_BYTES, &BASE64_STANDARD.encode(data)),
            },
            _ => {}
        }
    }
    for (name, value) in all.users() {
        builder.add_beside_own(name, value)?;
    }
    Ok(())
}

/// What an event says of its topic's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    None,
    Set,
    Removed,
    /// A retained message has expired, of which MQTT tells nobody.
    Expired,
}

impl Change {
    #[inline]
    pub fn of(envelope: &Envelope<'_>) -> Self {
        let is_retained = envelope.is_retained;
        match envelope.kind {
            Some(DELETED) if is_retained && envelope.get("reason") == Some("lapsed") => {
                Self::Expired
            }
            Some(DELETED) => Self::Removed,
            Some(CREATED | UPDATED) => Self::Set,
            _ if is_retained => Self::Set,
            _ => Self::None,
        }
    }
}

pub fn put_properties(out: &mut Vec<u8>, envelope: &Envelope<'_>, broker: &Broker) {
    if let Some(topic) = envelope.reply_to() {
        put_string(out, properties::RESPONSE_TOPIC, &to_mqtt(&topic));
    }
    if envelope.is_text {
        put_number(out, properties::PAYLOAD_FORMAT, &[1]);
    }
    if let Some(media) = envelope.content_type {
        put_string(out, properties::CONTENT_TYPE, media);
    }
    let bytes = envelope.correlation_bytes.and_then(|text| BASE64_STANDARD.decode(text).ok());
    if let Some(data) = bytes.as_deref().or(envelope.correlation.map(str::as_bytes)) {
        out.push(properties::CORRELATION_DATA);
        put_binary(out, data);
    }
    if !envelope.has_headers {
        return;
    }
    if let Some(expires_us) = envelope.expires_us() {
        let left_s =
            ((expires_us - broker.now_us() + SECOND_US - 1) / SECOND_US).clamp(1, u32::MAX.into());
        put_number(out, properties::MESSAGE_EXPIRY, &(left_s as u32).to_be_bytes());
    }
    envelope.headers(|attribute, own, value| match (attribute, own, value) {
        (CONTENT_TYPE, ..)
        | (CORRELATION | EXPIRY, None, _)
        | ("type", None, CREATED | UPDATED | DELETED) => {}
        ("reason", None, _) if envelope.kind == Some(DELETED) => {}
        _ => {
            put_string(out, properties::USER, own.unwrap_or(attribute));
            put_text(out, value);
        }
    });
}
