//! Where a run keeps its keys: a cell and a row of lanes for each, found by a hash table, and one heap
//! of timers. An event that waits for its turn has a cell too, so it is timed and saved like a key.
//!
//! A timer is left alone when its deadline moves later or goes, which is the common case. It is put
//! right when it comes up, and the heap is tidied once half of it is stale.

use crate::lane::Lane;
use crate::{Key, NEVER};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;

/// The numbers are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    Free = 0,
    /// It goes once its lanes are empty.
    Key = 1,
    Expected = 2,
    /// Its `texts` are a sighting, and its first lane has the event.
    Waiting = 3,
}

/// When a cell is due, and its rank among those that are due then.
type Turn = (i64, u64);
const UNARMED: Turn = (NEVER, 0);

#[derive(Debug)]
pub(crate) struct Cell {
    pub texts: SmallVec<[u8; 16]>,
    pub literals: u8,
    pub role: Role,
    /// The journal has something for it.
    pub is_written: bool,
    is_dirty: bool,
    /// That of its one timer that counts. It is never later than its lanes' deadlines.
    turn: Turn,
}

impl Cell {
    pub fn key(&self) -> Key {
        Key { texts: SmallVec::from_slice(&self.texts), literals: self.literals }
    }

    pub fn is_key(&self) -> bool {
        matches!(self.role, Role::Key | Role::Expected)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Cells {
    /// Lanes for each cell.
    width: usize,
    cells: Vec<Cell>,
    lanes: Vec<Lane>,
    free: Vec<u32>,
    by_key: HashTable<u32>,
    hasher: RandomState,
    timers: BinaryHeap<Reverse<(Turn, u32)>>,
    /// The cells that have changed since they were saved, if they ever are.
    pub dirty: Option<Vec<u32>>,
    /// About the memory that those in use hold.
    pub bytes: usize,
}

impl Cells {
    pub fn new(width: usize) -> Self {
        Self { width, ..Self::default() }
    }

    pub fn keys(&self) -> usize {
        self.by_key.len()
    }

    /// One more than the last slot.
    pub fn bound(&self) -> u32 {
        self.cells.len() as u32
    }

    #[inline]
    pub fn get(&self, slot: u32) -> (&Cell, &[Lane]) {
        (&self.cells[slot as usize], &self.lanes[slot as usize * self.width..][..self.width])
    }

    #[inline]
    pub fn get_mut(&mut self, slot: u32) -> (&mut Cell, &mut [Lane]) {
        let lanes = &mut self.lanes[slot as usize * self.width..][..self.width];
        (&mut self.cells[slot as usize], lanes)
    }

    #[inline]
    pub fn hash(&self, texts: &[u8]) -> u64 {
        self.hasher.hash_one(texts)
    }

    #[inline]
    pub fn find(&self, hash: u64, texts: &[u8]) -> Option<u32> {
        self.by_key.find(hash, |slot| *self.cells[*slot as usize].texts == *texts).copied()
    }

    /// A free slot, which stays free until it is [`Self::occupy`]d.
    #[inline]
    pub fn spare(&mut self) -> u32 {
        if self.free.is_empty() {
            self.free.push(self.bound());
            self.grow_to(self.bound() + 1);
        }
        self.free[self.free.len() - 1]
    }

    pub fn grow_to(&mut self, bound: u32) {
        while self.bound() < bound {
            let (texts, literals, role, is_written, is_dirty) = Default::default();
            self.cells.push(Cell { texts, literals, role, is_written, is_dirty, turn: UNARMED });
            self.lanes.extend((0..self.width).map(|_| Lane::Empty));
        }
    }

    /// Takes the [`Self::spare`] slot, with whatever its lanes have been given. A key needs its hash.
    #[inline]
    pub fn occupy(&mut self, role: Role, texts: &[u8], literals: u8, hash: u64) -> u32 {
        let slot = self.spare();
        self.free.pop();
        let cell = &mut self.cells[slot as usize];
        (cell.role, cell.texts, cell.literals) = (role, SmallVec::from_slice(texts), literals);
        self.enter(slot, hash);
        slot
    }

    #[inline]
    fn enter(&mut self, slot: u32, hash: u64) {
        let Self { cells, hasher, .. } = self;
        if cells[slot as usize].is_key() {
            let rehash = |slot: &u32| hasher.hash_one(&cells[*slot as usize].texts[..]);
            self.by_key.insert_unique(hash, slot, rehash);
        }
        self.settle(slot, 0);
    }

    /// Puts in force the cells that have been filled in from a journal.
    pub fn index_all(&mut self) {
        for slot in (0..self.bound()).rev() {
            match &self.cells[slot as usize] {
                Cell { role: Role::Free, .. } => self.free.push(slot),
                cell => self.enter(slot, self.hash(&cell.texts)),
            }
        }
    }

    #[inline]
    pub fn size_bytes(&self, slot: u32) -> usize {
        /// Its share of the hash table and the heap.
        const FINDING_BYTES: usize = 40;
        let (cell, lanes) = self.get(slot);
        let fixed = size_of::<Cell>() + size_of_val(lanes) + FINDING_BYTES;
        fixed + cell.texts.len() + lanes.iter().map(Lane::size_bytes).sum::<usize>()
    }

    /// To be called after a cell's lanes have changed, with the size that it had before.
    #[inline]
    pub fn settle(&mut self, slot: u32, before_bytes: usize) {
        self.bytes = self.bytes - before_bytes + self.size_bytes(slot);
        let (cell, lanes) = self.get(slot);
        if cell.role != Role::Expected && lanes.iter().all(Lane::is_empty) {
            return self.remove(slot);
        } else if lanes.iter().any(|lane| lane.due_us() < cell.turn.0) {
            self.arm(slot, self.turn_of(slot));
        }
        self.mark(slot);
    }

    #[inline]
    pub fn remove(&mut self, slot: u32) {
        self.bytes -= self.size_bytes(slot);
        let (cell, _) = self.get(slot);
        if cell.is_key()
            && let Ok(found) =
                self.by_key.find_entry(self.hash(&cell.texts), |other| *other == slot)
        {
            found.remove();
        }
        let (cell, lanes) = self.get_mut(slot);
        (cell.role, cell.texts, cell.turn) = (Role::Free, SmallVec::new(), UNARMED);
        lanes.fill_with(Lane::default);
        self.free.push(slot);
        self.mark(slot);
    }

    #[inline]
    fn mark(&mut self, slot: u32) {
        if let Some(dirty) = &mut self.dirty
            && !std::mem::replace(&mut self.cells[slot as usize].is_dirty, true)
        {
            dirty.push(slot);
        }
    }

    /// The cells that have changed, which now count as saved.
    pub fn take_dirty(&mut self) -> Vec<u32> {
        let dirty = self.dirty.replace(Vec::new()).unwrap_or_default();
        dirty.iter().for_each(|slot| self.cells[*slot as usize].is_dirty = false);
        dirty
    }

    /// Gives back the room of a burst, once nothing is left of it.
    pub fn shrink(&mut self) {
        const KEPT_MAX: usize = 1024;
        let is_saved = self.dirty.as_ref().is_none_or(Vec::is_empty);
        if self.cells.len() > KEPT_MAX && self.free.len() == self.cells.len() && is_saved {
            *self = Self { dirty: self.dirty.take(), ..Self::new(self.width) };
        }
    }

    /// Waiting events come before the timers of their instant, and each kind in its events' order.
    fn turn_of(&self, slot: u32) -> Turn {
        let (cell, lanes) = self.get(slot);
        let due_us = lanes.iter().map(Lane::due_us).min().unwrap_or(NEVER);
        let firsts = lanes.iter().filter_map(Lane::first).filter(|first| first.due_us == due_us);
        let order = firsts.map(|first| first.causes.order()).min().unwrap_or(0);
        (due_us, if cell.role == Role::Waiting { order } else { 1 << 63 | order })
    }

    fn arm(&mut self, slot: u32, turn: Turn) {
        self.cells[slot as usize].turn = if turn.0 == NEVER { UNARMED } else { turn };
        if turn.0 == NEVER {
            return;
        }
        if self.timers.len() > 2 * (self.cells.len() - self.free.len()) + 1024 {
            self.timers.retain(|Reverse((turn, slot))| self.cells[*slot as usize].turn == *turn);
        }
        self.timers.push(Reverse((turn, slot)));
    }

    /// Nothing is due before this.
    #[inline]
    pub fn next_due_us(&self) -> i64 {
        self.timers.peek().map_or(NEVER, |Reverse(((due_us, _), _))| *due_us)
    }

    /// Takes the first timer. If that counts, it gives the cell that is due and when.
    pub fn pop(&mut self) -> Option<(u32, i64)> {
        let Reverse((turn, slot)) = self.timers.pop()?;
        if self.cells[slot as usize].turn != turn {
            return None;
        }
        let actual = self.turn_of(slot);
        let is_due = actual <= turn;
        self.arm(slot, if is_due { UNARMED } else { actual });
        is_due.then_some((slot, turn.0))
    }
}
