//! The broker's tables in the store. `docs/storage.md` has the form of their rows.

use crate::Error;
use crate::limits::PAGE_MAX;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidings_event::wire::{put_bytes, take_bytes};
use tidings_store::{Damage, Fault, Partition, Row, Table};

pub(crate) const COUNTERS: Table = Table(0);
pub(crate) const CHANNELS: Table = Table(1);
pub(crate) const TEMPLATES: Table = Table(2);
pub(crate) const CLASSES: Table = Table(3);
pub(crate) const SUBSCRIPTIONS: Table = Table(4);
pub(crate) const QUEUES: Table = Table(5);
pub(crate) const STATES: Table = Table(6);
pub(crate) const SCHEDULED: Table = Table(7);
pub(crate) const TIMERS: Table = Table(8);
pub(crate) const KEYS: Table = Table(9);
pub(crate) const JOURNALS: Table = Table(10);

/// One page of a list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listing<T> {
    pub items: Vec<T>,
    /// If there may be more, what they come after.
    pub next: Option<String>,
}

/// The key of something that has a name among its owner's. The operator's id is empty.
pub(crate) fn owned_key(name: &str) -> Vec<u8> {
    [b"\0", name.as_bytes()].concat()
}

pub(crate) fn owned_name(key: &[u8]) -> String {
    String::from_utf8_lossy(key.splitn(2, |byte| *byte == 0).last().unwrap_or_default()).into()
}

/// The least key that is greater than this one.
pub(crate) fn after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("rows have only text keys and plain values")
}

pub(crate) fn decode<T: DeserializeOwned>(table: Table, value: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(value).map_err(|_| malformed(table))
}

pub(crate) fn get<T: DeserializeOwned>(
    tables: &dyn Partition,
    table: Table,
    key: &[u8],
) -> Result<Option<T>, Error> {
    tables.get(table, key)?.map(|value| decode(table, &value)).transpose()
}

/// A row whose checksum is right, and that still can't be read.
pub(crate) fn malformed(table: Table) -> Error {
    let (file, cause) = (format!("table {}", table.0), "a row is malformed".into());
    Fault::Damaged(Damage { file, bytes: None, sequences: None, cause }).into()
}

/// All the rows from `from` and before `until`, a page at a time.
pub(crate) fn pages(
    tables: &dyn Partition,
    table: Table,
    mut from: Vec<u8>,
    until: Option<Vec<u8>>,
) -> impl Iterator<Item = Result<Vec<Row>, Error>> {
    const ROWS: usize = 1024;
    std::iter::from_fn(move || match tables.scan(table, &from, until.as_deref(), ROWS) {
        Ok(rows) => {
            from = after(&rows.last()?.0);
            Some(Ok(rows))
        }
        Err(fault) => Some(Err(fault.into())),
    })
}

pub(crate) fn check_page_limit(limit: usize) -> Result<(), Error> {
    if !(1..=PAGE_MAX).contains(&limit) {
        return Err(Error::Request(format!("`limit` is from 1 to {PAGE_MAX}")));
    }
    Ok(())
}

/// One page of a table whose keys are [`owned_key`]s.
pub(crate) fn list<T>(
    tables: &dyn Partition,
    table: Table,
    past: Option<&str>,
    limit: usize,
    mut read: impl FnMut(String, &[u8]) -> Result<T, Error>,
) -> Result<Listing<T>, Error> {
    check_page_limit(limit)?;
    let from = past.map_or_else(Vec::new, |name| after(&owned_key(name)));
    let (mut items, mut last) = (Vec::new(), None);
    for rows in pages(tables, table, from, None) {
        for (key, value) in rows? {
            if items.len() == limit {
                return Ok(Listing { items, next: last });
            }
            let name = owned_name(&key);
            last = Some(name.clone());
            items.push(read(name, &value)?);
        }
    }
    Ok(Listing { items, next: None })
}

/// Writes the principal and the tenant of an event that is kept in a row. Both are empty for the
/// operator, who is the only publisher while there is no sign-in.
pub(crate) fn put_publisher(out: &mut Vec<u8>) {
    (0..2).for_each(|_| put_bytes(out, b""));
}

pub(crate) fn take_publisher(input: &mut &[u8]) -> Option<()> {
    (0..2).try_for_each(|_| take_bytes(input).map(drop))
}
