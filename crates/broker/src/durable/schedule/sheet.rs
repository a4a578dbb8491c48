//! What a subscription's stages remember, as one visit sees it: the stored rows, under its own changes.
//!
//! A node that has lost a shard, and doesn't know yet, sees its next holder's rows. What it makes of them is
//! refused, but until then there may be more rows than it has counted, so counts stop at zero.

use super::key::Print;
use crate::Error;
use crate::durable::row::Shelf;
use crate::tables::{self, QUEUES};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use tidings_store::{Contents, Edit, Edits, Row};

pub(super) const NEVER: i64 = i64::MAX;

/// What is remembered of one key, and when that is next looked at.
pub(super) type Kept<T> = (i64, T);

pub(super) struct Sheet<'a> {
    stored: &'a dyn Contents,
    pub id: u64,
    changes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    /// How many keys all the stages remember.
    pub keys: u64,
}

impl<'a> Sheet<'a> {
    pub fn new(stored: &'a dyn Contents, id: u64, keys: u64) -> Self {
        Self { stored, id, changes: BTreeMap::new(), keys }
    }

    pub fn row(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        match self.changes.get(key) {
            Some(value) => Ok(value.clone()),
            None => Ok(self.stored.get(QUEUES, key)?),
        }
    }

    pub fn set_row(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        self.changes.insert(key, value);
    }

    /// The first `most` rows from `from` and before `until`.
    pub fn rows(&self, from: Vec<u8>, until: Vec<u8>, most: usize) -> Result<Vec<Row>, Error> {
        let (mut all, mut next) = (BTreeMap::new(), from.clone());
        while all.len() < most {
            let page = self.stored.scan(QUEUES, &next, Some(&until), most.clamp(16, 1024))?;
            let Some((last, _)) = page.last() else { break };
            next = tables::after(last);
            all.extend(page.into_iter().filter(|(key, _)| !self.changes.contains_key(key)));
        }
        let changed = self.changes.range(from..until);
        let added = changed.filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
        all.extend(added.take(most));
        Ok(all.into_iter().take(most).collect())
    }

    pub fn get<T: DeserializeOwned>(
        &self,
        shelf: Shelf,
        print: &Print,
    ) -> Result<Option<Kept<T>>, Error> {
        self.row(&shelf.key(self.id, &[print]))?.map(|it| tables::decode(QUEUES, &it)).transpose()
    }

    /// `old_us` is when the key was due, if it was remembered.
    pub fn set(
        &mut self,
        (shelf, print): (Shelf, &Print),
        old_us: Option<i64>,
        new: Option<Kept<impl Serialize>>,
    ) {
        let new_us = new.as_ref().map(|(due_us, _)| *due_us);
        for (due_us, value) in [(old_us, None), (new_us, Some(Vec::new()))] {
            if let Some(due_us) = due_us.filter(|due_us| *due_us != NEVER && old_us != new_us) {
                let parts = [&due_us.max(0).to_be_bytes()[..], &[shelf as u8], print];
                self.set_row(Shelf::Due.key(self.id, &parts), value);
            }
        }
        self.keys = (self.keys + u64::from(new.is_some())).saturating_sub(old_us.is_some().into());
        self.set_row(shelf.key(self.id, &[print]), new.as_ref().map(tables::encode));
    }

    pub fn remove(&mut self, place: (Shelf, &Print), old_us: i64) {
        self.set(place, Some(old_us), None::<Kept<()>>);
    }

    /// The first `most` keys in the order of falling due.
    pub fn first_due(&self, most: usize) -> Result<Vec<(i64, Shelf, Print)>, Error> {
        let (from, until) = (Shelf::Due.key(self.id, &[]), Shelf::Due.key(self.id, &[&[255]]));
        let start = from.len();
        let read = |key: &[u8]| {
            let (due, rest) = key[start..].split_first_chunk()?;
            let (number, print) = rest.split_first()?;
            let shelf = Shelf::OF_KEYS.into_iter().find(|shelf| *shelf as u8 == *number)?;
            Some((i64::from_be_bytes(*due), shelf, print.try_into().ok()?))
        };
        let rows = self.rows(from, until, most)?;
        rows.iter().map(|(key, _)| read(key).ok_or_else(|| tables::malformed(QUEUES))).collect()
    }

    /// Gives whether there were any.
    pub fn write_changes(self, edits: &mut Edits) -> bool {
        for (key, value) in &self.changes {
            edits.push(QUEUES, key, value.as_deref().map_or(Edit::Delete, Edit::Put));
        }
        !self.changes.is_empty()
    }
}
