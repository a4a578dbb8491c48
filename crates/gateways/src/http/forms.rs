//! From a request's body and headers to events, in each of the forms that they can come in.

use super::call::{Call, header};
use super::envelope;
use crate::problem::Problem;
use crate::sized_work;
use axum::http::HeaderMap;
use tidings_event::limits::{BATCH_BYTES_MAX, BODY_BYTES_MAX, EVENT_TEXT_BYTES_MAX};
use tidings_event::{Batch, Event, EventBuf, Invalid, body, cloudevents, file};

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

/// The events of a body that has been read.
pub(super) fn batch_of(headers: &HeaderMap, topic: &str, body: Vec<u8>) -> Result<Batch, Problem> {
    Reader::new(Form::of(header(headers, "content-type")?, headers)?, topic, headers)?
        .read_batch(body)
}

/// A body as one event, whatever its headers say of its form.
pub(super) fn plain(headers: &HeaderMap, topic: &str, body: Vec<u8>) -> Result<Batch, Problem> {
    Reader::new(Form::Plain, topic, headers)?.read_batch(body)
}

impl Call {
    /// The events of a publish, and whether they came as a batch.
    pub async fn batch(&mut self, topic: &str) -> Result<(Batch, bool), Problem> {
        let form = Form::of(self.header("content-type")?, self.headers())?;
        let body = self.body(form.limit()).await?;
        let reader = Reader::new(form, topic, self.headers())?;
        let batch = sized_work(body.len(), || reader.read_batch(body))?;
        Ok((batch, matches!(form, Form::Batch | Form::Lines)))
    }

    /// The event of a request that takes only one. The broker has yet to check it.
    pub async fn event(&mut self, topic: &str) -> Result<EventBuf, Problem> {
        let form = match Form::of(self.header("content-type")?, self.headers())? {
            Form::Lines => Form::Plain,
            Form::Batch => {
                let detail = "this request takes one event, not a batch; send each by itself";
                return Err(Problem::new("unsupported_media_type", detail));
            }
            form => form,
        };
        let body = self.body(form.limit()).await?;
        let reader = Reader::new(form, topic, self.headers())?;
        let event = sized_work(body.len(), || reader.read_one(body))?;
        Ok(EventBuf { topic: topic.into(), ..event })
    }
}

struct Reader<'a> {
    form: Form,
    topic: &'a str,
    content_type: Option<&'a str>,
    headers: &'a HeaderMap,
}

impl<'a> Reader<'a> {
    fn new(form: Form, topic: &'a str, headers: &'a HeaderMap) -> Result<Self, Problem> {
        Ok(Self { form, topic, content_type: header(headers, "content-type")?, headers })
    }

    fn read_batch(&self, body: Vec<u8>) -> Result<Batch, Problem> {
        let mut batch = Batch::default();
        match self.form {
            Form::Plain | Form::Binary | Form::Structured => {
                batch.push(Event { topic: self.topic, ..self.read_one(body)?.as_event() })?;
            }
            Form::Lines => self.read_lines(&body, &mut batch)?,
            Form::Batch => {
                let text = body::decode_json(&body, self.content_type)?;
                cloudevents::read_batch(&text, |event| self.push_cloud_event(event, &mut batch))?;
            }
        }
        Ok(batch)
    }

    fn push_cloud_event(&self, event: &mut EventBuf, batch: &mut Batch) -> Result<(), Invalid> {
        cloudevents::check_required(event)?;
        cloudevents::strip_delivery(event);
        batch.push(Event { topic: self.topic, ..event.as_event() })
    }

    /// An event with no body yet, and the attributes that the headers give.
    fn envelope(&self) -> Result<EventBuf, Problem> {
        let mut event = EventBuf::default();
        if self.form != Form::Binary {
            envelope::add_other_headers(self.headers, &mut event.attributes);
        }
        envelope::add_cloud_event_headers(self.headers, &mut event.attributes)?;
        if self.form == Form::Binary {
            cloudevents::check_required(&event)?;
        }
        cloudevents::strip_delivery(&mut event);
        Ok(event)
    }

    fn read_one(&self, body: Vec<u8>) -> Result<EventBuf, Problem> {
        if self.form == Form::Structured {
            let mut event = EventBuf::default();
            cloudevents::read(&body::decode_json(&body, self.content_type)?, &mut event)?;
            cloudevents::check_required(&event)?;
            cloudevents::strip_delivery(&mut event);
            return Ok(event);
        }
        let mut event = EventBuf { body, ..self.envelope()? };
        if let Some(content_type) = self.content_type {
            event.attributes.set_text("datacontenttype", content_type);
            // A CloudEvent may have no data. A plain body that is nothing is not JSON.
            if self.form == Form::Plain && event.body.is_empty() && body::is_json_type(content_type)
            {
                tidings_event::json::check("")?;
            }
        }
        body::check_untyped_depth(&event.as_event())?;
        Ok(event)
    }

    fn read_lines(&self, body: &[u8], batch: &mut Batch) -> Result<(), Problem> {
        let mut shared = self.envelope()?.attributes;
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
                file::Form::CloudEvent => self.push_cloud_event(&mut item.event, batch),
                _ => {
                    let (topic, attributes) = (self.topic, shared.as_attributes());
                    batch.push(Event { topic, attributes, ..item.event.as_event() })
                }
            };
            pushed.map_err(|fault| fault.within("line", item.line))?;
        }
    }
}
