//! The broker's tables in the store. `docs/storage.md` has the form of their rows.

use crate::Error;
use crate::limits::PAGE_MAX;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::sync::Arc;
use tidings_event::Publisher;
use tidings_event::wire::{put_bytes, take_text};
use tidings_store::{Contents, Damage, Fault, Row, Table};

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
pub(crate) const TOKENS: Table = Table(11);
pub(crate) const ROLES: Table = Table(12);
pub(crate) const BANS: Table = Table(13);
pub(crate) const HOOKS: Table = Table(14);
pub(crate) const CLIENTS: Table = Table(15);
pub(crate) const NOTES: Table = Table(16);
pub(crate) const HOLDS: Table = Table(17);
pub(crate) const ADVERTISEMENTS: Table = Table(18);
pub(crate) const LINKS: Table = Table(19);
pub(crate) const BROKERS: Table = Table(20);
pub(crate) const INTERESTS: Table = Table(21);
pub(crate) const MARKS: Table = Table(22);
pub(crate) const GRAVES: Table = Table(23);
pub(crate) const DOMAINS: Table = Table(24);
pub(crate) const MEMBERS: Table = Table(25);
pub(crate) const TICKETS: Table = Table(26);
pub(crate) const EDGES: Table = Table(27);
pub(crate) const OBSERVERS: Table = Table(28);
pub(crate) const BASELINES: Table = Table(29);
pub(crate) const PLUGINS: Table = Table(30);
pub(crate) const CODES: Table = Table(31);
pub(crate) const PADS: Table = Table(32);
pub(crate) const CURSORS: Table = Table(33);
pub(crate) const PEOPLE: Table = Table(34);
pub(crate) const CONTACTS: Table = Table(35);
pub(crate) const INBOX: Table = Table(36);
pub(crate) const SEEN: Table = Table(37);
pub(crate) const TIES: Table = Table(38);
pub(crate) const OUTBOX: Table = Table(39);

/// One page of a list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listing<T> {
    pub items: Vec<T>,
    /// If there may be more, what they come after.
    pub next: Option<String>,
}

/// A name among its owner's, which is also the key of its row. The operator's id is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Owned(Box<str>);

impl Owned {
    pub fn new(owner: &str, name: &str) -> Self {
        Self([owner, "\0", name].concat().into())
    }

    pub fn of_key(key: &[u8]) -> Self {
        Self(String::from_utf8_lossy(key).into())
    }

    pub fn key(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// `None` for the operator.
    pub fn owner(&self) -> Option<&str> {
        self.0.split('\0').next().filter(|owner| !owner.is_empty())
    }

    pub fn name(&self) -> &str {
        self.0.split_once('\0').map_or("", |(_, name)| name)
    }

    /// Adds whose it is to the data of a notice, which is how the owner gets that.
    pub fn sign(&self, data: Value) -> Value {
        with_owner(data, self.owner())
    }
}

pub(crate) fn with_owner(mut data: Value, owner: Option<&str>) -> Value {
    owner.into_iter().for_each(|owner| data["owner"] = owner.into());
    data
}

/// The key of something that is the server's own.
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
    tables: &dyn Contents,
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
    tables: &dyn Contents,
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

/// All of a table of the server's own things, by name.
pub(crate) fn load_all<T: DeserializeOwned, C: FromIterator<(String, T)>>(
    stored: &dyn Contents,
    table: Table,
) -> Result<C, Error> {
    let mut all = Vec::new();
    for rows in pages(stored, table, Vec::new(), None) {
        for (key, value) in rows? {
            all.push((owned_name(&key), decode(table, &value)?));
        }
    }
    Ok(all.into_iter().collect())
}

/// One page of one owner's rows, or of everybody's. In that list, a place is `OWNER/NAME`.
pub(crate) fn list<T>(
    tables: &dyn Contents,
    table: Table,
    owner: Option<&str>,
    past: Option<&str>,
    limit: usize,
    mut read: impl FnMut(Owned, &[u8]) -> Result<T, Error>,
) -> Result<Listing<T>, Error> {
    check_page_limit(limit)?;
    let past = past.map(|past| match owner {
        Some(owner) => Owned::new(owner, past),
        None => past
            .rsplit_once('/')
            .map_or(Owned::new("", past), |(owner, name)| Owned::new(owner, name)),
    });
    let from = past
        .map_or(Owned::new(owner.unwrap_or_default(), "").key().into(), |past| after(past.key()));
    let until = owner.map(|owner| [owner.as_bytes(), &[1]].concat());
    let (mut items, mut last) = (Vec::new(), None);
    for rows in pages(tables, table, from, until) {
        for (key, value) in rows? {
            if items.len() == limit {
                return Ok(Listing { items, next: last });
            }
            let name = Owned::of_key(&key);
            last = Some(match owner {
                Some(_) => name.name().into(),
                None => format!("{}/{}", name.owner().unwrap_or_default(), name.name()),
            });
            items.push(read(name, &value)?);
        }
    }
    Ok(Listing { items, next: None })
}

/// Writes the principal and the tenant of an event that is kept in a row. With none, both are empty.
pub(crate) fn put_publisher(out: &mut Vec<u8>, publisher: Option<&Publisher>) {
    let texts = publisher.map_or(["", ""], |it| [&it.principal, &it.tenant]);
    texts.into_iter().for_each(|text| put_bytes(out, text.as_bytes()));
}

pub(crate) fn take_publisher(input: &mut &[u8]) -> Option<Option<Arc<Publisher>>> {
    let (principal, tenant): (String, String) =
        (take_text(input)?.into(), take_text(input)?.into());
    Some((!principal.is_empty()).then(|| Arc::new(Publisher { principal, tenant })))
}
