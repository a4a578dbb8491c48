//! Where a run keeps its keys: a cell and a row of lanes for each, found by a hash table, and a timer.
//! An event that waits for its turn has a cell too, so it is timed and saved like a key.
//!
//! A timer is left alone when its deadline moves later or goes, which is the common case. It is put
//! right when it comes up, and the timers are tidied once most are stale.

use crate::lane::Lane;
use crate::limits::FORESEEN_MAX;
use crate::timers::Timers;
use crate::{Key, NEVER};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;
use std::hash::BuildHasher;
use std::hint::black_box;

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
    hash: u32,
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
    /// A slot and its hash, so that growing needs no cell.
    by_key: HashTable<(u32, u32)>,
    hasher: RandomState,
    timers: Timers<(Turn, u32)>,
    popped: usize,
    /// The cells that have changed since they were saved, if they ever are.
    pub dirty: Option<Vec<u32>>,
    /// About the memory that those in use hold.
    pub bytes: usize,
}

/// The table reads both ends of a hash.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15)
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
    pub fn hash(&self, texts: &[u8]) -> u32 {
        self.hasher.hash_one(texts) as u32
    }

    #[inline]
    pub fn find(&self, hash: u32, texts: &[u8]) -> Option<u32> {
        let is_same = |it: &(u32, u32)| it.1 == hash && *self.cells[it.0 as usize].texts == *texts;
        self.by_key.find(spread(hash), is_same).map(|(slot, _)| *slot)
    }

    /// Brings the first few of these keys into the cache. No step waits for another of its loop.
    #[inline]
    pub fn warm<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) {
        let (mut hashes, mut slots, mut count) = ([0; FORESEEN_MAX], [0; FORESEEN_MAX], 0);
        for (hash, texts) in hashes.iter_mut().zip(keys) {
            (*hash, count) = (self.hash(texts), count + 1);
        }
        // A key that isn't there gives the first slot, since a branch on that would stall the loop.
        for (slot, hash) in slots.iter_mut().zip(&hashes[..count]) {
            *slot = self.by_key.iter_hash(spread(*hash)).next().map_or(0, |(slot, _)| *slot);
        }
        let cells = || slots[..count].iter().map(|slot| self.get(*slot));
        let heads = cells().map(|(cell, lanes)| (cell.hash, cell.texts.len(), lanes[0].is_empty()));
        black_box(heads.fold(0, |sum, it| sum ^ it.0 as usize ^ it.1 ^ usize::from(it.2)));
        black_box(cells().flat_map(|(_, lanes)| lanes).fold(0, |sum, it| sum ^ it.size_bytes()));
    }

    /// Now and then, does likewise for the keys whose timers come next, if they are due before a time.
    #[inline]
    pub fn warm_timers(&mut self, until_us: i64) {
        self.popped = self.popped.wrapping_add(1);
        if self.popped.is_multiple_of(FORESEEN_MAX) {
            let due = self.timers.soon(FORESEEN_MAX).filter(|(turn, _)| turn.0 < until_us);
            let cells = due.map(|(turn, slot)| (turn, &self.cells[*slot as usize]));
            let armed = cells.filter(|(turn, cell)| cell.turn == **turn);
            let hashes: SmallVec<[u32; FORESEEN_MAX]> = armed.map(|(_, cell)| cell.hash).collect();
            let found =
                hashes.iter().filter_map(|hash| self.by_key.iter_hash(spread(*hash)).next());
            black_box(found.fold(0, |sum, (slot, _)| sum ^ slot));
        }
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
            let (texts, literals, role, is_written, is_dirty, hash) = Default::default();
            self.cells.push(Cell {
                texts,
                literals,
                role,
                is_written,
                is_dirty,
                hash,
                turn: UNARMED,
            });
            self.lanes.extend((0..self.width).map(|_| Lane::Empty));
        }
    }

    /// Takes the [`Self::spare`] slot, with whatever its lanes have been given. A key needs its hash.
    #[inline]
    pub fn occupy(&mut self, role: Role, texts: &[u8], literals: u8, hash: u32) -> u32 {
        let slot = self.spare();
        self.free.pop();
        let cell = &mut self.cells[slot as usize];
        (cell.role, cell.texts, cell.literals) = (role, SmallVec::from_slice(texts), literals);
        self.enter(slot, hash);
        slot
    }

    #[inline]
    fn enter(&mut self, slot: u32, hash: u32) {
        let cell = &mut self.cells[slot as usize];
        if cell.is_key() {
            cell.hash = hash;
            self.by_key.insert_unique(spread(hash), (slot, hash), |(_, hash)| spread(*hash));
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
        /// Its share of the hash table and the timers.
        const FINDING_BYTES: usize = 40;
        let (cell, lanes) = self.get(slot);
        let fixed = size_of::<Cell>() + size_of_val(lanes) + FINDING_BYTES;
        fixed + cell.texts.len() + lanes.iter().map(Lane::size_bytes).sum::<usize>()
    }

    /// To be called after a cell's lanes have changed, with the size that it had before.
    #[inline]
    pub fn settle(&mut self, slot: u32, before_bytes: usize) {
        let (cell, lanes) = self.get(slot);
        if cell.role != Role::Expected && lanes.iter().all(Lane::is_empty) {
            self.bytes -= before_bytes;
            return self.free(slot);
        }
        let is_sooner = lanes.iter().any(|lane| lane.due_us() < cell.turn.0);
        self.bytes = self.bytes - before_bytes + self.size_bytes(slot);
        if is_sooner {
            self.arm(slot, self.turn_of(slot));
        }
        self.mark(slot);
    }

    #[inline]
    pub fn remove(&mut self, slot: u32) {
        self.bytes -= self.size_bytes(slot);
        self.get_mut(slot).1.fill_with(Lane::default);
        self.free(slot);
    }

    /// Its lanes are empty.
    #[inline]
    fn free(&mut self, slot: u32) {
        let (cell, _) = self.get(slot);
        if cell.is_key()
            && let Ok(found) = self.by_key.find_entry(spread(cell.hash), |other| other.0 == slot)
        {
            found.remove();
        }
        let cell = &mut self.cells[slot as usize];
        (cell.role, cell.texts, cell.turn) = (Role::Free, SmallVec::new(), UNARMED);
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
            self.timers.retain(|(turn, slot)| self.cells[*slot as usize].turn == *turn);
        }
        self.timers.push((turn, slot));
    }

    /// Nothing is due before this.
    #[inline]
    pub fn next_due_us(&self) -> i64 {
        self.timers.first().map_or(NEVER, |((due_us, _), _)| due_us)
    }

    /// Takes the first timer. If that counts, it gives the cell that is due and when.
    pub fn pop(&mut self) -> Option<(u32, i64)> {
        let (turn, slot) = self.timers.pop()?;
        if self.cells[slot as usize].turn != turn {
            return None;
        }
        let actual = self.turn_of(slot);
        let is_due = actual <= turn;
        self.arm(slot, if is_due { UNARMED } else { actual });
        is_due.then_some((slot, turn.0))
    }
}
