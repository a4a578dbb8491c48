//! Streaming and settling a durable subscription's events, which every protocol does alike.

use crate::fields::Fields;
use crate::problem::Problem;
use crate::{WRITE_BYTES, described};
use serde_json::value::RawValue;
use tidings_broker::{Acknowledged, Broker, Consumer, Error, Events, Nack, Pending};
use tidings_event::Batch;

const WINDOW: usize = 1000;
/// In one write. An event's envelope and receipt can be much larger than its record.
const WRITE_EVENTS_MAX: usize = 1024;

/// A consumer that takes one write's worth at a time, and no more than its limit.
#[derive(Debug)]
pub(crate) struct Stream {
    /// `None` once the limit is reached.
    consumer: Option<Consumer>,
    left: usize,
    /// In one take.
    most: usize,
}

impl Stream {
    pub fn open(
        broker: &Broker,
        name: &str,
        window: Option<usize>,
        limit: Option<usize>,
        is_automatic: bool,
    ) -> Result<Self, Error> {
        let consumer = broker.consume(name, window.unwrap_or(WINDOW), is_automatic)?;
        let left = limit.unwrap_or(usize::MAX);
        Ok(Self { consumer: (left > 0).then_some(consumer), left, most: WRITE_EVENTS_MAX })
    }

    /// With no limit, and at most `most` events at a time.
    pub fn of(consumer: Consumer, most: usize) -> Self {
        Self { consumer: Some(consumer), left: usize::MAX, most: most.min(WRITE_EVENTS_MAX) }
    }

    /// Gives `None` after the limit. It can be cancelled.
    pub async fn next(&mut self) -> Result<Option<Events>, Error> {
        let Some(consumer) = &mut self.consumer else { return Ok(None) };
        let events = consumer.next(self.left.min(self.most), WRITE_BYTES).await?;
        self.left -= events.len();
        if let Some(consumer) = self.consumer.take_if(|_| self.left == 0) {
            consumer.finish();
        }
        Ok(Some(events))
    }
}

fn take_receipts(fields: &mut Fields<'_>) -> Result<Option<Vec<String>>, Problem> {
    fields.take("receipts", "a list of strings")
}

/// The rest of an `ack` request.
#[derive(Debug)]
pub(crate) struct Acknowledgement {
    receipts: Vec<String>,
    outputs: Option<Batch>,
}

impl Acknowledgement {
    pub fn read(fields: &mut Fields<'_>) -> Result<Self, Problem> {
        let receipts = take_receipts(fields)?;
        let items: Option<Vec<&RawValue>> = fields.take("publish", "a list of objects")?;
        fields.finish()?;
        let mut outputs = items.is_some().then(Batch::default);
        for (item, number) in items.into_iter().flatten().zip(1..) {
            let mut push = || {
                let event = described::finish_with_event(&mut fields.nested(item)?)?;
                Ok::<_, Problem>(outputs.get_or_insert_default().push(event.as_event())?)
            };
            push().map_err(|problem| problem.within("`publish`, event", number))?;
        }
        Ok(Self { receipts: fields.require("receipts", receipts)?, outputs })
    }

    pub fn stage(self, broker: &Broker, name: &str) -> Result<Pending<Acknowledged>, Error> {
        broker.acknowledge(name, &self.receipts, self.outputs)
    }
}

/// The rest of a `nack` request.
#[derive(Debug)]
pub(crate) struct Return {
    receipts: Vec<String>,
    how: Nack,
}

impl Return {
    pub fn read(fields: &mut Fields<'_>) -> Result<Self, Problem> {
        let receipts = take_receipts(fields)?;
        let how = Nack { delay: fields.text("delay")?, give_up: fields.flag("give_up")? };
        fields.finish()?;
        Ok(Self { receipts: fields.require("receipts", receipts)?, how })
    }

    pub fn stage(self, broker: &Broker, name: &str) -> Result<Pending<usize>, Error> {
        broker.give_back(name, &self.receipts, &self.how)
    }
}
