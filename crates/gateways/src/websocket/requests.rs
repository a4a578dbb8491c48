//! Carrying out a WebSocket client's requests, each of which gets one answer.

use super::outgoing::Outgoing;
use crate::answer::Answer;
use crate::http::Gateway;
use crate::problem::Problem;
use crate::sized_work;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use tidings_broker::{Selection, Session, Start};
use tidings_event::{Batch, Event, EventBuf, body, cloudevents, frame};

pub(super) struct Requests<'a> {
    pub gateway: &'a Gateway,
    pub session: Session,
}

/// A request's fields, each taken out as it is used so that any left over can be named.
struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Fields<'a> {
    fn take<T: Deserialize<'a>>(&mut self, name: &str, kind: &str) -> Result<Option<T>, Problem> {
        let value = self.0.remove(name).map_or(Ok(None), |raw| serde_json::from_str(raw.get()));
        value.map_err(|_| invalid(format!("`{name}` must be {kind}")))
    }

    fn text(&mut self, name: &str) -> Result<Option<String>, Problem> {
        self.take(name, "a string")
    }

    fn selection(&mut self, base: Selection) -> Result<Selection, Problem> {
        let (topic, filter, dialect) =
            (self.text("topic")?, self.text("where")?, self.text("dialect")?);
        Ok(base.with(topic.as_deref(), filter.as_deref(), dialect.as_deref())?)
    }

    fn finish(&self, op: &str) -> Result<(), Problem> {
        self.0
            .keys()
            .next()
            .map_or(Ok(()), |name| Err(invalid(format!("`{op}` has no field {name:?} here"))))
    }
}

fn invalid(detail: impl Into<String>) -> Problem {
    Problem::new("invalid_message", detail)
}

/// What an answer repeats of its request.
#[derive(Default, Serialize)]
struct Echo {
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    reference: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u32>,
}

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
enum Outcome {
    Subscribed { position: String },
    Changed { position: String },
    Unsubscribed,
    Published(Answer),
    Error(Problem),
}

impl Requests<'_> {
    pub async fn text(&mut self, text: &str, outgoing: &mut Outgoing) -> String {
        let mut echo = Echo::default();
        let outcome = self.carry_out(text, &mut echo, outgoing).await;
        self.answer(outcome, echo)
    }

    pub fn binary(&self, message: &[u8]) -> String {
        let mut echo = Echo::default();
        let outcome = frame::Publish::read(message).map_err(Problem::from).and_then(|publish| {
            echo.reference = Some(publish.reference);
            self.publish(Batch::from_records(publish.records)?, publish.idempotency_key)
        });
        self.answer(outcome, echo)
    }

    fn answer(&self, outcome: Result<Outcome, Problem>, echo: Echo) -> String {
        #[derive(Serialize)]
        struct Whole {
            #[serde(flatten)]
            outcome: Outcome,
            #[serde(flatten)]
            echo: Echo,
        }
        let refused = outcome.inspect_err(|problem| self.gateway.note_refusal(problem.code));
        let outcome = refused.unwrap_or_else(Outcome::Error);
        serde_json::to_string(&Whole { outcome, echo }).unwrap_or_default()
    }

    async fn carry_out(
        &mut self,
        text: &str,
        echo: &mut Echo,
        outgoing: &mut Outgoing,
    ) -> Result<Outcome, Problem> {
        const OPS: &str = "`op` must be subscribe, change, unsubscribe or publish";
        let fields = serde_json::from_str(text).map(Fields);
        let mut fields =
            fields.map_err(|fault| invalid(format!("a request is one JSON object: {fault}")))?;
        echo.reference = fields.take("ref", "an integer, 0 or more")?;
        let op = fields.text("op")?.ok_or_else(|| invalid(OPS))?;
        if op == "publish" {
            return sized_work(text.len(), || self.publish_json(fields));
        }
        echo.id = fields.take("id", "an integer from 0 to 4294967295")?;
        let id = echo
            .id
            .ok_or_else(|| invalid(format!("`{op}` needs an `id`, a number of your choice")));
        match &*op {
            "subscribe" => {
                let selection = fields.selection(Selection::default())?;
                let start = fields.text("from")?.map_or(Ok(Start::Now), |text| text.parse())?;
                fields.finish(&op)?;
                Ok(Outcome::Subscribed {
                    position: self.session.subscribe(id?, selection, start).await?,
                })
            }
            "change" => {
                let id = id?;
                let selection = fields.selection(self.session.selection(id)?)?;
                fields.finish(&op)?;
                Ok(Outcome::Changed { position: self.session.change(id, selection).await? })
            }
            "unsubscribe" => {
                fields.finish(&op)?;
                // A client that publishes and then unsubscribes expects the event that it caused.
                outgoing.push_ready_events(&mut self.session);
                self.session.unsubscribe(id?)?;
                Ok(Outcome::Unsubscribed)
            }
            _ => Err(invalid(OPS)),
        }
    }

    fn publish_json(&self, mut fields: Fields<'_>) -> Result<Outcome, Problem> {
        let topic = fields.text("topic")?.ok_or_else(|| invalid("`publish` needs a `topic`"))?;
        let key = fields.text("idempotency_key")?.filter(|key| !key.is_empty());
        let mut event = EventBuf::default();
        if let Some(structured) = fields.0.remove("event") {
            cloudevents::read(structured.get(), &mut event)?;
            cloudevents::check_required(&event)?;
        } else {
            cloudevents::read(&plain_as_structured(&mut fields)?, &mut event)?;
        }
        fields.finish("publish")?;
        cloudevents::strip_delivery(&mut event);
        let event = Event { topic: &topic, ..event.as_event() };
        body::check_untyped_depth(&event)?;
        let mut batch = Batch::default();
        batch.push(event)?;
        self.publish(batch, key.as_deref())
    }

    fn publish(&self, batch: Batch, key: Option<&str>) -> Result<Outcome, Problem> {
        let options = tidings_broker::PublishOptions { idempotency_key: key, ..Default::default() };
        let pending = self.gateway.broker.publish(batch, options)?;
        self.gateway.broker.flush();
        pending.ticket.outcome().transpose()?;
        Ok(Outcome::Published(pending.answer.into()))
    }
}

/// A plain body and its attributes are a structured event that may lack anything, and are read as one.
fn plain_as_structured(fields: &mut Fields<'_>) -> Result<String, Problem> {
    let mut members: BTreeMap<String, &RawValue> =
        fields.take("attributes", "an object")?.unwrap_or_default();
    for name in ["data", "data_base64"] {
        if members.contains_key(name) {
            return Err(invalid(format!("`{name}` goes beside `attributes`, not in it")));
        }
        members.extend(fields.0.remove_entry(name));
    }
    serde_json::to_string(&members).map_err(|fault| invalid(fault.to_string()))
}
