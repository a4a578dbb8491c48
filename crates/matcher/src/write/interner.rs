//! Gives equal values one small id, for as long as anything uses it.

use hashbrown::HashTable;
use std::sync::Arc;

#[derive(Debug)]
struct Slot<T> {
    /// `None` while the id is free.
    value: Option<Arc<T>>,
    hash: u64,
    users: u32,
}

#[derive(Debug)]
pub(super) struct Interner<T> {
    slots: Vec<Slot<T>>,
    ids: HashTable<u32>,
    free: Vec<u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), ids: HashTable::new(), free: Vec::new() }
    }
}

impl<T> Interner<T> {
    /// Adds a user to a value that is already here.
    pub fn acquire(&mut self, hash: u64, is_same: impl Fn(&T) -> bool) -> Option<u32> {
        let id = *self
            .ids
            .find(hash, |id| self.slots[*id as usize].value.as_deref().is_some_and(&is_same))?;
        self.share(id);
        Some(id)
    }

    pub fn share(&mut self, id: u32) {
        self.slots[id as usize].users += 1;
    }

    /// Adds a new value, with one user.
    pub fn add(&mut self, hash: u64, value: T) -> (u32, Arc<T>) {
        let value = Arc::new(value);
        let slot = Slot { value: Some(Arc::clone(&value)), hash, users: 1 };
        let id = self.free.pop().unwrap_or(self.slots.len() as u32);
        match self.slots.get_mut(id as usize) {
            Some(free) => *free = slot,
            None => self.slots.push(slot),
        }
        self.ids.insert_unique(hash, id, |id| self.slots[*id as usize].hash);
        (id, value)
    }

    /// Drops a user, and gives the value back if that was the last.
    pub fn release(&mut self, id: u32) -> Option<Arc<T>> {
        let slot = &mut self.slots[id as usize];
        slot.users -= 1;
        if slot.users > 0 {
            return None;
        }
        self.ids.find_entry(slot.hash, |other| *other == id).ok()?.remove();
        self.free.push(id);
        slot.value.take()
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }
}
