//! The times at which nobody could publish, since the broker was down or its disk refused writes. A
//! pattern that waits for an event can't hold those against anyone.

use crate::Error;
use crate::tables::{self, COUNTERS};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use tidings_store::{Contents, Edit, Edits};

const KEY: &[u8] = b"outages";
const KEPT_MAX: usize = 64;

/// It starts when the store was last written, since nothing says how much longer the broker was up.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Outage {
    pub from_us: i64,
    pub until_us: i64,
}

/// The latest, in order. The first start of a store counts as one.
#[derive(Debug, Clone, Default)]
pub(crate) struct Outages(Arc<[Outage]>);

impl Outages {
    pub fn load(stored: &dyn Contents) -> Result<Self, Error> {
        Ok(Self(tables::get::<Vec<Outage>>(stored, COUNTERS, KEY)?.unwrap_or_default().into()))
    }

    /// These and one more, which `edits` are given to store.
    pub fn with(&self, from_us: i64, until_us: i64, edits: &mut Edits) -> Self {
        let kept = &self.0[self.0.len().saturating_sub(KEPT_MAX - 1)..];
        let all = [kept, &[Outage { from_us, until_us }]].concat();
        edits.push(COUNTERS, KEY, Edit::Put(&tables::encode(&all)));
        Self(all.into())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Outage> {
        self.0.iter()
    }

    /// The earliest time at which the broker is known to have been up.
    pub fn first_start_us(&self) -> i64 {
        self.0.first().map_or(i64::MAX, |outage| outage.until_us)
    }
}
