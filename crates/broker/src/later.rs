//! Events that are published for a later time. Each waits in a row of its own, under its id.

use crate::draft::Draft;
use crate::limits::SCHEDULED_ID_BYTES_MAX;
use crate::publish::{Keys, Repeats, Sender};
use crate::tables::{self, Listing, SCHEDULED, owned_key};
use crate::timers::{Kind, Timer};
use crate::{Broker, Core, Error, Pending, Published, units};
use hashbrown::HashSet;
use serde::Serialize;
use tidings_event::wire::{put_varint, take_varint};
use tidings_event::{Batch, EventBuf, Invalid};
use tidings_store::Priority;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Scheduled {
    pub id: String,
    pub topic: String,
    pub due: String,
}

struct Row {
    due_us: i64,
    /// The sequence that was next when it was stored, and its number: the order of publishing.
    rank: [u64; 2],
    class: Option<Priority>,
    /// Of the one event.
    batch: Batch,
}

impl Row {
    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let class = self.class.map_or(0, |priority| priority as u64 + 1);
        for number in [self.due_us as u64, self.rank[0], self.rank[1], class] {
            put_varint(&mut out, number);
        }
        tables::put_publisher(&mut out);
        out.extend_from_slice(self.batch.records());
        out
    }

    fn decode(mut bytes: &[u8]) -> Result<Self, Error> {
        let mut read = || {
            let [due_us, sequence, number, class] = [(); 4].map(|()| take_varint(&mut bytes));
            let class =
                class?.checked_sub(1).and_then(|at| Priority::ALL.get(at as usize)).copied();
            tables::take_publisher(&mut bytes)?;
            let batch = Batch::from_stored(bytes).filter(|batch| batch.len() == 1)?;
            Some(Self { due_us: due_us? as i64, rank: [sequence?, number?], class, batch })
        };
        read().ok_or_else(|| tables::malformed(SCHEDULED))
    }

    fn timer<'a>(&self, id: &'a str) -> Timer<'a> {
        let rank = u128::from(self.rank[0]) << 64 | u128::from(self.rank[1]);
        Timer { due_us: self.due_us, kind: Kind::Scheduled, rank, name: id }
    }

    fn describe(&self, id: String) -> Scheduled {
        Scheduled {
            id,
            topic: self.batch.event(0).topic.into(),
            due: units::time_text(self.due_us),
        }
    }
}

pub(crate) fn schedule(
    core: &Core,
    batch: Batch,
    sender: Sender,
    idempotency_key: Option<&str>,
    due_us: i64,
) -> Result<Pending<Published>, Error> {
    let mut keys = Keys::of(&batch, idempotency_key);
    let mut draft = Draft::begin(core)?;
    let repeats = keys.find_repeats(&core.commit.lock().keys, draft.now_us());
    let repeats = match repeats {
        Repeats::None => HashSet::new(),
        Repeats::Whole(first) => {
            return Ok(Pending { answer: first.again(core), ticket: draft.stage()?.ticket });
        }
        Repeats::Some(places) => {
            keys.leave_out(&places, batch.event(batch.len() - 1).attributes.get("id"));
            places
        }
    };
    let (mut ids, mut last_id) = (HashSet::new(), None);
    for (_, event) in batch.iter().enumerate().filter(|(index, _)| !repeats.contains(index)) {
        let number = core.take_numbers(1);
        let id = event.attributes.get("id").map_or_else(|| core.id(number), str::to_owned);
        if id.len() > SCHEDULED_ID_BYTES_MAX {
            Err(Invalid::too_many_bytes("the id of an event for later", SCHEDULED_ID_BYTES_MAX))?;
        }
        if !ids.insert(id.clone()) || draft.get_bytes(SCHEDULED, &owned_key(&id))?.is_some() {
            return Err(Error::Conflict(format!(
                "an event with the id {} is already waiting; cancel it, or use another id",
                units::quoted(&id)
            )));
        }
        let (mut event, mut batch) = (EventBuf::from(event), Batch::default());
        event.attributes.set_text("id", &id);
        batch.push_trusted(event.as_event());
        let row = Row { due_us, rank: [draft.sequence, number], class: sender.class, batch };
        draft.put_bytes(SCHEDULED, &owned_key(&id), &row.encode());
        row.timer(&id).set(&mut draft);
        last_id = Some(id);
    }
    draft.transaction.add_checked_keys(keys, Some((due_us, last_id)));
    let staged = draft.stage()?;
    Ok(Pending { answer: staged.published, ticket: staged.ticket })
}

pub(crate) fn publish_due(draft: &mut Draft<'_>, id: &str) -> Result<(), Error> {
    if let Some(bytes) = draft.get_bytes(SCHEDULED, &owned_key(id))? {
        let Row { class, batch, .. } = Row::decode(&bytes)?;
        draft.delete(SCHEDULED, &owned_key(id));
        draft.transaction.add(batch, Sender { class, ..Sender::default() });
    }
    Ok(())
}

fn missing(id: &str) -> Error {
    Error::NotFound(format!(
        "no event with the id {} is waiting; it may have been published or cancelled",
        units::quoted(id)
    ))
}

impl Broker {
    pub fn scheduled(&self, id: &str) -> Result<Scheduled, Error> {
        let bytes = self.core.tables.get(SCHEDULED, &owned_key(id))?.ok_or_else(|| missing(id))?;
        Ok(Row::decode(&bytes)?.describe(id.into()))
    }

    /// By id.
    pub fn list_scheduled(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Listing<Scheduled>, Error> {
        let describe = |id, bytes: &[u8]| Ok(Row::decode(bytes)?.describe(id));
        tables::list(&*self.core.tables, SCHEDULED, after, limit, describe)
    }

    pub fn cancel_scheduled(&self, id: &str) -> Result<Pending<()>, Error> {
        let mut draft = Draft::begin(&self.core)?;
        let bytes = draft.get_bytes(SCHEDULED, &owned_key(id))?.ok_or_else(|| missing(id))?;
        Row::decode(&bytes)?.timer(id).clear(&mut draft);
        draft.delete(SCHEDULED, &owned_key(id));
        Ok(Pending { answer: (), ticket: draft.stage()?.ticket })
    }
}
