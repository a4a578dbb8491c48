//! The values that filters read, kept in memory until they change.

use super::row::Row;
use crate::tables::{self, STATES, owned_key};
use hashbrown::HashMap;
use parking_lot::RwLock;
use std::sync::Arc;
use tidings_event::{EventBuf, States};
use tidings_store::{Edits, Partition};

/// Past this, the cache starts afresh.
const BYTES_MAX: usize = 64 << 20;
/// About what a value takes beside its topic and body.
const VALUE_BYTES: usize = 256;

#[derive(Debug)]
pub(crate) struct Cache {
    stored: Arc<dyn Partition>,
    known: RwLock<Known>,
}

#[derive(Debug, Default)]
struct Known {
    by_topic: HashMap<String, Option<Arc<EventBuf>>>,
    bytes: usize,
}

fn size_bytes(topic: &str, value: &Option<Arc<EventBuf>>) -> usize {
    VALUE_BYTES + topic.len() + value.as_ref().map_or(0, |event| event.body.len())
}

impl Cache {
    pub fn new(stored: Arc<dyn Partition>) -> Self {
        Self { stored, known: RwLock::default() }
    }

    /// Called once the edits are written, and before they are answered.
    pub fn forget_edited(&self, edits: &Edits) {
        for (_, key, _) in edits.iter().filter(|(table, ..)| *table == STATES) {
            let (known, topic) = (&mut *self.known.write(), tables::owned_name(key));
            known.bytes -=
                known.by_topic.remove(&topic).map_or(0, |value| size_bytes(&topic, &value));
        }
    }
}

impl States for Cache {
    fn get(&self, topic: &str) -> Option<Arc<EventBuf>> {
        if let Some(value) = self.known.read().by_topic.get(topic) {
            return value.clone();
        }
        // The row is read under the lock, so that a change can't be forgotten before it is noted.
        let known = &mut *self.known.write();
        // A row that can't be read is unknown to the filter, and is tried again next time.
        let row = self.stored.get(STATES, &owned_key(topic)).ok()?.map(|bytes| Row::decode(&bytes));
        let value = row.transpose().ok()?.map(|row| Arc::new(row.event().into()));
        if known.bytes > BYTES_MAX {
            *known = Known::default();
        }
        if known.by_topic.insert(topic.into(), value.clone()).is_none() {
            known.bytes += size_bytes(topic, &value);
        }
        value
    }
}
