//! The values that filters read, kept in memory until they change.

use super::row::Row;
use crate::access::{Access, Identity, Sight};
use crate::tables::{self, STATES, owned_key};
use hashbrown::HashMap;
use parking_lot::RwLock;
use std::sync::Arc;
use tidings_event::{EventBuf, States};
use tidings_store::{Contents, Edits};

/// Past this, the cache starts afresh.
const BYTES_MAX: usize = 64 << 20;
/// About what a value takes beside its topic and body.
const VALUE_BYTES: usize = 512;

#[derive(Debug)]
pub(crate) struct Cache {
    stored: Arc<dyn Contents>,
    access: Arc<Access>,
    known: RwLock<Known>,
}

#[derive(Debug, Default)]
struct Known {
    by_topic: HashMap<String, Option<Arc<Value>>>,
    bytes: usize,
}

#[derive(Debug)]
struct Value {
    event: Arc<EventBuf>,
    /// For its stamp. Its batch is left empty.
    row: Row,
}

/// What a principal's filter names in the place of a topic, so that it reads only what it may.
pub(crate) fn as_seen_by(topic: &str, reader: &Identity) -> String {
    [topic, "\0", reader.text()].concat()
}

/// The values as one principal may see them.
#[derive(Debug)]
pub(crate) struct Lens(pub Arc<Cache>, pub Identity);

impl States for Lens {
    fn get(&self, topic: &str) -> Option<Arc<EventBuf>> {
        self.0.seen(topic, self.1.text())
    }
}

fn size_bytes(topic: &str, value: &Option<Arc<Value>>) -> usize {
    VALUE_BYTES + topic.len() + value.as_ref().map_or(0, |value| value.event.body.len())
}

impl Cache {
    pub fn new(stored: Arc<dyn Contents>, access: Arc<Access>) -> Self {
        Self { stored, access, known: RwLock::default() }
    }

    /// Called once the edits are written, and before they are answered.
    pub fn forget_edited(&self, edits: &Edits) {
        edits
            .iter()
            .filter(|(table, ..)| *table == STATES)
            .for_each(|(_, key, _)| self.forget(key));
    }

    pub fn forget(&self, key: &[u8]) {
        let (known, topic) = (&mut *self.known.write(), tables::owned_name(key));
        known.bytes -= known.by_topic.remove(&topic).map_or(0, |value| size_bytes(&topic, &value));
    }

    pub fn forget_all(&self) {
        *self.known.write() = Default::default();
    }

    /// A value that the reader may not see is absent.
    fn seen(&self, topic: &str, reader: &str) -> Option<Arc<EventBuf>> {
        let value = self.value(topic)?;
        match self.access.principal(reader).see(&value.event.as_event(), value.row.stamp()) {
            Sight::Nothing => None,
            Sight::Whole => Some(Arc::clone(&value.event)),
            Sight::Part(part) => Some(Arc::new(part)),
        }
    }

    fn value(&self, topic: &str) -> Option<Arc<Value>> {
        if let Some(value) = self.known.read().by_topic.get(topic) {
            return value.clone();
        }
        // The row is read under the lock, so that a change can't be forgotten before it is noted.
        let known = &mut *self.known.write();
        // A row that can't be read is unknown to the filter, and is tried again next time.
        let row = self.stored.get(STATES, &owned_key(topic)).ok()?.map(|bytes| Row::decode(&bytes));
        let value = row.transpose().ok()?.map(|row| {
            let event = Arc::new(row.event().into());
            Arc::new(Value {
                event,
                row: Row { batch: Default::default(), earlier: Vec::new(), ..row },
            })
        });
        if known.bytes > BYTES_MAX {
            *known = Known::default();
        }
        if known.by_topic.insert(topic.into(), value.clone()).is_none() {
            known.bytes += size_bytes(topic, &value);
        }
        value
    }
}

impl States for Cache {
    fn get(&self, name: &str) -> Option<Arc<EventBuf>> {
        match name.split_once('\0') {
            Some((topic, reader)) => self.seen(topic, reader),
            None => self.value(name).map(|value| Arc::clone(&value.event)),
        }
    }
}
