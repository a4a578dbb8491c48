//! Changes to tables, packed as they are in the log.

use tidings_event::wire::{put_bytes, take_bytes};

/// The store's user gives each number its meaning. Numbers from 240 up are the store's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Table(pub u8);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edit<'a> {
    Put(&'a [u8]),
    /// Adds to the end of a row's value, making the row if there is none.
    Append(&'a [u8]),
    Delete,
}

/// Edits in order. Each is a byte for its kind, a byte for its table, its key and its value.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Edits(Vec<u8>);

impl Edits {
    pub fn push(&mut self, table: Table, key: &[u8], edit: Edit<'_>) {
        let (kind, value) = match edit {
            Edit::Put(value) => (0, value),
            Edit::Append(value) => (1, value),
            Edit::Delete => (2, &[][..]),
        };
        self.0.extend_from_slice(&[kind, table.0]);
        put_bytes(&mut self.0, key);
        put_bytes(&mut self.0, value);
    }

    pub fn extend(&mut self, more: &Self) {
        self.0.extend_from_slice(&more.0);
    }

    pub fn iter(&self) -> impl Iterator<Item = (Table, &[u8], Edit<'_>)> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || take(&mut rest))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// `None` unless the bytes are whole edits.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let mut rest = bytes;
        while !rest.is_empty() {
            take(&mut rest)?;
        }
        Some(Self(bytes.into()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

fn take<'a>(input: &mut &'a [u8]) -> Option<(Table, &'a [u8], Edit<'a>)> {
    let &[kind, table] = input.split_off(..2)? else { return None };
    let (key, value) = (take_bytes(input)?, take_bytes(input)?);
    let edit = [Edit::Put(value), Edit::Append(value), Edit::Delete];
    Some((Table(table), key, *edit.get(usize::from(kind))?))
}
