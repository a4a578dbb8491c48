//! A message's headers as an event's attributes, and an event as a message.

use crate::messaging::headers::{Builder, CONTENT_TYPE, Envelope};
use crate::messaging::spelling::put_nats;
use crate::messaging::{one_line, put_number};
use crate::problem::Problem;

const VERSION: &str = "NATS/1.0";
const MEDIA: &str = "Content-Type";

pub fn add_headers(builder: &mut Builder, block: &[u8]) -> Result<(), Problem> {
    let fault = |detail: &str| Problem::new("invalid_event", detail);
    let mut lines =
        std::str::from_utf8(block).map_err(|_| fault("the headers are not UTF-8"))?.lines();
    let status = lines.next().and_then(|line| line.strip_prefix(VERSION));
    let status =
        status.ok_or_else(|| fault("the headers must start with the line `NATS/1.0`"))?.trim();
    // Clients show a status as these two headers.
    let (code, description) = status.split_once(' ').unwrap_or((status, ""));
    for (name, value) in
        [("Status", code), ("Description", description)].into_iter().filter(|it| !it.1.is_empty())
    {
        builder.add(name, value)?;
    }
    for line in lines.filter(|line| !line.is_empty()) {
        let (name, value) = line.split_once(':').ok_or_else(|| fault("a header has no `:`"))?;
        let value = value.trim_matches([' ', '\t']);
        if name.eq_ignore_ascii_case(MEDIA) && !value.is_empty() && !builder.has(CONTENT_TYPE) {
            builder.set(CONTENT_TYPE, value);
            if name != MEDIA {
                builder.spell(CONTENT_TYPE, name);
            }
        } else {
            builder.add(name, value)?;
        }
    }
    Ok(())
}

/// Leaves `block` empty if there are none.
#[inline]
pub fn put_headers(block: &mut Vec<u8>, envelope: &Envelope<'_>) {
    if !envelope.has_headers && envelope.content_type.is_none() {
        return;
    }
    block.extend_from_slice(VERSION.as_bytes());
    envelope.headers(|attribute, own, value| {
        let is_name = |own: &&str| {
            !own.is_empty() && own.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':')
        };
        let name = own.filter(is_name).unwrap_or(if attribute == CONTENT_TYPE {
            MEDIA
        } else {
            attribute
        });
        ["\r\n", name, ": ", &one_line(value)]
            .iter()
            .for_each(|part| block.extend_from_slice(part.as_bytes()));
    });
    block.extend_from_slice(b"\r\n\r\n");
}

/// A message up to its lengths.
#[inline]
pub fn put_start(
    out: &mut Vec<u8>,
    topic: &str,
    sid: &str,
    reply_to: Option<&str>,
    has_headers: bool,
) {
    out.extend_from_slice(if has_headers { b"HMSG " } else { b"MSG " });
    put_nats(out, topic);
    out.push(b' ');
    out.extend_from_slice(sid.as_bytes());
    out.push(b' ');
    if let Some(topic) = reply_to {
        put_nats(out, topic);
        out.push(b' ');
    }
}

#[inline(always)]
pub fn put_rest(out: &mut Vec<u8>, headers: &[u8], body: &[u8]) {
    if !headers.is_empty() {
        put_number(out, headers.len());
        out.push(b' ');
    }
    put_number(out, headers.len() + body.len());
    out.extend_from_slice(b"\r\n");
    if !headers.is_empty() {
        out.extend_from_slice(headers);
    }
    out.extend_from_slice(body);
    out.extend_from_slice(b"\r\n");
}
