//! From a structured CloudEvent to an event. The body keeps the bytes that `data` had.

use crate::body::is_json_type;
use crate::json::scan::{self, ENVELOPE_DEPTH, RawKey};
use crate::json::{Elements, unescape};
use crate::limits::ATTRIBUTES_MAX;
use crate::{AttributeKind, EventBuf, Invalid, Publisher};
use base64::prelude::{BASE64_STANDARD, Engine};
use std::borrow::Cow;

/// Reads one JSON value: as a whole CloudEvent if it is an object with `specversion`, which gives
/// `true`, and otherwise as the body of an event with no attributes.
pub fn read_any(text: &str, event: &mut EventBuf) -> Result<bool, Invalid> {
    let bytes = text.as_bytes();
    let start = scan::skip_space(bytes, 0);
    let mut is_cloud_event = false;
    // A fault is left for the readers below to find and explain.
    if bytes.get(start) == Some(&b'{') && (text.contains("specversion") || text.contains("\\u")) {
        let _ = scan::object(bytes, start, ENVELOPE_DEPTH, |key, value| {
            is_cloud_event |= key.end - key.start >= 11 && name(text, key) == "specversion";
            scan::skip_value(bytes, value, 0)
        });
    }
    if is_cloud_event {
        read(text, event)?;
    } else {
        crate::json::check(text)?;
        event.clear();
        event.body.extend_from_slice(text.trim_ascii().as_bytes());
        event.implied_json = true;
    }
    Ok(is_cloud_event)
}

/// Reads one structured CloudEvent. Its `topic` becomes the event's, and every other member but
/// the data is an attribute, for [`strip_delivery`] and [`check_required`] to look at.
pub fn read(text: &str, event: &mut EventBuf) -> Result<(), Invalid> {
    let bytes = text.as_bytes();
    let start = scan::skip_space(bytes, 0);
    if bytes.get(start) != Some(&b'{') {
        crate::json::check(text)?;
        return Err(Invalid::Event("a CloudEvent must be a JSON object".into()));
    }
    let mut members = Vec::new();
    scan::object(bytes, start, ENVELOPE_DEPTH, |key, value| {
        let end = scan::skip_value(bytes, value, 0)?;
        if members.len() <= 2 * ATTRIBUTES_MAX {
            members.push((name(text, key), &text[value..end]));
        }
        Ok(end)
    })
    .and_then(|end| scan::end(bytes, end))
    .map_err(|fault| fault.explain(text))?;
    if members.len() > 2 * ATTRIBUTES_MAX {
        let (what, limit) = ("the event's envelope", ATTRIBUTES_MAX);
        return Err(Invalid::TooLarge { what, limit, unit: "attributes" });
    }

    event.clear();
    let (mut data, mut data_base64) = (None, None);
    for (name, json) in members {
        match (&*name, json.as_bytes()[0]) {
            ("data", _) => data = Some(json),
            (_, b'n') => event.attributes.remove(&name),
            ("data_base64", _) => data_base64 = Some(json),
            ("topic", b'"') => event.topic = string(json).into_owned(),
            (_, b'"') => event.attributes.set_text(&name, &string(json)),
            _ => event.attributes.set(&name, json, AttributeKind::Literal),
        }
    }
    set_body(event, data, data_base64)
}

fn set_body(event: &mut EventBuf, data: Option<&str>, base64: Option<&str>) -> Result<(), Invalid> {
    let content_type = event.attributes.as_attributes().get("datacontenttype");
    match (data, base64) {
        (None, None) => {}
        (Some(json), None) => {
            let is_text = json.starts_with('"') && !content_type.is_none_or(is_json_type);
            let body = if is_text { string(json) } else { json.into() };
            event.body.extend_from_slice(body.as_bytes());
            event.implied_json = content_type.is_none();
        }
        (None | Some("null"), Some(json)) => {
            let decoded = json
                .starts_with('"')
                .then(|| BASE64_STANDARD.decode_vec(&*string(json), &mut event.body));
            if !matches!(decoded, Some(Ok(()))) {
                return Err(Invalid::Event("`data_base64` is not a string in base64".into()));
            }
        }
        (Some(_), Some(_)) => {
            return Err(Invalid::Event("give `data` or `data_base64`, not both".into()));
        }
    }
    Ok(())
}

/// Hands `each` the events of a CloudEvents batch. A fault names the event by its number.
pub fn read_batch(
    text: &str,
    mut each: impl FnMut(&mut EventBuf) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    let Some(mut elements) = Elements::new(text) else {
        crate::json::check(text)?;
        return Err(Invalid::Event("a batch of CloudEvents must be a JSON array".into()));
    };
    let mut event = EventBuf::default();
    let mut number = 0;
    while let Some(range) = elements.next(text).map_err(|fault| fault.explain(text))? {
        number += 1;
        read(&text[range], &mut event)
            .and_then(|()| each(&mut event))
            .map_err(|fault| fault.within("event", number))?;
    }
    Ok(())
}

/// Checks for the attributes that every CloudEvent has.
pub fn check_required(event: &EventBuf) -> Result<(), Invalid> {
    let attributes = event.attributes.as_attributes();
    let required = ["specversion", "id", "source", "type"];
    if let Some(name) = required.iter().find(|name| attributes.get(name).is_none()) {
        return Err(Invalid::Event(format!(
            "the CloudEvent has no `{name}`; it needs `specversion`, `id`, `source` and `type`"
        )));
    }
    match attributes.get("specversion") {
        Some("1.0") => Ok(()),
        _ => Err(Invalid::Event("only CloudEvents with `specversion` 1.0 are accepted".into())),
    }
}

/// Drops what a server writes afresh on each delivery, so that a delivered event can be published.
pub fn strip_delivery(event: &mut EventBuf) {
    for name in
        ["specversion", "topic", "position", "receipt"].into_iter().chain(Publisher::ATTRIBUTES)
    {
        event.attributes.remove(name);
    }
}

fn name(text: &str, key: RawKey) -> Cow<'_, str> {
    string(&text[key.start - 1..=key.end])
}

/// The text of a checked JSON string.
fn string(json: &str) -> Cow<'_, str> {
    let raw = &json[1..json.len() - 1];
    if !raw.contains('\\') {
        return Cow::Borrowed(raw);
    }
    let mut text = String::with_capacity(raw.len());
    unescape(raw, &mut text);
    Cow::Owned(text)
}
