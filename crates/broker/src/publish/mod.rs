//! A client's publish: what it may ask for, and how it is answered.

mod fanout;
mod keys;
mod memory;
mod parts;

pub(crate) use fanout::{DurableRun, Fanout};
pub use keys::REPEATABLE;
pub(crate) use keys::{Key, Keys, Repeats};
pub(crate) use memory::{KeyMemory, Spot};
pub use parts::EXPIRY;
pub(crate) use parts::{Part, Sender, split};

use crate::access::Verb;
use crate::cluster::Placed;
use crate::limits::{DURATION_MAX, IDEMPOTENCY_KEY_BYTES_MAX};
use crate::transaction::Transaction;
use crate::{Broker, Error, Notes, Pending, Ticket, feedback, later, units};
use schemars::JsonSchema;
use serde::Serialize;
use std::sync::Arc;
use tidings_event::time::parse_instant;
use tidings_event::{Batch, Event, EventBuf, Invalid, Stamp};
use tidings_store::Run;

/// What a publisher can ask for, as it wrote it.
#[derive(Debug, Clone, Copy, Default)]
pub struct PublishOptions<'a> {
    pub idempotency_key: Option<&'a str>,
    /// The name of the client's class.
    pub class: Option<&'a str>,
    pub priority: Option<&'a str>,
    pub ttl: Option<&'a str>,
    pub delay: Option<&'a str>,
    pub at: Option<&'a str>,
    pub feedback: bool,
    pub report: bool,
}

/// The answer to a publish.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Published {
    /// Events in the batch, repeats included.
    pub count: usize,
    /// How many of them were not stored again.
    pub duplicates: usize,
    /// The id and the place of the last event.
    pub last: Option<(String, Place)>,
    /// The topic on which feedback and reports come.
    pub feedback: Option<String>,
    /// If a report was asked for.
    pub subscribers: Option<Reach>,
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Place {
    Position(String),
    /// The time at which it will be published.
    Due(String),
}

/// The subscriptions that events were queued for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, JsonSchema, serde::Deserialize)]
pub struct Reach {
    pub live: u64,
    pub durable: u64,
}

/// The answer to [`Broker::publish_alike`].
#[derive(Debug)]
pub struct Stamped {
    run: Arc<Run>,
    number: u64,
    sequence: u64,
    time_us: i64,
}

impl Stamped {
    /// That of the first event, for its id and position.
    #[inline]
    pub fn stamp(&self) -> Stamp<'_> {
        let Self { number, sequence, time_us, .. } = *self;
        Stamp { origin: &self.run.origin, number, sequence, time_us, publisher: None }
    }
}

impl Published {
    /// Whether it was all published before.
    pub fn is_duplicate(&self) -> bool {
        self.count > 0 && self.duplicates == self.count
    }
}

pub(crate) fn check_key(idempotency_key: Option<&str>) -> Result<(), Invalid> {
    match idempotency_key.map_or(0, str::len) {
        ..=IDEMPOTENCY_KEY_BYTES_MAX => Ok(()),
        _ => Err(Invalid::too_many_bytes("the idempotency key", IDEMPOTENCY_KEY_BYTES_MAX)),
    }
}

impl Broker {
    /// Stores all of a batch or none, and queues it for its subscribers. It waits for none of them.
    pub fn publish(
        &self,
        mut batch: Batch,
        options: PublishOptions<'_>,
    ) -> Result<Pending<Published>, Error> {
        let core = &*self.core;
        let key = options.idempotency_key;
        check_key(key)?;
        let mut transaction = Transaction::new(core);
        let mut sender = self.sender(options.class)?;
        let due_us = options.due_us(transaction.time_us)?;
        batch = options.set_attributes(batch, due_us.unwrap_or(0).max(transaction.time_us))?;
        self.admit(&batch)?;
        if let Some(due_us) = due_us {
            return later::schedule(self, batch, sender, key, due_us);
        }
        let mut topic = None;
        if options.feedback || options.report {
            topic = Some(feedback::ask(core, &mut batch, &mut sender, &options)?);
        }
        transaction.is_patient = self.is_eager();
        transaction.add_published(batch, sender, key);
        let in_cluster = core
            .node()
            .filter(|_| options.report)
            .zip(transaction.first_entry())
            .map(|(node, entry)| node.reach(core, entry));
        let (staged, has_key, has_report) = (transaction.stage()?, key.is_some(), options.report);
        let reach = in_cluster.unwrap_or(staged.reach);
        Ok(staged.answer(move |Placed { published: mut answer, .. }| {
            // Any subscriber could repeat an event's source and id, but only its publisher knows the key.
            answer.feedback = topic.filter(|_| answer.duplicates == 0 || has_key);
            answer.subscribers = (has_report && answer.duplicates == 0).then_some(reach);
            answer
        }))
    }

    /// As [`Self::publish`] with no options, and in one step with changes to a client's notes. It
    /// answers whether any subscription may want any of the events. A node of a cluster has to ask for that, which
    /// blocks, and so says yes unless the caller `minds_silence`.
    pub fn publish_noting(
        &self,
        batch: Batch,
        notes: Notes,
        minds_silence: bool,
    ) -> Result<(bool, Ticket), Error> {
        let mut transaction = Transaction::new(&self.core);
        let sender = self.sender(None)?;
        self.admit(&batch)?;
        (transaction.is_patient, transaction.edits) = (self.is_eager(), notes.edits);
        transaction.add_published(batch, sender, None);
        // A subscription may end with these events, so it is asked first.
        let entry = (minds_silence && self.is_node()).then(|| transaction.first_entry()).flatten();
        let is_heard =
            entry.filter(|_| transaction.inbound.is_none()).and_then(|it| self.is_heard(&it));
        let staged = transaction.stage()?;
        Ok((is_heard.unwrap_or(staged.is_wanted), staged.ticket))
    }

    /// Refuses one event that the caller may not publish, before it joins a batch.
    pub fn check_event(&self, event: &Event<'_>) -> Result<(), Error> {
        self.check_events(&Batch::of(*event))
    }

    /// Whether the caller's events on this topic, or on any one, are all allowed or all refused,
    /// whatever they say.
    #[inline]
    pub fn judges_alike(&self, topic: Option<&str>) -> bool {
        let (principal, channels) = (&self.caller.principal, &self.core.catalogue);
        let has_no_filter = || principal.grants(Verb::Publish).iter().all(|it| it.filter.is_none());
        (principal.is_unbounded || has_no_filter())
            && !topic.map_or_else(|| channels.has_plugins(), |it| channels.plugin_of(it).is_some())
            && !topic.map_or_else(
                || channels.has_advertised_only(),
                |it| channels.is_advertised_only(it),
            )
    }

    /// Publishes events that have one topic and no attributes, and so get consecutive stamps. A
    /// gateway can thus stage many small publishes as one, and still answer each.
    pub fn publish_alike(
        &self,
        batch: Batch,
        class: Option<&str>,
    ) -> Result<Pending<Stamped>, Error> {
        let mut transaction = Transaction::new(&self.core);
        let sender = self.sender(class)?;
        self.admit(&batch)?;
        transaction.is_patient = self.is_eager();
        transaction.add(batch, sender);
        debug_assert_eq!(transaction.parts.len(), 1);
        let number = transaction.parts.first().map_or(0, |part| part.number);
        let (staged, run) = (transaction.stage()?, Arc::clone(&self.core.run));
        let time_us = transaction.time_us;
        Ok(staged.answer(move |it| Stamped { run, number, sequence: it.sequence, time_us }))
    }
}

impl PublishOptions<'_> {
    fn due_us(&self, now_us: i64) -> Result<Option<i64>, Error> {
        let refuse = |detail: &str| Err(Error::Request(detail.into()));
        let due_us = match (self.delay, self.at) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => return refuse("give `delay` or `at`, not both"),
            (Some(delay), None) => now_us + units::delay_us("delay", delay)?,
            (None, Some(at)) => match parse_instant(at) {
                Some(time) => time.as_microsecond().max(0),
                None => {
                    return refuse("`at` must be an RFC 3339 time, such as 2030-01-01T09:00:00Z");
                }
            },
        };
        if due_us - now_us > DURATION_MAX.as_micros() as i64 {
            return refuse("`at` is more than the limit of 36500d ahead");
        }
        if self.feedback || self.report {
            return refuse(
                "an event that is published for later can't ask for feedback or a report",
            );
        }
        Ok(Some(due_us))
    }

    /// Writes `priority` and `ttl` into each event, where subscribers and filters see them.
    fn set_attributes(&self, batch: Batch, start_us: i64) -> Result<Batch, Error> {
        if self.priority.is_none() && self.ttl.is_none() {
            return Ok(batch);
        }
        let priority = self.priority.map(units::priority).transpose()?;
        let ttl_us = self.ttl.map(|ttl| units::duration_us("ttl", ttl)).transpose()?;
        let expiry = ttl_us.map(|ttl_us| units::time_text(start_us + ttl_us));
        let mut changed = Batch::default();
        for mut event in batch.iter().map(EventBuf::from) {
            priority.iter().for_each(|given| event.attributes.set_text("priority", given.name()));
            expiry.iter().for_each(|time| event.attributes.set_text(EXPIRY, time));
            changed.push(event.as_event())?;
        }
        Ok(changed)
    }
}
