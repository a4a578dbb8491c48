//! The messages of chat services, and of ntfy.

use super::compose::{Body, JSON, TEXT};
use crate::escape::{Marked, Markup};
use crate::shortened;
use crate::summary::Summary;
use base64::prelude::{BASE64_STANDARD, Engine};
use tidings_broker::Priority;
use tidings_event::json::write_string;

/// What the templates gave, and what stands in for those that there are not.
pub(super) struct Words<F> {
    pub subject: Option<Marked>,
    pub body: Option<Marked>,
    pub summary: F,
}

/// A template that gives JSON is the whole payload. Any other gives the message's text.
pub(super) fn message(
    markup: Markup,
    Words { subject, body, summary }: Words<impl FnOnce() -> Summary>,
) -> Result<Body, String> {
    if let Some(payload) = body.as_ref().and_then(|body| body.json_by_looks(markup)) {
        return Ok((JSON.into(), payload?.into()));
    }
    let subject = subject.map(|it| crate::one_line(&it.text(markup)));
    let (title, text) = match body {
        Some(body) => (subject, body.text(markup)),
        None => {
            let summary = summary();
            (
                subject.or(Some(markup.escaped(&summary.title).into())),
                markup.escaped(&summary.text()).into(),
            )
        }
    };
    // Each has its own limit on a message's length, past which it refuses or splits it.
    let (start, bold, bytes_max, end) = match markup {
        Markup::Discord => (r#"{"content":"#, "**", 2000, r#","allowed_mentions":{"parse":[]}}"#),
        Markup::Mattermost => (r#"{"text":"#, "**", 16_000, "}"),
        _ => (r#"{"text":"#, "*", 4000, "}"),
    };
    let title = title.filter(|it| !it.is_empty()).map(|title| format!("{bold}{title}{bold}\n"));
    let mut payload = Vec::from(start);
    write_string(&shortened(&(title.unwrap_or_default() + &text), bytes_max), &mut payload);
    payload.extend_from_slice(end.as_bytes());
    Ok((JSON.into(), payload))
}

/// The body, and the headers. A longer message would become an attachment.
pub(super) fn ntfy(
    priority: Priority,
    Words { subject, body, summary }: Words<impl FnOnce() -> Summary>,
) -> (Body, [(&'static str, String); 2]) {
    const BYTES_MAX: usize = 4000;
    const TITLE_BYTES_MAX: usize = 250;
    let summary = summary();
    let text = body.map_or_else(|| summary.text(), |body| body.text(Markup::Plain));
    let mut title = shortened(&subject.map_or(summary.title, |it| it.line()), TITLE_BYTES_MAX);
    // ntfy decodes RFC 2047, so text that looks like it is encoded too.
    if !title.is_ascii() || title.contains("=?") {
        title = format!("=?UTF-8?B?{}?=", BASE64_STANDARD.encode(title));
    }
    let headers = [("title", title), ("priority", (priority as u8 + 2).to_string())];
    ((TEXT.into(), shortened(&text, BYTES_MAX).into()), headers)
}
