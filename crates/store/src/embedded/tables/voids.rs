//! Ranges of keys that are known to have no rows.
//!
//! A table that is used as a queue has many deleted rows at its head until the next checkpoint. The
//! first scan to wade through them leaves a note here, and later ones jump.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

/// Fewer deleted rows than this are not worth a note.
pub const DELETED_ROWS_MIN: usize = 16;
const VOIDS_MAX: usize = 16 << 10;

/// The end of each by its start. They don't overlap.
#[derive(Debug, Default)]
pub struct Voids(BTreeMap<Vec<u8>, Vec<u8>>);

impl Voids {
    fn around(&self, key: &[u8]) -> Option<(&Vec<u8>, &Vec<u8>)> {
        let before = self.0.range::<[u8], _>((Unbounded, Included(key))).next_back();
        before.filter(|(_, end)| key < &end[..])
    }

    pub fn end_of(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.around(key).map(|(_, end)| end.clone())
    }

    pub fn add(&mut self, start: Vec<u8>, end: Vec<u8>) {
        let start = self.around(&start).map(|(earlier, _)| earlier.clone()).unwrap_or(start);
        if start < end {
            let within = (Included(&start), Excluded(&end));
            self.0.extract_if(within, |_, _| true).for_each(drop);
            self.insert(start, end);
        }
    }

    /// There is now a row with this key.
    pub fn fill(&mut self, key: &[u8]) {
        let start = self.around(key).map(|(start, _)| start.clone());
        if let Some((start, end)) = start.and_then(|start| self.0.remove_entry(&start)) {
            self.insert(start, key.into());
            self.insert([key, &[0]].concat(), end);
        }
    }

    fn insert(&mut self, start: Vec<u8>, end: Vec<u8>) {
        if self.0.len() >= VOIDS_MAX {
            self.0.clear();
        }
        if start < end {
            self.0.insert(start, end);
        }
    }
}
