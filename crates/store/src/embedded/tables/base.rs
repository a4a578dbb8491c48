//! The tables as of one checkpoint: one redb table, whose keys start with the number of ours.
//!
//! A value ends with a checksum of its key and itself. A second redb table has the checkpoint's
//! place in the log, so that changes atomically with the rows.

use super::backend::{Backend, Shared, Sums, fitting_length};
use super::guard::{Guarded, survive};
use super::overlay::{Change, Overlay};
use crate::Fault;
use crate::embedded::folder::File;
use crate::embedded::format::Place;
use redb::{Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition};
use std::sync::Arc;

type Bytes = &'static [u8];
const ROWS: TableDefinition<Bytes, Bytes> = TableDefinition::new("rows");
const CHECKPOINT: TableDefinition<Bytes, Bytes> = TableDefinition::new("checkpoint");
const PLACE: &[u8] = b"place";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Checks every page first, and leaves the file as it is.
    Verify,
    Read,
    Write,
}

/// Our fault, or `None` for an error of redb's, whose words would not help an operator.
pub struct Trouble(Option<Fault>);

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        Self(Some(fault))
    }
}

macro_rules! trouble_from {
    ($($error:ident),*) => {$(
        impl From<redb::$error> for Trouble {
            fn from(_: redb::$error) -> Self {
                Self(None)
            }
        }
    )*};
}
trouble_from!(CommitError, DatabaseError, StorageError, TableError, TransactionError);

/// Runs work that calls redb, which may panic at a file that is damaged.
fn guarded<T>(backend: &Backend, work: impl FnOnce() -> Result<T, Trouble>) -> Result<T, Fault> {
    match survive(work) {
        Some(Ok(value)) => Ok(value),
        Some(Err(Trouble(Some(fault)))) => Err(fault),
        Some(Err(Trouble(None))) | None => {
            backend.check()?;
            Err(Fault::Damaged(backend.damage("some of it is not what was written".into())))
        }
    }
}

#[derive(Debug)]
struct Opened {
    database: Guarded<Database>,
    backend: Arc<Backend>,
}

impl Drop for Opened {
    // Each checkpoint leaves the file ready to open, so what redb writes as it closes is not needed.
    fn drop(&mut self) {
        self.backend.detach();
        self.database.abandon();
    }
}

#[derive(Debug)]
pub struct Base {
    rows: Guarded<ReadOnlyTable<Bytes, Bytes>>,
    /// It has the edits of all commits before this, and no others.
    pub place: Place,
    opened: Arc<Opened>,
}

fn checksum(key: &[u8], value: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize()
}

fn checked<'a>(key: &[u8], stored: &'a [u8]) -> Option<&'a [u8]> {
    let (value, sum) = stored.split_last_chunk()?;
    (checksum(key, value) == u32::from_le_bytes(*sum)).then_some(value)
}

impl Opened {
    fn new(file: File, sums: Sums, cache_bytes: usize, access: Access) -> Result<Arc<Self>, Fault> {
        let backend = Backend::new(file, sums)?;
        if access != Access::Write {
            backend.detach();
        }
        let mut builder = Database::builder();
        builder.set_cache_size(cache_bytes).set_check_integrity_on_open(access == Access::Verify);
        let shared = Shared(Arc::clone(&backend));
        let database = guarded(&backend, || Ok(builder.create_with_backend(shared)?))?;
        let opened = Self { database: Guarded::new(database), backend };
        opened.backend.check().map(|()| Arc::new(opened))
    }

    fn value<'a>(&self, key: &[u8], stored: &'a [u8]) -> Result<&'a [u8], Fault> {
        checked(key, stored).ok_or_else(|| {
            let cause = format!("the row \"{}\" fails its checksum", key.escape_ascii());
            Fault::Damaged(self.backend.damage(cause))
        })
    }

    fn latest(self: &Arc<Self>) -> Result<Base, Fault> {
        guarded(&self.backend, || {
            let transaction = self.database.begin_read()?;
            let (rows, place) =
                (transaction.open_table(ROWS)?, transaction.open_table(CHECKPOINT)?);
            let place =
                place.get(PLACE)?.and_then(|row| Place::take(&mut checked(PLACE, row.value())?));
            let lost = || self.backend.damage("it has lost its place in the log".into());
            let place = place.ok_or_else(|| Fault::Damaged(lost()))?;
            Ok(Base { rows: Guarded::new(rows), place, opened: Arc::clone(self) })
        })
    }

    fn apply(self: &Arc<Self>, overlay: &Overlay) -> Result<Base, Fault> {
        let written = guarded(&self.backend, || {
            let mut transaction = self.database.begin_write()?;
            // This commits in two phases, so a bad checksum is always damage and never a crash.
            transaction.set_quick_repair(true);
            let mut rows = transaction.open_table(ROWS)?;
            let mut stored = Vec::new();
            overlay.until.put(&mut stored);
            stored.extend(checksum(PLACE, &stored).to_le_bytes());
            transaction.open_table(CHECKPOINT)?.insert(PLACE, &stored[..])?;
            for (key, change) in &overlay.changes {
                let key = &key[..];
                self.backend.check()?;
                stored.clear();
                match change {
                    Change::Delete => {
                        rows.remove(key)?;
                        continue;
                    }
                    Change::Put(value) => stored.extend_from_slice(value),
                    Change::Append(more) => {
                        if let Some(old) = rows.get(key)? {
                            stored.extend_from_slice(self.value(key, old.value())?);
                        }
                        stored.extend_from_slice(more);
                    }
                }
                stored.extend(checksum(key, &stored).to_le_bytes());
                rows.insert(key, &stored[..])?;
            }
            drop(rows);
            Ok(transaction.commit()?)
        });
        let latest = written.and_then(|()| self.backend.check()).and_then(|()| self.latest());
        latest.inspect_err(|_| self.backend.detach())
    }
}

impl Base {
    /// Fills an empty file with tables that have no rows.
    pub fn create(file: File, sums: Sums, cache_bytes: usize) -> Result<Self, Fault> {
        Opened::new(file, sums, cache_bytes, Access::Write)?.apply(&Overlay::default())
    }

    pub fn open(file: File, sums: Sums, cache_bytes: usize, access: Access) -> Result<Self, Fault> {
        if access == Access::Write {
            let length = fitting_length(&file)?;
            if length != file.length()? {
                file.set_length(length)?;
            }
            // After a failed sync, the header that is seen may not be the one on the device.
            file.write(0, &file.read(0..512)?)?;
            file.sync()?;
        }
        Opened::new(file, sums, cache_bytes, access)?.latest()
    }

    pub fn backend(&self) -> &Backend {
        &self.opened.backend
    }

    /// Makes the next checkpoint, durably. After a fault the file has this one or that.
    pub fn apply(&self, overlay: &Overlay) -> Result<Self, Fault> {
        self.opened.apply(overlay)
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        guarded(self.backend(), || match self.rows.get(key)? {
            Some(row) => Ok(Some(self.opened.value(key, row.value())?.to_vec())),
            None => Ok(None),
        })
    }

    /// Shows `visit` the rows from a key on, until it answers `false`.
    pub fn visit(
        &self,
        from: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool, Fault>,
    ) -> Result<(), Fault> {
        guarded(self.backend(), || {
            for row in self.rows.range(from..)? {
                let (key, stored) = row?;
                if !visit(key.value(), self.opened.value(key.value(), stored.value())?)? {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Shows `visit` the good rows that can be reached from either end, some of them twice.
    pub fn glean(
        &self,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut outcome = Ok(());
        for is_forward in [true, false] {
            let _ = guarded(self.backend(), || {
                let mut rows = self.rows.iter()?;
                while let Some(row) = if is_forward { rows.next() } else { rows.next_back() } {
                    let (key, stored) = row?;
                    if let Some(value) = checked(key.value(), stored.value()) {
                        outcome = visit(key.value(), value);
                        outcome.clone()?;
                    }
                }
                Ok(())
            });
            outcome.clone()?;
        }
        Ok(())
    }
}
