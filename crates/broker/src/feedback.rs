//! Answers and reports to the publisher of one event. They are ordinary events, on a topic that only
//! the publisher is told and that only its exact name selects.

use crate::publish::{Key, Sender};
use crate::receipt::{self, Purpose, Receipt, Reply};
use crate::transaction::Transaction;
use crate::{Broker, Core, Error, Pending, PublishOptions, Published};
use tidings_event::topic::Level;
use tidings_event::{Batch, EventBuf, Invalid, TopicPattern};

pub(crate) const ROOT: &str = "$feedback";

pub(crate) fn check_pattern(pattern: &TopicPattern) -> Result<(), Error> {
    let mut levels = pattern.levels();
    if levels.next() == Some(Level::Exactly(ROOT))
        && levels.any(|level| !matches!(level, Level::Exactly(_)))
    {
        Err(Invalid::Topic(format!(
            "no wildcard is allowed under `{ROOT}`; subscribe to the topic that a publish was answered with"
        )))?;
    }
    Ok(())
}

pub(crate) fn topic(core: &Core, request: u128) -> String {
    let tag = core.signer.tag(Purpose::Topic, &request.to_le_bytes());
    format!("{ROOT}/{:032x}", u128::from_le_bytes(tag))
}

/// Marks a publish of one event as asking for feedback or a report, and gives the topic for those.
pub(crate) fn ask(
    core: &Core,
    batch: &mut Batch,
    sender: &mut Sender,
    options: &PublishOptions<'_>,
) -> Result<String, Error> {
    if batch.len() != 1 {
        let detail = "`feedback` and `report` are for a single event; publish each by itself";
        return Err(Error::Request(detail.into()));
    }
    // A repeat with the same idempotency key is given the same topic.
    let seed = match options.idempotency_key {
        Some(key) => Key::of(&[batch.event(0).topic, key]),
        None => Key::of(&[&core.id(core.take_numbers(1))]),
    };
    let request = u128::from_le_bytes(core.signer.tag(Purpose::Request, &seed.0));
    sender.report = options.report.then_some(request);
    if options.feedback {
        let mut event = EventBuf::from(batch.event(0));
        let channel = core.catalogue.channels().quality(&event.topic).channel;
        let receipt = Receipt { claim: None, reply: Some(Reply { request, channel }) };
        event.attributes.set_text(receipt::ATTRIBUTE, &core.signer.write(receipt));
        batch.clear();
        batch.push_trusted(event.as_event());
    }
    Ok(topic(core, request))
}

impl Broker {
    /// Answers the publisher of the event that a receipt came with, and gives the answer's id. The
    /// answer's own topic is ignored.
    pub fn send_feedback(
        &self,
        receipt: &str,
        mut answer: EventBuf,
    ) -> Result<Pending<String>, Error> {
        let core = &*self.core;
        let Reply { request, channel } =
            core.signer.read(receipt)?.reply.ok_or(Error::NoFeedback)?;
        answer.as_event().check()?;
        answer.topic = topic(core, request);
        if answer.attributes.as_attributes().get("type").is_none() {
            answer.attributes.set_text("type", "tidings.feedback");
        }
        let (mut batch, mut transaction) = (Batch::default(), Transaction::new(core));
        batch.push_trusted(answer.as_event());
        transaction.add_published(
            batch,
            Sender { channel: Some(channel), ..Sender::default() },
            None,
        );
        let staged = transaction.stage()?;
        let Published { last, .. } = staged.published;
        Ok(Pending { answer: last.map(|(id, _)| id).unwrap_or_default(), ticket: staged.ticket })
    }
}
