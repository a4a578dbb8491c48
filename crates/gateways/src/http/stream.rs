//! `GET /v1/events`: a live subscription, as JSON Lines or server-sent events.

use super::Gateway;
use crate::problem::Problem;
use crate::{KEEP_ALIVE, until_full};
use axum::body::Body;
use axum::extract::State;
use axum::http::header::ACCEPT;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::StreamExt;
use std::borrow::Cow;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;
use tidings_broker::{Selection, Session, Start};
use tidings_event::cloudevents::Writer;
use tokio::time::{Instant, timeout_at};

const PARAMETERS: [&str; 6] = ["topic", "where", "dialect", "from", "follow", "limit"];

/// The values of [`PARAMETERS`]. One that is empty counts as left out.
fn parameters(query: &str) -> Result<[Option<Cow<'_, str>>; 6], Problem> {
    let mut values = [const { None }; 6];
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let Some(at) = PARAMETERS.iter().position(|known| *known == name) else {
            return Err(Problem::request(format!(
                "there is no parameter {name:?}; there are {}, and a `&` in a value is written %26",
                PARAMETERS.join(", ")
            )));
        };
        if !value.is_empty() && values[at].replace(value).is_some() {
            return Err(Problem::request(format!("`{name}` is given twice; give it once")));
        }
    }
    Ok(values)
}

pub(super) async fn subscribe(
    State(gateway): State<Arc<Gateway>>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let [topic, filter, dialect, from, follow, limit] =
        parameters(uri.query().unwrap_or_default())?;
    let selection =
        Selection::default().with(topic.as_deref(), filter.as_deref(), dialect.as_deref())?;
    let follow = follow.map_or(Ok(true), |text| text.parse());
    let follow = follow.map_err(|_| Problem::request("`follow` is `true` or `false`"))?;
    let limit = limit.map_or(Ok(u64::MAX), |text| text.parse());
    let limit =
        limit.map_err(|_| Problem::request("`limit` is a whole number of events, such as 10"))?;
    let last_seen = headers.get("last-event-id").filter(|id| !id.is_empty());
    let from = last_seen.map(|id| String::from_utf8_lossy(id.as_bytes())).or(from);
    // In a query, the `+` of a time's offset has become a space.
    let start = from
        .map_or(Ok(Start::Now), |text| text.parse().or_else(|_| text.replace(' ', "+").parse()))?;

    let mut session = gateway.broker.session();
    let position = match follow {
        true => session.subscribe(0, selection, start).await?,
        false => session.read_past(0, selection, start)?,
    };
    let accepted = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let is_sse =
        accepted.map(str::to_ascii_lowercase).any(|value| value.contains("text/event-stream"));
    // A comment, so that proxies and clients see the stream open before there is an event.
    let opening = is_sse.then_some(Ok(Bytes::from_static(b": open\n\n")));
    let feed = Feed { session, is_sse, left: limit, writer: Writer::default() };
    let chunks = futures_util::stream::unfold(feed, |mut feed| async move {
        feed.next().await.map(|chunk| (Ok::<_, Infallible>(chunk), feed))
    });
    let headers = [
        ("content-type", if is_sse { "text/event-stream" } else { "application/x-ndjson" }),
        ("cache-control", "no-store"),
        // Without this, nginx holds events back until its buffer is full.
        ("x-accel-buffering", "no"),
        ("tidings-position", &position),
    ];
    Ok((headers, Body::from_stream(futures_util::stream::iter(opening).chain(chunks)))
        .into_response())
}

struct Feed {
    session: Session,
    is_sse: bool,
    /// Events until the limit.
    left: u64,
    writer: Writer,
}

impl Feed {
    async fn next(&mut self) -> Option<Bytes> {
        let quiet_until = Instant::now() + KEEP_ALIVE;
        let mut out = Vec::new();
        while out.is_empty() && self.left > 0 {
            match timeout_at(quiet_until, self.session.ready()).await {
                Ok(true) => self.fill(&mut out),
                Ok(false) => return None,
                Err(_) => out.extend_from_slice(if self.is_sse { b":\n\n" } else { b"\n" }),
            }
        }
        (!out.is_empty()).then(|| out.into())
    }

    fn fill(&mut self, out: &mut Vec<u8>) {
        self.session.take(|delivery| {
            if self.is_sse {
                let stamp = delivery.stamp();
                let mut digits = itoa::Buffer::new();
                for part in [
                    "id: ",
                    &stamp.origin.position_prefix,
                    digits.format(stamp.sequence),
                    "\ndata: ",
                ] {
                    out.extend_from_slice(part.as_bytes());
                }
            }
            delivery.write_json(&mut self.writer, out);
            out.extend_from_slice(if self.is_sse { b"\n\n" } else { b"\n" });
            self.left -= u64::from(!delivery.is_gap());
            if self.left == 0 { ControlFlow::Break(()) } else { until_full(out.len()) }
        });
    }
}
