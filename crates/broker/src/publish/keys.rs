//! What makes a publish a repeat: its idempotency key, or an event's source and id, on one topic and
//! from one principal.

use super::memory::{Answer, KeyMemory, Spot};
use super::{Part, Published, Sender};
use crate::cluster::{Ask, Reply, Unanswered};
use crate::commit::Commit;
use crate::{Core, Error};
use hashbrown::HashSet;
use sha2::{Digest, Sha256};
use tidings_event::{Attributes, Batch, Event};

/// A digest that nobody can make collide, since a collision would drop another's event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Key(pub [u8; 16]);

impl Key {
    pub fn of(parts: &[&str]) -> Self {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        let mut key = Self([0; 16]);
        key.0.copy_from_slice(&hash.finalize()[..16]);
        key
    }
}

/// The operator's have no part for their owner. Others' have an empty one too, which no topic is.
fn owned(sender: &Sender, parts: &[&str]) -> Key {
    match sender.owner() {
        "" => Key::of(parts),
        owner => Key::of(&[&["", owner], parts].concat()),
    }
}

/// The keys of one request, on its way to being answered.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Keys {
    request: Option<Key>,
    /// Of the events that have one and have not been left out, with their places.
    events: Vec<(usize, Key)>,
    /// The places of those that repeat an earlier one of the same request.
    repeated_within: Vec<usize>,
    count: usize,
    duplicates: usize,
    /// The id and key of the request's last event, if it was left out.
    repeated_last: Option<(String, Key)>,
}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub(crate) enum Repeats {
    None,
    /// The request's key is known.
    Whole(Answer),
    /// The events at these places are.
    Some(HashSet<usize>),
}

/// An event with this attribute is no repeat of another that has its `id` and `source`.
pub const REPEATABLE: &str = "repeatable";

fn identity(attributes: Attributes<'_>) -> Option<(&str, &str)> {
    let (id, source) = (attributes.get("id")?, attributes.get("source")?);
    (attributes.get(REPEATABLE) != Some("true")).then_some((id, source))
}

impl Keys {
    pub fn of(batch: &Batch, sender: &Sender, idempotency_key: Option<&str>) -> Self {
        let request = idempotency_key.filter(|_| !batch.is_empty());
        let request = request.map(|key| owned(sender, &[batch.event(0).topic, key]));
        let (mut events, mut repeated_within) = (Vec::new(), Vec::new());
        if batch.has_attributes()
            && batch.novelties().any(|(_, it)| identity(it.attributes).is_some())
        {
            let mut seen = HashSet::new();
            for (index, event) in batch.iter().enumerate() {
                let given = identity(event.attributes);
                let Some(key) = given.map(|(id, source)| owned(sender, &[event.topic, source, id]))
                else {
                    continue;
                };
                events.push((index, key));
                if batch.len() > 1 && !seen.insert(key) {
                    repeated_within.push(index);
                }
            }
        }
        Self {
            request,
            events,
            repeated_within,
            count: batch.len(),
            duplicates: 0,
            repeated_last: None,
        }
    }

    /// Of events that have come over a link, and are known to be new.
    pub fn only(keys: Vec<Key>) -> Self {
        Self {
            events: keys.into_iter().map(|it| (0, it)).collect(),
            ..Self::of(&Batch::default(), &Sender::default(), None)
        }
    }

    /// Of a change of state, which is one event. It is never a repeat of a publish.
    pub fn of_state(event: &Event<'_>, sender: &Sender, idempotency_key: Option<&str>) -> Self {
        let own = event.attributes.get("source").zip(event.attributes.get("id"));
        let given = idempotency_key.map(|key| (key, "")).or(own);
        let request =
            given.map(|(first, second)| owned(sender, &[event.topic, first, second, "state"]));
        Self { request, count: 1, ..Self::of(&Batch::default(), sender, None) }
    }

    pub fn all(&self) -> impl Iterator<Item = Key> {
        self.request.into_iter().chain(self.events.iter().map(|it| it.1))
    }

    /// The place of the last event that has not been left out.
    fn last(&self) -> Option<usize> {
        (self.count - self.duplicates).checked_sub(1)
    }

    pub fn last_id(&self, core: &Core, parts: &[Part]) -> Option<String> {
        let mut index = self.last()?;
        let part = parts.iter().find(|part| {
            index.checked_sub(part.batch.len()).map(|later| index = later).is_none()
        })?;
        let own = part.batch.has_attributes().then(|| part.batch.event(index).attributes.get("id"));
        Some(own.flatten().map_or_else(|| part.id(core, index), str::to_owned))
    }

    #[inline]
    pub fn find_repeats(&mut self, memory: &KeyMemory, now_us: i64) -> Repeats {
        if let Some(first) = self.request.and_then(|key| memory.recall(&key, now_us)) {
            return Repeats::Whole(first.clone());
        }
        if self.events.is_empty() {
            return Repeats::None;
        }
        let known = self.events.iter().filter(|(_, key)| memory.recall(key, now_us).is_some());
        let places: HashSet<usize> =
            known.map(|(index, _)| *index).chain(self.repeated_within.drain(..)).collect();
        if places.is_empty() { Repeats::None } else { Repeats::Some(places) }
    }

    /// The same for a draft, which on a node asks the hub.
    pub fn recall(&mut self, core: &Core, now_us: i64) -> Result<Repeats, Error> {
        match core.node().filter(|_| self.request.is_some() || !self.events.is_empty()) {
            None => Ok(self.find_repeats(&core.commit.lock().keys, now_us)),
            Some(node) => {
                let Reply::Repeats(keys, repeats) = node.ask(Ask::Repeats(self.clone()))? else {
                    return Err(Unanswered::Unknown.into());
                };
                *self = keys;
                Ok(repeats)
            }
        }
    }

    /// Notes that the events at `places` are left out. `last_id` is from before.
    pub fn leave_out(&mut self, places: &HashSet<usize>, last_id: Option<&str>) {
        if let Some(&(index, key)) = self.events.last()
            && Some(index) == self.last()
            && places.contains(&index)
        {
            self.repeated_last.get_or_insert((last_id.unwrap_or_default().into(), key));
        }
        let mut gone = 0;
        self.events.retain_mut(|(index, _)| {
            let goes = places.contains(&*index);
            gone += usize::from(goes);
            *index -= if goes { 0 } else { gone };
            !goes
        });
        self.duplicates += gone;
    }

    /// Remembers the keys and gives the answer, once `spot` can say where each place's event went.
    #[inline]
    pub fn remember(
        self,
        core: &Core,
        commit: &mut Commit,
        spot: impl Fn(usize) -> Spot,
        last_id: Option<String>,
        arrival_us: i64,
        is_durable: bool,
    ) -> Published {
        let can_fail = is_durable || commit.is_holding_back();
        let is_durable = is_durable && !commit.is_refusing();
        let Commit { keys: memory, open, .. } = commit;
        let mut add = |memory: &mut KeyMemory, key, answer| {
            memory.add(key, answer, arrival_us, is_durable.then_some(&mut open.edits));
            if can_fail {
                open.keys.push(key);
            }
        };
        let mut last = last_id.zip(self.last().map(&spot));
        for (index, key) in self.events {
            add(memory, key, Answer { spot: spot(index), count: 1, id: None });
        }
        if let Some((id, key)) = self.repeated_last {
            last = memory.recall(&key, arrival_us).map(|first| (id, first.spot)).or(last);
        }
        if let Some((key, (id, spot))) = self.request.zip(last.as_ref()) {
            add(
                memory,
                key,
                Answer { spot: *spot, count: self.count as u32, id: Some(id[..].into()) },
            );
        }
        if self.duplicates > 0 {
            core.metrics.duplicates.inc_by(self.duplicates as u64);
        }
        let last = last.map(|(id, spot)| (id, spot.place(core)));
        Published { count: self.count, duplicates: self.duplicates, last, ..Published::default() }
    }
}
