//! The publishes of one read, which are staged as one batch.
//!
//! Each event is checked as it joins, so each has its own answer. What can then still fail, such as
//! the disk, fails the connection, and none of the later answers is sent.

use super::answers::Answer;
use super::spelling::REPLIES;
use super::{End, Link};
use crate::fields::Fields;
use crate::problem::Problem;
use crate::sized_work;
use std::borrow::Cow;
use tidings_broker::{Broker, DeviceFields, Notes, PEOPLE, PublishOptions, Ticket};
use tidings_event::limits::BODY_BYTES_MAX;
use tidings_event::wire::is_same;
use tidings_event::{Attributes, Batch, Event, EventBuf, Invalid, topic};

#[derive(Default)]
pub struct Intake {
    batch: Batch,
    /// These go with the batch, and these are sent once it is safe.
    pub notes: Notes,
    pub answers: Vec<u8>,
    pub marks: u32,
    /// The latest topic that the client may publish on: as it wrote it, and as the broker has it.
    written: Vec<u8>,
    topic: String,
    /// Each event has to be shown to the grants.
    is_judged: bool,
    /// What the protocol calls the last event's kind, if it may be followed by [`Self::push_again`].
    kind: Option<u8>,
    /// About how much more is to come in this read.
    expected_bytes: usize,
}

impl Intake {
    pub(super) fn new(expected_bytes: usize) -> Self {
        Self { expected_bytes, ..Self::default() }
    }

    /// Sets the topic of the next event, from the protocol's spelling of it.
    #[inline]
    pub fn aim(
        &mut self,
        broker: &Broker,
        written: &[u8],
        spell: impl FnOnce(&str) -> Result<Cow<'_, str>, Invalid>,
    ) -> Result<(), Problem> {
        self.kind = None;
        if is_same(written, &self.written) && !written.is_empty() {
            return Ok(());
        }
        self.written.clear();
        let not_text = |_| Invalid::Topic("the topic is not UTF-8".into());
        (*spell(std::str::from_utf8(written).map_err(not_text)?)?).clone_into(&mut self.topic);
        if self.receipt().is_none() && self.device().is_none() {
            topic::check(&self.topic)?;
            broker.check_publishing(&self.topic)?;
            self.is_judged = !broker.judges_alike(Some(&self.topic));
            self.written.extend_from_slice(written);
        }
        Ok(())
    }

    pub fn has_events(&self) -> bool {
        !self.batch.is_empty()
    }

    /// If the next event is the answer to a publisher that asked for one.
    fn receipt(&self) -> Option<&str> {
        self.topic.strip_prefix(REPLIES)?.strip_prefix('/')
    }

    /// If the next event shows a person's device: those two.
    fn device(&self) -> Option<(&str, &str)> {
        let (user, rest) = self.topic.strip_prefix(PEOPLE)?.strip_prefix('/')?.split_once('/')?;
        Some((user, rest.strip_prefix("devices/")?))
    }

    /// The body is a device's fields, or just its status. With none, the device goes.
    fn show(
        &self,
        link: &mut Link,
        (user, device): (&str, &str),
        body: &[u8],
    ) -> Result<(), Problem> {
        let (person, text) = (link.broker.person(user)?, String::from_utf8_lossy(body));
        let fields: DeviceFields = match text.trim() {
            "" | "offline" => {
                let pending = link.ties.get_or_insert_default().hide(&person, device)?;
                link.wait_for(pending.ticket, 0);
                return Ok(());
            }
            object if object.starts_with('{') => {
                Fields::read(object, "invalid_request")?.into_struct()?
            }
            word => {
                Fields::read(&serde_json::json!({"status": word}).to_string(), "invalid_request")?
                    .into_struct()?
            }
        };
        let pending = if fields.lease.is_some() {
            person.show(device, fields)
        } else {
            link.ties.get_or_insert_default().show(&person, fields.device(device)?)
        };
        Ok(pending.map(|it| link.wait_for(it.ticket, body.len()))?)
    }

    /// Adds an event on the topic that was aimed at. The inner refusal is of that event alone.
    #[inline]
    pub fn push(
        &mut self,
        link: &mut Link,
        attributes: Attributes<'_>,
        body: &[u8],
    ) -> Result<Result<(), Problem>, End> {
        let event = Event { attributes, ..Event::new(&self.topic, body) };
        if self.written.is_empty() {
            return self.reply(link, event.into());
        } else if let Err(invalid) = event.check() {
            return Ok(Err(invalid.into()));
        } else if self.is_judged
            && let Err(refusal) = link.broker.check_event(&event)
        {
            return Ok(Err(refusal.into()));
        }
        if self.expected_bytes > 0 {
            let bytes = std::mem::take(&mut self.expected_bytes);
            self.batch.reserve(bytes + bytes / 8);
        }
        self.batch.push_trusted(event);
        Ok(Ok(()))
    }

    /// Says that the event just pushed states no type, and that all of this kind get its attributes.
    pub fn allow_again(&mut self, kind: u8) {
        self.kind = (!self.is_judged && !self.written.is_empty()).then_some(kind);
    }

    /// The topic as it was written, if an event of this kind on it needs no checks.
    #[inline]
    pub fn last_topic(&self, kind: u8) -> Option<&[u8]> {
        (self.kind == Some(kind)).then_some(&self.written)
    }

    /// Adds such an event, unless it is too large.
    #[inline]
    pub fn push_again(&mut self, body: &[u8]) -> bool {
        (body.len() <= BODY_BYTES_MAX).then(|| self.batch.push_again(body)).is_some()
    }

    #[cold]
    fn reply(&mut self, link: &mut Link, answer: EventBuf) -> Result<Result<(), Problem>, End> {
        self.stage(link)?;
        if let Some(device) = self.device() {
            return Ok(self.show(link, device, &answer.body));
        }
        let (receipt, bytes) = (self.receipt().unwrap_or_default(), answer.body.len());
        let sent = link.broker.send_feedback(receipt, answer, PublishOptions::default());
        Ok(sent.map(|pending| link.wait_for(pending.ticket, bytes)).map_err(Problem::from))
    }

    /// Publishes an event on the topic that was aimed at, and keeps it as that topic's value.
    pub fn retain(
        &mut self,
        link: &mut Link,
        (attributes, body): (Attributes<'_>, &[u8]),
        notes: Notes,
    ) -> Result<Result<(), Problem>, End> {
        self.stage(link)?;
        if let Some(device) = self.device() {
            let shown = self.show(link, device, body);
            self.notes = notes;
            return Ok(shown);
        }
        let event = Event { attributes, ..Event::new(&self.topic, body) };
        let staged = sized_work(body.len(), || link.broker.retain(event.into(), notes));
        Ok(staged.map(|ticket| link.wait_for(ticket, body.len())).map_err(Problem::from))
    }

    /// Stages what it has.
    #[inline]
    pub fn stage(&mut self, link: &mut Link) -> Result<(), End> {
        self.stage_minding(link, false).map(drop)
    }

    /// The same, and with `minds_silence` gives whether any subscription wants any of that.
    pub fn stage_minding(&mut self, link: &mut Link, minds_silence: bool) -> Result<bool, End> {
        let (batch, notes) = (std::mem::take(&mut self.batch), self.notes.take());
        let (bytes, marks) = (std::mem::take(&mut self.answers), std::mem::take(&mut self.marks));
        let staged_bytes = batch.records().len();
        (self.expected_bytes, self.kind) = (0, None);
        let (is_wanted, ticket) = if !batch.is_empty() {
            sized_work(staged_bytes, || link.broker.publish_noting(batch, notes, minds_silence))?
        } else if !notes.is_empty() {
            (false, link.broker.note(notes)?)
        } else if !bytes.is_empty() || marks > 0 {
            (false, Ticket::default())
        } else {
            return Ok(false);
        };
        link.answers.push(Answer { ticket, bytes, staged_bytes, marks }, &mut link.socket);
        Ok(is_wanted)
    }
}
