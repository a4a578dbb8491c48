//! A transaction on its way from a node to the hub, which stages it as if it were its own.

use super::deposit::Publish;
use crate::log::{FIRINGS, VOLATILE};
use crate::network::{Travel, Way};
use crate::publish::{Keys, Part, Sender};
use crate::state::Change;
use crate::transaction::Transaction;
use crate::{Core, Error, Published};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use tidings_event::Batch;
use tidings_routing::BrokerId;
use tidings_store::{ChannelId, Edits, Entry, Priority, Table, Terms, pack, unpack};

/// What a part or a sender has that an entry doesn't.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Rest {
    is_for_producer: bool,
    is_copy: bool,
    to: Vec<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Inbound {
    entry: Bytes,
    class: Option<u8>,
    channel: Option<u32>,
    rest: Rest,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Proposal {
    pub edits: Bytes,
    /// It was worked out under the hub's lock on drafts, and ends that.
    pub is_draft: bool,
    entries: Bytes,
    rests: Vec<Rest>,
    inbound: Option<Inbound>,
    sequenced_row: Option<(u8, Bytes)>,
    keys: Option<Keys>,
    are_keys_checked: bool,
    due: Option<(i64, Option<String>)>,
    changes: Vec<(usize, Change)>,
}

/// A proposal while its node has it. Its events go either with it, or into a deposit.
#[derive(Debug, Default)]
pub(crate) struct Offer {
    /// It has no entries.
    head: Proposal,
    pub entries: Vec<Entry>,
    /// Set if it can go into a deposit: it is only events that are published on this persistent channel.
    pub channel: Option<ChannelId>,
    last_id: Option<String>,
}

/// What the hub made of it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Placed {
    pub published: Published,
    pub sequence: u64,
}

impl Rest {
    fn of(is_for_producer: bool, travel: Option<&Travel>) -> Self {
        let way = travel.map(|it| &it.way);
        let to = if let Some(Way::To { brokers, .. }) = way {
            brokers.iter().map(|it| it.0).collect()
        } else {
            Vec::new()
        };
        Self { is_for_producer, is_copy: matches!(way, Some(Way::Copy)), to }
    }

    fn travel(&self) -> Option<Arc<Travel>> {
        let copy = || self.is_copy.then(|| Arc::new(Travel { restamp: None, way: Way::Copy }));
        self.to.first().map(|to| Travel::to(BrokerId(*to))).or_else(copy)
    }
}

fn packed(entries: &[Entry]) -> Bytes {
    let mut bytes =
        Vec::with_capacity(entries.iter().map(|it| it.batch.records().len() + 128).sum());
    pack(entries, &mut bytes);
    bytes.into()
}

pub(super) fn malformed() -> Error {
    Error::Request("a message from another node is malformed".into())
}

fn sole_channel(transaction: &Transaction<'_>) -> Option<ChannelId> {
    let Transaction { parts, edits, inbound, sequenced_row, due, state_changes, .. } = transaction;
    let channel = parts.first()?.terms.channel;
    let is_plain = |it: &Part| {
        it.terms.channel == channel
            && it.terms.producer.is_none()
            && it.travel.is_none()
            && !it.batch.event(0).topic.starts_with('$')
    };
    let has_more = !edits.is_empty()
        || inbound.is_some()
        || sequenced_row.is_some()
        || due.is_some()
        || !state_changes.is_empty()
        || transaction.is_draft
        || transaction.are_keys_checked;
    (!has_more && ![VOLATILE, FIRINGS].contains(&channel) && parts.iter().all(is_plain))
        .then_some(channel)
}

impl Offer {
    pub fn of_edits(edits: &Edits) -> Self {
        let edits = Bytes::copy_from_slice(edits.as_bytes());
        Self { head: Proposal { edits, ..Proposal::default() }, ..Self::default() }
    }

    pub fn bytes(&self) -> usize {
        self.entries.iter().map(|it| it.batch.records().len()).sum()
    }

    pub fn whole(&self) -> Proposal {
        Proposal { entries: packed(&self.entries), ..self.head.clone() }
    }

    pub fn publish(&self) -> Publish {
        let events = self.entries.iter().map(|it| it.batch.len() as u64).sum();
        Publish { events, keys: self.head.keys.clone(), last_id: self.last_id.clone() }
    }

    /// It takes the transaction's events and keys.
    pub fn of(transaction: &mut Transaction<'_>) -> Self {
        let (core, now_us) = (transaction.core, transaction.time_us);
        let channel = sole_channel(transaction);
        let keys = transaction.keys.as_ref().filter(|_| channel.is_some());
        let last_id = keys.and_then(|it| it.last_id(core, &transaction.parts));
        let entry = |batch: Batch, terms, number, (run, time_us): (&Arc<_>, _)| Entry {
            batch,
            run: Arc::clone(run),
            terms,
            number,
            time_us,
            sequence: 0,
            arrival_us: 0,
        };
        let (entries, rests): (Vec<_>, _) = transaction
            .parts
            .drain(..)
            .map(|part| {
                let (rest, (run, time_us)) = (
                    Rest::of(part.is_for_producer, part.travel.as_deref()),
                    part.source(core, now_us),
                );
                let run = Arc::clone(run);
                (entry(part.batch, part.terms, part.number, (&run, time_us)), rest)
            })
            .unzip();
        let inbound = transaction.inbound.take().map(|inbound| {
            let (
                batch,
                Sender { publisher, class, channel, producer, is_for_producer, report, travel },
            ) = *inbound;
            let terms = Terms { producer, report, publisher, ..Terms::default() };
            let (class, channel, rest) = (
                class.map(|it| it as u8),
                channel.map(|it| it.0),
                Rest::of(is_for_producer, travel.as_deref()),
            );
            Inbound {
                entry: packed(&[entry(batch, terms, 0, (&core.run, now_us))]),
                class,
                channel,
                rest,
            }
        });
        let head = Proposal {
            edits: Bytes::copy_from_slice(transaction.edits.as_bytes()),
            entries: Bytes::new(),
            rests,
            inbound,
            sequenced_row: transaction
                .sequenced_row
                .take()
                .map(|(table, key)| (table.0, key.into())),
            keys: transaction.keys.take(),
            are_keys_checked: transaction.are_keys_checked,
            due: transaction.due.take(),
            changes: std::mem::take(&mut transaction.state_changes),
            is_draft: transaction.is_draft,
        };
        Self { head, entries, channel, last_id }
    }
}

impl Proposal {
    /// Puts it into an empty transaction of the hub's.
    pub(super) fn fill(self, transaction: &mut Transaction<'_>) -> Result<(), Error> {
        let core: &Core = transaction.core;
        let entries = |bytes: &[u8]| unpack(bytes, core.run.incarnation).ok_or_else(malformed);
        transaction.edits = Edits::from_bytes(&self.edits).ok_or_else(malformed)?;
        for (Entry { batch, run, terms, number, time_us, .. }, rest) in
            entries(&self.entries)?.into_iter().zip(self.rests)
        {
            let (is_for_producer, travel) = (rest.is_for_producer, rest.travel());
            transaction.parts.push(Part {
                batch,
                terms,
                number,
                is_for_producer,
                travel,
                given: Some((run, time_us)),
            });
        }
        self.changes
            .into_iter()
            .for_each(|(part, change)| crate::state::spread(transaction, part, change));
        if let Some(Inbound { entry, class, channel, rest }) = self.inbound {
            let Entry { batch, terms: Terms { producer, report, publisher, .. }, .. } =
                entries(&entry)?.pop().ok_or_else(malformed)?;
            let (class, channel) = (
                class.and_then(|it| Priority::ALL.get(usize::from(it)).copied()),
                channel.map(ChannelId),
            );
            let sender = Sender {
                publisher,
                class,
                channel,
                producer,
                is_for_producer: rest.is_for_producer,
                report,
                travel: rest.travel(),
            };
            transaction.inbound = Some(Box::new((batch, sender)));
        }
        transaction.sequenced_row =
            self.sequenced_row.map(|(table, key)| (Table(table), key.into()));
        (transaction.keys, transaction.are_keys_checked, transaction.due) =
            (self.keys, self.are_keys_checked, self.due);
        Ok(())
    }
}
