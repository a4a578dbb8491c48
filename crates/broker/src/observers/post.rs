//! One observer's hold on the broker: its baseline, its events, and the demand for them.

use super::{ObserverFields, Row};
use crate::cluster::{Subject, own_digest_us};
use crate::draft::Draft;
use crate::notice::{self, Audience};
use crate::publish::Sender;
use crate::tables::{self, BASELINES, OBSERVERS, Owned};
use crate::transaction::Transaction;
use crate::{Broker, Core, Error, Events, adverts, commit};
use hashbrown::HashSet;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::Arc;
use tidings_event::Batch;
use tidings_store::{Edit, Entry, Terms};

/// Stands for an item's key.
type Print = [u8; 16];

/// What is stored of an observer beside its fields and its items.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObserverProgress {
    pub has_baseline: bool,
    pub items: u64,
    /// Of the digests of all the items, if the baseline is just what some look saw.
    pub sum: Option<String>,
    /// The source's own.
    pub cursor: Value,
    pub published: u64,
    /// When it last looked, if it does so rarely, or else some time before.
    pub looked_us: i64,
    /// Since when it has failed, and why.
    pub failure: Option<(i64, String)>,
}

/// What is stored in one step.
#[derive(Debug, Default)]
pub struct Sighting {
    pub events: Batch,
    /// Each item's new row, or none if it is forgotten.
    pub items: Vec<(Print, Option<Vec<u8>>)>,
    /// The type and the data of one of the observer's own notices.
    pub notice: Option<(&'static str, Value)>,
}

#[derive(Debug, Clone)]
pub struct Post {
    broker: Broker,
    name: Owned,
    row: Arc<Row>,
}

pub(super) fn progress(core: &Core, id: u64) -> Result<ObserverProgress, Error> {
    Ok(tables::get(&*core.tables, BASELINES, &id.to_be_bytes())?.unwrap_or_default())
}

/// Removes a baseline.
pub(super) fn sweep(core: &Core, id: u64) -> Result<(), Error> {
    for rows in tables::pages(
        &*core.tables,
        BASELINES,
        id.to_be_bytes().into(),
        Some((id + 1).to_be_bytes().into()),
    ) {
        let mut transaction = Transaction::new(core);
        rows?.iter().for_each(|(key, _)| transaction.edits.push(BASELINES, key, Edit::Delete));
        transaction.is_idle = true;
        transaction.stage()?;
    }
    Ok(())
}

/// Removes the baselines that a crash has left without an observer.
pub(super) fn sweep_all_but(core: &Core, ids: &HashSet<u64>) -> Result<(), Error> {
    let mut from = 0_u64;
    while let Some((key, _)) = core.tables.scan(BASELINES, &from.to_be_bytes(), None, 1)?.pop() {
        let id =
            u64::from_be_bytes(*key.first_chunk().ok_or_else(|| tables::malformed(BASELINES))?);
        if !ids.contains(&id) {
            sweep(core, id)?;
        }
        from = id + 1;
    }
    Ok(())
}

impl Post {
    pub(super) fn new(broker: &Broker, name: Owned, row: Row) -> Self {
        Self { broker: broker.clone(), name, row: Arc::new(row) }
    }

    pub fn id(&self) -> u64 {
        self.row.id
    }

    pub fn name(&self) -> &str {
        self.name.name()
    }

    /// `None` for the operator.
    pub fn owner(&self) -> Option<&str> {
        self.name.owner()
    }

    pub fn fields(&self) -> &ObserverFields {
        &self.row.fields
    }

    /// What follows `/v1/callbacks/` in the address that it gives to a device.
    pub fn callback_token(&self) -> String {
        super::callback::token(&self.broker.core, &self.name, self.id())
    }

    fn topic(&self) -> &str {
        self.row.fields.topic.as_deref().unwrap_or_default()
    }

    /// The observer's own handle, with its owner's rights as they are now. Its rates never refuse it.
    pub fn broker(&self) -> Broker {
        self.broker.observing(self.row.maker.as_ref(), format!("observer:{}", self.name())).paced()
    }

    /// The same, if it may still publish.
    pub fn publisher(&self) -> Result<Broker, Error> {
        let broker = self.broker();
        broker.check_publishing(self.topic()).map(|()| broker)
    }

    pub fn now_us(&self) -> i64 {
        self.broker.now_us()
    }

    pub fn progress(&self) -> Result<ObserverProgress, Error> {
        progress(&self.broker.core, self.id())
    }

    /// Goes through the baseline. This blocks.
    pub fn each_item(&self, mut take: impl FnMut(Print, &[u8]) -> Option<()>) -> Result<(), Error> {
        let (from, until) =
            (tables::after(&self.id().to_be_bytes()), (self.id() + 1).to_be_bytes());
        for rows in tables::pages(&*self.broker.core.tables, BASELINES, from, Some(until.into())) {
            let taken = rows?.iter().try_for_each(|(key, row)| take(*key.last_chunk()?, row));
            taken.ok_or_else(|| tables::malformed(BASELINES))?;
        }
        Ok(())
    }

    fn notice(&self, (kind, mut data): (&str, Value)) -> Batch {
        (data["observer"], data["topic"]) = (self.name().into(), self.topic().into());
        notice::one(&format!("$tidings/observers/{}", self.name()), kind, &self.name.sign(data))
    }

    /// Stores all of this or none, unless the observer has since been changed. This blocks.
    pub fn record(&self, sighting: Sighting, progress: &ObserverProgress) -> Result<(), Error> {
        let (broker, core, id) = (self.broker(), &*self.broker.core, self.id().to_be_bytes());
        let has_events = !sighting.events.is_empty();
        let sender = has_events
            .then(|| broker.admit(&sighting.events).and_then(|()| broker.sender(None)))
            .transpose()?;
        let mut draft = Draft::begin(core)?;
        let row: Option<Row> = draft.get(OBSERVERS, self.name.key())?;
        if !core.owns(&self.name)
            || row.is_none_or(|row| (row.id, row.version) != (self.row.id, self.row.version))
        {
            return Err(Error::Conflict("the observer has been changed or removed".into()));
        }
        for (print, row) in &sighting.items {
            draft.transaction.edits.push(
                BASELINES,
                &[&id[..], print].concat(),
                row.as_deref().map_or(Edit::Delete, Edit::Put),
            );
        }
        draft.put(BASELINES, &id, progress);
        sighting
            .notice
            .into_iter()
            .for_each(|it| draft.transaction.add(self.notice(it), Sender::default()));
        sender
            .into_iter()
            .zip([sighting.events])
            .for_each(|(sender, events)| draft.transaction.add_inbound(events, sender));
        commit::wait(core, &draft.stage()?.ticket)
    }

    /// Publishes one of the observer's own notices, on which nothing depends.
    pub fn tell(&self, kind: &str, data: Value) {
        notice::publish(
            &self.broker.core,
            self.notice((kind, data)),
            Audience::Anyone,
            Sender::default(),
        );
    }

    pub fn count_look(&self, has_failed: bool) {
        self.broker.core.metrics.looks.inc();
        self.broker.core.metrics.failed_looks.inc_by(has_failed.into());
    }

    /// Events as they would be delivered, though they have no place in the log.
    pub fn unpublished(&self, batch: Batch) -> Result<Events, Error> {
        let (core, mut events) = (&*self.broker.core, Events::default());
        let terms = Terms { publisher: self.broker().sender(None)?.publisher, ..Terms::default() };
        let (run, number, time_us) =
            (Arc::clone(&core.run), core.take_numbers(batch.len()), core.now_us());
        if !batch.is_empty() {
            events.push(Entry {
                batch,
                run,
                terms,
                number,
                time_us,
                sequence: 0,
                arrival_us: time_us,
            });
        }
        Ok(events)
    }

    /// Whether any subscription, here or at another broker, is on its topic. `None` if that can't be told just now.
    pub async fn is_wanted(&self) -> Option<bool> {
        let (core, topic) = (&*self.broker.core, self.topic());
        match core.node() {
            Some(node) => Box::pin(node.has_audience(core, Subject::Topic(topic.into()))).await,
            None => Some(notice::has_audience(core, topic)),
        }
    }

    /// Is ready once that may have changed.
    pub fn demand_changed(&self) -> impl Future<Output = ()> + Send + use<> {
        adverts::next_change(&self.broker.core)
    }

    /// When the first digest of its topic is due after this time, if that is known. This blocks.
    pub fn digest_due_us(&self, after_us: i64) -> Result<Option<i64>, Error> {
        let core = &*self.broker.core;
        let others = core.node().and_then(|it| it.others_digest_us(self.topic(), after_us));
        Ok(own_digest_us(core, self.topic(), after_us)?.into_iter().chain(others).min())
    }
}
