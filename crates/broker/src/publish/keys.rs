//! What makes a publish a repeat: its idempotency key, or an event's source and id, on one topic.

use hashbrown::{HashMap, HashSet};
use sha2::{Digest, Sha256};
use tidings_event::Batch;
use tidings_store::{Answer, Key};

/// A digest that nobody can make collide, since a collision would drop another's event.
fn digest(parts: &[&str]) -> Key {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    let mut key = Key([0; 16]);
    key.0.copy_from_slice(&hash.finalize()[..16]);
    key
}

pub(super) struct Keys {
    pub request: Option<Key>,
    /// Of the events that have one and are the first in the batch to have it, with their places.
    events: Vec<(usize, Key)>,
    /// The others that have one.
    repeated_within: Vec<(usize, Key)>,
}

impl Keys {
    pub fn of(batch: &Batch, idempotency_key: Option<&str>) -> Self {
        let request = idempotency_key.map(|key| digest(&[batch.event(0).topic, key]));
        let mut keys = Self { request, events: Vec::new(), repeated_within: Vec::new() };
        let mut seen = HashSet::new();
        for (index, event) in batch.iter().enumerate().take_while(|_| batch.has_attributes()) {
            if let Some((id, source)) =
                event.attributes.get("id").zip(event.attributes.get("source"))
            {
                let key = digest(&[event.topic, source, id]);
                if seen.insert(key) {
                    keys.events.push((index, key))
                } else {
                    keys.repeated_within.push((index, key))
                }
            }
        }
        keys
    }

    /// The places of the events that are repeats, each with its key.
    pub fn repeats(&self, is_stored: impl Fn(&Key) -> bool) -> HashMap<usize, Key> {
        let stored = self.events.iter().filter(|(_, key)| is_stored(key));
        stored.chain(&self.repeated_within).copied().collect()
    }

    /// What the store is to remember, for a request of `count` events that ends at place `last`.
    pub fn with_answers(self, last: usize, count: usize, last_id: &str) -> Vec<(Key, Answer)> {
        let answer = |index: usize, count: usize, id| Answer {
            sequence: index as u64,
            count: count as u32,
            id,
        };
        let events = self.events.into_iter().map(|(index, key)| (key, answer(index, 1, None)));
        events
            .chain(self.request.map(|key| (key, answer(last, count, Some(last_id.into())))))
            .collect()
    }
}
