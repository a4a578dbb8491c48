//! From an event to a structured CloudEvent on one line.

use crate::body::{self, Format};
use crate::json::{minify, write_string};
use crate::time::Speller;
use crate::{AttributeKind, DEFAULT_TYPE, Event, Stamp};
use base64::prelude::{BASE64_STANDARD, Engine};
use std::borrow::Cow;

/// Writes events. It keeps the last time that it spelled, which a whole batch shares.
#[derive(Debug, Default)]
pub struct Writer {
    time: Speller,
}

impl Writer {
    /// Appends a checked event, with no line break in or after it.
    pub fn write(&mut self, event: &Event<'_>, stamp: &Stamp<'_>, out: &mut Vec<u8>) {
        let given = |name| event.attributes.get(name);
        let origin = stamp.origin;
        out.extend_from_slice(br#"{"specversion":"1.0""#);
        match given("id") {
            Some(id) => text_member("id", id, out),
            None => numbered_member("id", &origin.id_prefix, stamp.number, out),
        }
        text_member("source", given("source").unwrap_or(&origin.source), out);
        text_member("type", given("type").unwrap_or(DEFAULT_TYPE), out);
        text_member("time", given("time").unwrap_or_else(|| self.time.spell(stamp.time_us)), out);
        // An event that was read from a file may have neither.
        if !event.topic.is_empty() {
            text_member("topic", event.topic, out);
        }
        if !origin.position_prefix.is_empty() {
            numbered_member("position", &origin.position_prefix, stamp.sequence, out);
        }
        if let Some(publisher) = stamp.publisher {
            publisher.attributes().for_each(|(name, value)| text_member(name, value, out));
        }
        for attribute in event.attributes.iter() {
            match (attribute.name, attribute.kind) {
                ("specversion" | "id" | "source" | "type" | "time" | "datacontenttype", _) => {}
                (name, AttributeKind::Text) => text_member(name, attribute.value, out),
                (name, AttributeKind::Literal) => {
                    key(name, out);
                    out.extend_from_slice(attribute.value.as_bytes());
                }
            }
        }
        write_data(event, out);
        out.push(b'}');
    }
}

fn write_data(event: &Event<'_>, out: &mut Vec<u8>) {
    let (format, text) = body::classify(event);
    if let Some(content_type) = body::content_type(event, format) {
        text_member("datacontenttype", content_type, out);
    }
    match (format, text) {
        _ if event.body.is_empty() => {}
        (Format::Json, Some(json)) => {
            key("data", out);
            minify(&json, out);
        }
        (_, Some(Cow::Borrowed(text))) => text_member("data", text, out),
        // Text in another encoding goes as bytes too. As a string, it would no longer be what its
        // charset or its XML declaration says.
        _ => text_member("data_base64", &BASE64_STANDARD.encode(event.body), out),
    }
}

/// Attribute names are letters and digits, and need no escapes.
fn key(name: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
}

fn text_member(name: &str, text: &str, out: &mut Vec<u8>) {
    key(name, out);
    write_string(text, out);
}

fn numbered_member(name: &str, prefix: &str, number: u64, out: &mut Vec<u8>) {
    text_member(name, prefix, out);
    out.pop();
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.push(b'"');
}
