//! From a request's headers to attributes.

use crate::problem::Problem;
use axum::http::HeaderMap;
use percent_encoding::percent_decode;
use tidings_event::AttributesBuf;

/// Headers about the request itself, and not about the event.
const TRANSPORT: [&str; 20] = [
    "cache-control",
    "connection",
    "date",
    "dnt",
    "expect",
    "forwarded",
    "host",
    "idempotency-key",
    "if-match",
    "if-none-match",
    "keep-alive",
    "origin",
    "pragma",
    "referer",
    "te",
    "tidings-class",
    "trailer",
    "transfer-encoding",
    "user-agent",
    "via",
];
const TRANSPORT_FAMILIES: [&str; 8] =
    ["accept", "content-", "http2-", "proxy-", "sec-", "upgrade", "x-forwarded-", "x-real-"];
/// Subscribers must never see a publisher's credentials.
const SECRET_WORDS: [&str; 10] = [
    "apikey",
    "auth",
    "authorization",
    "cookie",
    "credential",
    "jwt",
    "password",
    "secret",
    "signature",
    "token",
];
const SECRET_KEYS: [&str; 4] = ["access-key", "api-key", "private-key", "subscription-key"];
/// Only `ce-` headers set these.
const STANDARD: [&str; 15] = [
    "id",
    "source",
    "type",
    "time",
    "subject",
    "datacontenttype",
    "dataschema",
    "specversion",
    "data",
    "body",
    "topic",
    "position",
    "receipt",
    "publisher",
    "publishertenant",
];

/// Adds the `ce-` headers, as the CloudEvents HTTP binding encodes them.
pub(super) fn add_cloud_event_headers(
    headers: &HeaderMap,
    attributes: &mut AttributesBuf,
) -> Result<(), Problem> {
    for (header, value) in headers {
        let Some(name) = header.as_str().strip_prefix("ce-") else { continue };
        let value = unquote(value.as_bytes());
        let value = percent_decode(&value).decode_utf8().map_err(|_| {
            Problem::new(
                "invalid_event",
                format!("the header `{header}` is not UTF-8; percent-encode its UTF-8"),
            )
        })?;
        attributes.set_text(name, &value);
    }
    Ok(())
}

/// Older senders put a value in quotes, with backslashes as escapes, and the binding asks for both.
fn unquote(value: &[u8]) -> Vec<u8> {
    let [b'"', inside @ .., b'"'] = value else { return value.to_vec() };
    let mut bytes = inside.iter().copied();
    std::iter::from_fn(|| {
        bytes.next().and_then(|byte| if byte == b'\\' { bytes.next() } else { Some(byte) })
    })
    .collect()
}

/// Adds the headers that say something of the event, each under its letters and digits.
pub(super) fn add_other_headers(headers: &HeaderMap, attributes: &mut AttributesBuf) {
    for header in headers.keys().map(|name| name.as_str()).filter(|name| describes_event(name)) {
        let name: String = header.chars().filter(char::is_ascii_alphanumeric).collect();
        if !name.is_empty() && !STANDARD.contains(&&*name) {
            let values = headers
                .get_all(header)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()));
            let value = values.collect::<Vec<_>>().join(", ");
            if header != "priority" || !is_fetch_priority(&value) {
                attributes.set_text(&name, &value);
            }
        }
    }
}

/// Whether a `Priority` is that of RFC 9218, such as `u=1, i`, which browsers send of their own accord.
fn is_fetch_priority(value: &str) -> bool {
    value.split(',').any(|member| matches!(member.trim().split(['=', ';']).next(), Some("u" | "i")))
}

fn describes_event(name: &str) -> bool {
    !(name.starts_with("ce-")
        || TRANSPORT.contains(&name)
        || TRANSPORT_FAMILIES.iter().any(|family| name.starts_with(family))
        || name.split(['-', '_']).any(|word| SECRET_WORDS.contains(&word))
        || SECRET_KEYS.iter().any(|key| name.ends_with(key)))
}
