//! The shares into which a cluster's log and its durable work are cut, and how far each one's work has come.

use crate::tables::{self, CURSORS, Owned};
use crate::{Core, Error, network};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tidings_store::{Edit, Edits};

pub(crate) const SHARDS: usize = 256;

/// A set of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shards([u8; SHARDS / 8]);

pub(crate) fn shard_of(name: &Owned) -> usize {
    Sha256::digest(name.key())[0].into()
}

impl Shards {
    pub const ALL: Self = Self([u8::MAX; SHARDS / 8]);

    pub fn has(self, name: &Owned) -> bool {
        self.includes(shard_of(name)) && network::edge_of(name).is_none()
    }

    pub fn includes(self, shard: usize) -> bool {
        self.0[shard / 8] & 1 << (shard % 8) != 0
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..SHARDS).filter(move |it| self.includes(*it))
    }

    pub fn len(self) -> usize {
        self.iter().count()
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn with(self, others: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] | others.0[at]))
    }

    pub fn without(self, others: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] & !others.0[at]))
    }

    pub fn first(self, count: usize) -> Self {
        let mut some = Self::default();
        self.iter().take(count).for_each(|shard| some.0[shard / 8] |= 1 << (shard % 8));
        some
    }
}

/// The numbers are stored.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Cursor {
    /// The queues have the marks of all events before it.
    Matched = 0,
    /// As the patterns' bookmark.
    Patterns = 1,
}

/// By shard. A node has one row for all that it holds, so the furthest of the rows that name a shard counts.
#[derive(Debug)]
pub(crate) struct Cursors {
    kind: Cursor,
    rows: Vec<(Shards, u64)>,
    furthest: Vec<u64>,
}

impl Cursor {
    fn key(self, shards: Shards) -> Vec<u8> {
        [&[self as u8][..], &shards.0].concat()
    }

    pub fn put(self, shards: Shards, sequence: u64, edits: &mut Edits) {
        edits.push(CURSORS, &self.key(shards), Edit::Put(&tables::encode(&sequence)));
    }

    pub fn load(self, core: &Core) -> Result<Cursors, Error> {
        let mut all = Cursors { kind: self, rows: Vec::new(), furthest: vec![0; SHARDS] };
        for rows in
            tables::pages(&*core.tables, CURSORS, vec![self as u8], Some(vec![self as u8 + 1]))
        {
            for (key, value) in rows? {
                let shards = Shards(key[1..].try_into().map_err(|_| tables::malformed(CURSORS))?);
                let sequence = tables::decode(CURSORS, &value)?;
                shards
                    .iter()
                    .for_each(|shard| all.furthest[shard] = all.furthest[shard].max(sequence));
                all.rows.push((shards, sequence));
            }
        }
        Ok(all)
    }
}

impl Cursors {
    pub fn of(&self, name: &Owned) -> u64 {
        if Shards::ALL.has(name) { self.furthest[shard_of(name)] } else { 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Deletes the rows that others have passed, or with `is_all` every one.
    pub fn tidy(&self, is_all: bool, edits: &mut Edits) {
        let is_passed = |(shards, sequence): &&(Shards, u64)| {
            is_all || shards.iter().all(|it| self.furthest[it] > *sequence)
        };
        self.rows
            .iter()
            .filter(is_passed)
            .for_each(|it| edits.push(CURSORS, &self.kind.key(it.0), Edit::Delete));
    }
}
