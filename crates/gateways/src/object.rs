//! Writing an answer, one member at a time. Events go in as they are, with no second encoding.

use crate::problem::Problem;
use crate::sized_work;
use serde::Serialize;
use tidings_broker::{Acknowledged, Delivery, Events, Place, Published};
use tidings_event::Stamp;
use tidings_event::cloudevents::Writer;

/// A JSON object that is still open. Its members' names need no escapes.
#[derive(Debug)]
pub(crate) struct Object(Vec<u8>);

/// What the answer to a publish tells of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    OneEvent,
    Batch,
    /// The batch, and its last event.
    Both,
}

impl Object {
    pub fn new() -> Self {
        /// Fits the answer to a publish.
        const USUAL_BYTES: usize = 160;
        let mut out = Vec::with_capacity(USUAL_BYTES);
        out.push(b'{');
        Self(out)
    }

    #[inline]
    fn key(&mut self, name: &'static str) -> &mut Vec<u8> {
        if self.0.len() > 1 {
            self.0.push(b',');
        }
        self.0.push(b'"');
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":");
        &mut self.0
    }

    #[inline]
    pub fn with(mut self, name: &'static str, value: impl Serialize) -> Self {
        serde_json::to_writer(self.key(name), &value).expect("answers have only strings as keys");
        self
    }

    #[inline]
    pub fn with_some(self, name: &'static str, value: Option<impl Serialize>) -> Self {
        match value {
            Some(value) => self.with(name, value),
            None => self,
        }
    }

    pub fn with_event(mut self, name: &'static str, event: Option<Delivery<'_>>) -> Self {
        if let Some(event) = event {
            event.write_json(&mut Writer::default(), self.key(name));
        }
        self
    }

    pub fn with_events(mut self, name: &'static str, events: &Events) -> Self {
        let (out, mut writer) = (self.key(name), Writer::default());
        let bytes = events.iter(&[0]).map(|one| one.size_bytes()).sum();
        out.push(b'[');
        sized_work(bytes, || {
            for (index, event) in events.iter(&[0]).enumerate() {
                out.extend((index > 0).then_some(b','));
                event.write_json(&mut writer, out);
            }
        });
        out.push(b']');
        self
    }

    pub fn with_published(self, published: &Published, extent: Extent) -> Self {
        let (has_counts, has_last) = (extent != Extent::OneEvent, extent != Extent::Batch);
        let answer = self.with_some("count", has_counts.then_some(published.count));
        let answer = match &published.last {
            Some((id, Place::Position(position))) if has_last => {
                answer.with("id", id).with("position", position)
            }
            Some((id, Place::Due(due))) => {
                answer.with_some("id", has_last.then_some(id)).with("due", due)
            }
            _ => answer,
        };
        let duplicates = Some(published.duplicates).filter(|count| has_counts && *count > 0);
        answer
            .with_some("duplicate", published.is_duplicate().then_some(true))
            .with_some("duplicates", duplicates)
            .with_some("feedback", published.feedback.as_ref())
            .with_some("subscribers", published.subscribers)
    }

    /// The WebSocket's answer to a publish whose last event has this stamp, and no id of its own.
    #[inline]
    pub fn published(reference: u64, count: usize, last: Stamp<'_>) -> Self {
        let (mut answer, origin) = (Self::new(), last.origin);
        // The server makes these prefixes, and they have nothing to escape.
        for (before, prefix, number) in [
            (r#""op":"published","ref":"#, "", reference),
            (r#","count":"#, "", count as u64),
            (r#","id":""#, &origin.id_prefix[..], last.number),
            (r#"","position":""#, &origin.position_prefix[..], last.sequence),
        ] {
            for part in [before, prefix, itoa::Buffer::new().format(number)] {
                answer.0.extend_from_slice(part.as_bytes());
            }
        }
        answer.0.push(b'"');
        answer
    }

    pub fn with_acknowledged(self, answer: Acknowledged) -> Self {
        self.with("acknowledged", answer.acknowledged)
            .with_some("published", answer.published)
            .with_some("duplicates", Some(answer.duplicates).filter(|count| *count > 0))
            .with_some("duplicate", answer.duplicate.then_some(true))
    }

    pub fn with_problem(self, problem: &Problem) -> Self {
        self.with("code", problem.code)
            .with("detail", &problem.detail)
            .with_some("line", problem.place.map(|place| place.line))
            .with_some("column", problem.place.map(|place| place.column))
            .with_some("quota", problem.quota)
            .with_some(
                "retry_after",
                problem.retry_after.map(|wait| (wait.as_secs_f64() * 1e3).ceil() / 1e3),
            )
    }

    /// The text, in UTF-8.
    pub fn finish(mut self) -> Vec<u8> {
        self.0.push(b'}');
        self.0
    }
}
