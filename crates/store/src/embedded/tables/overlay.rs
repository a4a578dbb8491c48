//! The edits of a stretch of the log, folded into one change for each row.

use crate::embedded::format::Place;
use crate::{Edit, Table};
use smallvec::SmallVec;
use std::collections::BTreeMap;

/// About what a row costs in memory besides its bytes, and an edit in time to replay.
const ROW_WEIGHT: usize = 96;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    Put(Vec<u8>),
    /// Adds to whatever the layers below have.
    Append(Vec<u8>),
    Delete,
}

impl Change {
    /// The row's value, given what it was.
    pub fn onto(&self, below: Option<Vec<u8>>) -> Option<Vec<u8>> {
        match self {
            Self::Put(value) => Some(value.clone()),
            Self::Append(more) => {
                let mut value = below.unwrap_or_default();
                value.extend_from_slice(more);
                Some(value)
            }
            Self::Delete => None,
        }
    }
}

/// The key of a row among those of all tables.
pub fn full_key(table: Table, key: &[u8]) -> Vec<u8> {
    [&[table.0], key].concat()
}

/// Most keys fit inside the tree's nodes, so that a search follows no pointer to compare one.
pub type Key = SmallVec<[u8; 24]>;

#[derive(Debug, Default)]
pub struct Overlay {
    /// By [`full_key`].
    pub changes: BTreeMap<Key, Change>,
    /// Counts every edit, so it bounds both the memory and the time to replay.
    pub weight: usize,
    pub from: Place,
    pub until: Place,
}

impl Overlay {
    pub fn at(place: Place) -> Self {
        Self { from: place, until: place, ..Self::default() }
    }

    pub fn edit(&mut self, key: &[u8], edit: Edit<'_>) {
        let change = match edit {
            Edit::Put(value) => Change::Put(value.into()),
            Edit::Delete => Change::Delete,
            Edit::Append(more) => match self.changes.get_mut(key) {
                Some(Change::Put(value) | Change::Append(value)) => {
                    value.extend_from_slice(more);
                    self.weight += ROW_WEIGHT / 4 + more.len();
                    return;
                }
                Some(Change::Delete) => Change::Put(more.into()),
                None => Change::Append(more.into()),
            },
        };
        if let Change::Put(value) | Change::Append(value) = &change {
            self.weight += value.len();
        }
        self.weight += ROW_WEIGHT + key.len();
        self.changes.insert(key.into(), change);
    }
}
