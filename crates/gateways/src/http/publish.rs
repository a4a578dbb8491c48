//! `POST /v1/events/{topic}`, in each of its forms.

use super::body::Unread;
use super::{Gateway, envelope, json};
use crate::answer::Answer;
use crate::problem::Problem;
use crate::sized_work;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::response::Response;
use percent_encoding::percent_decode_str;
use std::sync::Arc;
use tidings_event::limits::{BATCH_BYTES_MAX, BODY_BYTES_MAX, EVENT_TEXT_BYTES_MAX};
use tidings_event::{Batch, Event, EventBuf, Invalid, body, cloudevents, file, topic};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Form {
    Plain,
    Binary,
    Structured,
    Batch,
    Lines,
}

impl Form {
    fn of(content_type: Option<&str>, headers: &HeaderMap) -> Result<Self, Problem> {
        let essence = content_type.and_then(|text| text.split(';').next()).unwrap_or_default();
        Ok(match &*essence.trim().to_ascii_lowercase() {
            "application/cloudevents+json" => Self::Structured,
            "application/cloudevents-batch+json" => Self::Batch,
            other if other.starts_with("application/cloudevents") => {
                let detail = "CloudEvents are accepted as application/cloudevents+json, as \
                              application/cloudevents-batch+json, or in binary mode";
                return Err(Problem::new("unsupported_media_type", detail));
            }
            _ if headers.contains_key("ce-specversion") => Self::Binary,
            "application/x-ndjson" | "application/ndjson" | "application/jsonl" => Self::Lines,
            _ => Self::Plain,
        })
    }

    fn limit(self) -> (&'static str, usize) {
        match self {
            Self::Plain | Self::Binary => ("the event's body", BODY_BYTES_MAX),
            Self::Structured => ("the structured event", EVENT_TEXT_BYTES_MAX),
            Self::Batch | Self::Lines => ("the batch", BATCH_BYTES_MAX),
        }
    }
}

pub(super) async fn publish(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
) -> Result<Response, Problem> {
    let (request, body) = request.into_parts();
    let headers = &request.headers;
    let body = Unread::new(body, headers);
    let path = request.uri.path().strip_prefix("/v1/events/").unwrap_or_default();
    let topic = percent_decode_str(path)
        .decode_utf8()
        .map_err(|_| Invalid::Topic("the topic is not UTF-8; percent-encode its UTF-8".into()))?;
    topic::check(&topic)?;
    let (content_type, key) =
        (header(headers, "content-type")?, header(headers, "idempotency-key")?);
    let form = Form::of(content_type, headers)?;
    let (what, limit) = form.limit();
    let body = body.read(headers, what, limit).await?;

    let options = tidings_broker::PublishOptions { idempotency_key: key, ..Default::default() };
    let pending = sized_work(body.len(), || {
        let mut reader = Reader { topic: &topic, content_type, headers, batch: Batch::default() };
        reader.read(form, body)?;
        Ok::<_, Problem>(gateway.broker.publish(reader.batch, options)?)
    })?;
    let answer = Answer::from(pending.done().await?);
    let is_batch = matches!(form, Form::Batch | Form::Lines);
    Ok(json(
        "application/json",
        &if is_batch { answer.for_a_batch() } else { answer.for_one_event() },
    ))
}

/// An empty header counts as none.
fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Problem> {
    let value = headers.get(name).filter(|value| !value.is_empty());
    let text = value.map(|value| std::str::from_utf8(value.as_bytes())).transpose();
    text.map_err(|_| Problem::request(format!("the header `{name}` is not UTF-8")))
}

/// Turns one request into a batch.
struct Reader<'a> {
    topic: &'a str,
    content_type: Option<&'a str>,
    headers: &'a HeaderMap,
    batch: Batch,
}

impl Reader<'_> {
    fn read(&mut self, form: Form, body: Vec<u8>) -> Result<(), Problem> {
        match form {
            Form::Plain | Form::Binary => self.read_one(form, body)?,
            Form::Lines => self.read_lines(&body)?,
            Form::Structured => {
                let mut event = EventBuf::default();
                cloudevents::read(&body::decode_json(&body, self.content_type)?, &mut event)?;
                self.push_cloud_event(&mut event)?;
            }
            Form::Batch => {
                let text = body::decode_json(&body, self.content_type)?;
                cloudevents::read_batch(&text, |event| self.push_cloud_event(event))?;
            }
        }
        Ok(())
    }

    fn push(&mut self, event: Event<'_>) -> Result<(), Invalid> {
        self.batch.push(Event { topic: self.topic, ..event })
    }

    fn push_cloud_event(&mut self, event: &mut EventBuf) -> Result<(), Invalid> {
        cloudevents::check_required(event)?;
        cloudevents::strip_delivery(event);
        self.push(event.as_event())
    }

    /// An event with no body yet, and the attributes that the headers give.
    fn envelope(&self, form: Form) -> Result<EventBuf, Problem> {
        let mut event = EventBuf::default();
        if form != Form::Binary {
            envelope::add_other_headers(self.headers, &mut event.attributes);
        }
        envelope::add_cloud_event_headers(self.headers, &mut event.attributes)?;
        if form == Form::Binary {
            cloudevents::check_required(&event)?;
        }
        cloudevents::strip_delivery(&mut event);
        Ok(event)
    }

    fn read_one(&mut self, form: Form, body: Vec<u8>) -> Result<(), Problem> {
        let mut event = EventBuf { body, ..self.envelope(form)? };
        if let Some(content_type) = self.content_type {
            event.attributes.set_text("datacontenttype", content_type);
            // A CloudEvent may have no data. A plain body that is nothing is not JSON.
            if form == Form::Plain && event.body.is_empty() && body::is_json_type(content_type) {
                tidings_event::json::check("")?;
            }
        }
        body::check_untyped_depth(&event.as_event())?;
        Ok(self.push(event.as_event())?)
    }

    fn read_lines(&mut self, body: &[u8]) -> Result<(), Problem> {
        let mut shared = self.envelope(Form::Lines)?.attributes;
        // With one id, every line after the first would be a repeat.
        shared.remove("id");
        shared.remove("datacontenttype");
        let mut lines = file::Reader::json_lines(body);
        loop {
            let item = match lines.next_item() {
                Ok(Some(item)) => item,
                Ok(None) => return Ok(()),
                Err(file::Error::Invalid(invalid)) => return Err(invalid.into()),
                Err(file::Error::Io(fault)) => return Err(Problem::request(fault.to_string())),
            };
            let pushed = match item.form {
                file::Form::CloudEvent => self.push_cloud_event(&mut item.event),
                _ => {
                    self.push(Event { attributes: shared.as_attributes(), ..item.event.as_event() })
                }
            };
            pushed.map_err(|fault| fault.within("line", item.line))?;
        }
    }
}
