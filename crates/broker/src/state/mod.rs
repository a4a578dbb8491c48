//! The latest value of a topic. A change is one transaction: its row, and the event that tells of it.

mod cache;
mod condition;
mod patch;
mod row;

pub(crate) use cache::Cache;
pub use condition::{Condition, Tags};

use crate::draft::Draft;
use crate::limits::HISTORY_MAX;
use crate::log::Reader;
use crate::publish::{EXPIRY, Sender};
use crate::tables::{self, STATES, owned_key};
use crate::timers::{Kind, Timer};
use crate::{Broker, Core, Error, Events, Pending, Selection, units};
use row::{Lease, Row};
use tidings_event::{Batch, EventBuf, topic};
use tidings_store::Entry;

/// A topic's value.
#[derive(Debug)]
pub struct State {
    /// The one that set it.
    pub event: Events,
    /// Without its quotes.
    pub tag: String,
    pub expires: Option<String>,
}

/// The answer to a change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StateChange {
    pub id: String,
    /// Also the new value's tag.
    pub position: String,
    pub expires: Option<String>,
}

fn missing(topic: &str) -> Error {
    Error::NotFound(format!("the topic `{topic}` has no state; set it with PUT"))
}

fn lease_timer(topic: &str, lease: Lease) -> Timer<'_> {
    Timer::lease(Kind::StateLease, topic, lease.expires_us)
}

fn read(draft: &Draft<'_>, topic: &str) -> Result<Option<Row>, Error> {
    draft.get_bytes(STATES, &owned_key(topic))?.map(|bytes| Row::decode(&bytes)).transpose()
}

/// Publishes the deletion of a value, and removes it.
fn remove(draft: &mut Draft<'_>, old: &Row, reason: &str) {
    let mut event = EventBuf::from(old.event());
    for name in ["id", "source", "time", EXPIRY] {
        event.attributes.remove(name);
    }
    event.attributes.set_text("type", "tidings.deleted");
    event.attributes.set_text("reason", reason);
    let mut batch = Batch::default();
    batch.push_trusted(event.as_event());
    draft.transaction.add(batch, Sender::default());
    draft.delete(STATES, &owned_key(&event.topic));
    old.lease.iter().for_each(|lease| lease_timer(&event.topic, *lease).clear(draft));
}

pub(crate) fn lapse(draft: &mut Draft<'_>, topic: &str) -> Result<(), Error> {
    read(draft, topic)?.iter().for_each(|old| remove(draft, old, "lapsed"));
    Ok(())
}

/// Some of the current values, in the order of their topics.
#[derive(Debug, Default)]
pub(crate) struct Page {
    /// The events that set them.
    pub entries: Vec<Entry>,
    /// The topic to go on after, unless there are no more.
    pub last: Option<String>,
    /// Why a value among them can't be read.
    pub damage: Option<Error>,
}

/// Up to `most` values after the topic `after`. They include all that `wanted` may select.
pub(crate) fn page(
    core: &Core,
    wanted: &Selection,
    after: Option<&str>,
    most: usize,
) -> Result<Page, Error> {
    let until = match wanted.fixed_prefix() {
        (topic, false) => tables::after(&owned_key(&topic)),
        (prefix, true) if prefix.is_empty() => vec![1],
        // `0` follows `/`, so this range has the prefix itself and all below it, and a few others.
        (prefix, true) => owned_key(&format!("{prefix}0")),
    };
    let from = match after {
        Some(topic) => tables::after(&owned_key(topic)),
        None => owned_key(&wanted.fixed_prefix().0),
    };
    let (mut page, now_us) = (Page::default(), core.now_us());
    if from < until {
        let rows = core.tables.scan(STATES, &from, Some(&until), most)?;
        page.last = rows.last().map(|(key, _)| tables::owned_name(key));
        for (_, bytes) in rows {
            match Row::decode(&bytes) {
                Ok(row) if row.has_lapsed(now_us) => {}
                Ok(row) => page.entries.push(row.into_entry(core)),
                Err(error) => page.damage = Some(error),
            }
        }
    }
    Ok(page)
}

impl Broker {
    fn current_state(&self, topic: &str) -> Result<Row, Error> {
        topic::check(topic)?;
        let row = self.core.tables.get(STATES, &owned_key(topic))?.map(|bytes| Row::decode(&bytes));
        row.transpose()?
            .filter(|row| !row.has_lapsed(self.core.now_us()))
            .ok_or_else(|| missing(topic))
    }

    pub fn state(&self, topic: &str) -> Result<State, Error> {
        let (row, mut event) = (self.current_state(topic)?, Events::default());
        let (tag, expires) = (self.core.position(row.sequence), row.lease.map(Lease::deadline));
        event.push(row.into_entry(&self.core));
        Ok(State { event, tag, expires })
    }

    /// The last `most` changes that are still kept, newest first. The current one always is.
    pub fn state_history(&self, topic: &str, most: usize) -> Result<Events, Error> {
        if !(1..=HISTORY_MAX).contains(&most) {
            let detail = format!("`history` is from 1 to {HISTORY_MAX}; replay the topic for more");
            return Err(Error::Request(detail));
        }
        let (mut row, mut events) = (self.current_state(topic)?, Events::default());
        let (earlier, mut reader) = (std::mem::take(&mut row.earlier), Reader::new(&self.core.log));
        events.push(row.into_entry(&self.core));
        for sequence in earlier.into_iter().take(most - 1) {
            reader
                .find(sequence)?
                .into_iter()
                .for_each(|(entry, index)| events.push_one(entry, index));
        }
        Ok(events)
    }

    /// Begins a change: gives the draft and the value, if there is one and it meets the condition.
    fn edit_state(
        &self,
        topic: &str,
        condition: &Condition,
    ) -> Result<(Draft<'_>, Option<Row>), Error> {
        topic::check(topic)?;
        let mut draft = Draft::begin(&self.core)?;
        let old = read(&draft, topic)?;
        // A lapse that its timer has not come to yet is published first.
        if let Some(lapsed) = old.as_ref().filter(|row| row.has_lapsed(draft.now_us())) {
            remove(&mut draft, lapsed, "lapsed");
            draft.stage()?.ticket.hurry();
            return self.edit_state(topic, condition);
        }
        condition.check(old.as_ref().map(|row| self.core.position(row.sequence)).as_deref())?;
        Ok((draft, old))
    }

    /// Sets the value of the event's topic.
    pub fn put_state(
        &self,
        event: EventBuf,
        lease: Option<&str>,
        condition: &Condition,
    ) -> Result<Pending<StateChange>, Error> {
        let lease_us = lease.map(|text| units::duration_us("lease", text)).transpose()?;
        event.as_event().check()?;
        let (draft, old) = self.edit_state(&event.topic, condition)?;
        self.set_state(draft, old, event, lease_us)
    }

    /// Applies the event's body, a JSON merge patch, to the value of its topic.
    pub fn patch_state(
        &self,
        mut event: EventBuf,
        lease: Option<&str>,
        condition: &Condition,
    ) -> Result<Pending<StateChange>, Error> {
        let lease_us = lease.map(|text| units::duration_us("lease", text)).transpose()?;
        let patch = patch::Patch::read(&event.as_event())?;
        let (draft, old) = self.edit_state(&event.topic, condition)?;
        event.body = patch.apply(old.as_ref().map(Row::event))?;
        event.attributes.set_text("datacontenttype", "application/json");
        event.as_event().check()?;
        let lease_us = lease_us.or(old.as_ref().and_then(|old| Some(old.lease?.length_us)));
        self.set_state(draft, old, event, lease_us)
    }

    fn set_state(
        &self,
        mut draft: Draft<'_>,
        old: Option<Row>,
        mut event: EventBuf,
        lease_us: Option<i64>,
    ) -> Result<Pending<StateChange>, Error> {
        let core = &*self.core;
        if event.attributes.as_attributes().get("type").is_none() {
            let kind = if old.is_some() { "tidings.updated" } else { "tidings.created" };
            event.attributes.set_text("type", kind);
        }
        let mut batch = Batch::default();
        batch.push_trusted(event.as_event());
        draft.transaction.add(batch.clone(), Sender::default());
        let (number, time_us) = (draft.transaction.parts[0].number, draft.now_us());
        let lease = lease_us.map(|length_us| Lease { length_us, expires_us: time_us + length_us });
        let mut earlier = Vec::new();
        if let Some(old) = old {
            old.lease.iter().for_each(|lease| lease_timer(&event.topic, *lease).clear(&mut draft));
            earlier.extend([old.sequence].into_iter().chain(old.earlier).take(HISTORY_MAX - 1));
        }
        lease.iter().for_each(|lease| lease_timer(&event.topic, *lease).set(&mut draft));
        let origin = core.run.origin.clone();
        let row = Row { lease, earlier, origin, number, time_us, batch, sequence: 0 };
        draft.put_bytes(STATES, &owned_key(&event.topic), &row.encode_without_sequence());
        draft.transaction.sequenced_row = Some((STATES, owned_key(&event.topic)));
        let staged = draft.stage()?;
        let id = event
            .attributes
            .as_attributes()
            .get("id")
            .map_or_else(|| core.id(number), str::to_owned);
        let answer = StateChange {
            id,
            position: core.position(staged.sequence),
            expires: lease.map(Lease::deadline),
        };
        Ok(Pending { answer, ticket: staged.ticket })
    }

    pub fn delete_state(
        &self,
        topic: &str,
        condition: &Condition,
    ) -> Result<Pending<StateChange>, Error> {
        let (mut draft, old) = self.edit_state(topic, condition)?;
        remove(&mut draft, &old.ok_or_else(|| missing(topic))?, "deleted");
        let id = self.core.id(draft.transaction.parts[0].number);
        let staged = draft.stage()?;
        let answer =
            StateChange { id, position: self.core.position(staged.sequence), expires: None };
        Ok(Pending { answer, ticket: staged.ticket })
    }

    /// Renews a value's lease, or gives it one. Answers with the new deadline.
    pub fn renew_state(
        &self,
        topic: &str,
        lease: Option<&str>,
        condition: &Condition,
    ) -> Result<Pending<String>, Error> {
        let length_us = lease.map(|text| units::duration_us("lease", text)).transpose()?;
        let (mut draft, row) = self.edit_state(topic, condition)?;
        let mut row = row.ok_or_else(|| missing(topic))?;
        let length_us = length_us.or(row.lease.map(|old| old.length_us)).ok_or_else(|| {
            Error::Conflict(format!(
                "the state of `{topic}` has no lease to renew; give it one with `lease`"
            ))
        })?;
        let lease = Lease { length_us, expires_us: draft.now_us() + length_us };
        row.lease.replace(lease).iter().for_each(|old| lease_timer(topic, *old).clear(&mut draft));
        lease_timer(topic, lease).set(&mut draft);
        let mut bytes = row.encode_without_sequence();
        bytes.extend(row.sequence.to_le_bytes());
        draft.put_bytes(STATES, &owned_key(topic), &bytes);
        Ok(Pending { answer: lease.deadline(), ticket: draft.stage()?.ticket })
    }
}
