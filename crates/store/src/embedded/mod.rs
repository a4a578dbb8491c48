//! The embedded store: all in one folder. `docs/storage.md` has its format and its rules.
//!
//! `tail` commits, `read` reads, and `tables` has the rows. `recover` starts them from the folder,
//! and `maintain` does the rest beside them: `retention`, `reclaim` and checkpoints.

mod archive;
mod backup;
mod cache;
mod check;
mod create;
mod folder;
mod format;
mod framer;
mod log;
mod maintain;
mod manifests;
mod options;
mod read;
mod reclaim;
mod recover;
mod replay;
mod restore;
mod retention;
mod survey;
mod tables;
mod tail;

pub use backup::{backup, backup_on};
pub use check::{Report, TornTail, check, check_on, salvage, salvage_on};
pub use format::FORMAT;
pub use format::piece::{pack, unpack};
pub use options::Options;
pub use restore::{restore, restore_on};

use crate::{
    Contents, Damage, Disk, DiskLock, Entry, Fault, Health, Heritage, Holdings, Identity, Page,
    Retentions, Row, Sieve, Store, SystemDisk, Table, Writer,
};
use folder::Folder;
use format::manifest::Manifest;
use parking_lot::{Mutex, RwLock};
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Later damage is not listed, though it is still never served.
const DAMAGE_REPORTS_MAX: usize = 1000;

/// Clones share it. The folder is free again once they, its contents and its writers are dropped.
#[derive(Debug, Clone)]
pub struct EmbeddedStore(Arc<Engine>);

impl EmbeddedStore {
    /// Opens the store in a folder, making either if it is missing.
    pub fn open(path: &Path) -> Result<Self, Fault> {
        Self::open_on(writable_disk(path)?, Options::default())
    }

    pub fn open_on(disk: Arc<dyn Disk>, options: Options) -> Result<Self, Fault> {
        let folder = Folder(disk);
        let lock = folder.lock()?;
        create::ensure(&folder, None)?;
        let engine = recover::recover(folder, lock, options, recover::Depth::Quick)?;
        engine.tail.lock().confirm()?;
        // Reads need none of this, so a full disk doesn't stop them. A commit first tries it again.
        for draft in engine.folder.list()?.iter().filter(|name| folder::is_draft(name)) {
            let _ = engine.folder.remove(draft);
        }
        let _ = engine.settle(&mut engine.tail.lock());
        Ok(Self(Arc::new(engine)))
    }

    /// Makes a store that goes on from another, in a folder that is empty or missing. `fill` copies into it.
    pub fn inherit<T>(
        path: &Path,
        heritage: &Heritage,
        fill: impl FnOnce(&mut dyn Writer) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let folder = Folder(writable_disk(path)?);
        let lock = folder.lock()?;
        if let Some(name) =
            folder.list()?.iter().find(|it| !it.starts_with('.') && *it != "lost+found")
        {
            return Err(folder.refusal(format_args!(
                "is not empty: it has {name}; use a folder that is empty or missing"
            )));
        }
        create::ensure(&folder, Some(heritage))?;
        let engine =
            Arc::new(recover::recover(folder, lock, Options::default(), recover::Depth::Quick)?);
        engine.tail.lock().confirm()?;
        // Until it is whole, no server opens it.
        engine.folder.create(folder::RESTORING)?;
        engine.folder.sync()?;
        let mut writer = Arc::clone(&engine).claim()?;
        let filled = fill(&mut *writer)?;
        writer.close()?;
        engine.folder.remove(folder::RESTORING)?;
        engine.folder.sync().map(|()| filled)
    }

    /// What was cut from the end of the log as it was opened.
    pub fn torn_tail(&self) -> Option<&TornTail> {
        self.0.torn.as_ref()
    }
}

fn writable_disk(path: &Path) -> Result<Arc<dyn Disk>, Fault> {
    let disk = SystemDisk::new(path).map_err(|error| {
        Fault::Refused(format!(
            "the data folder {} can't be made or written: {error}; check its permissions, or use \
             another folder",
            path.display()
        ))
    })?;
    Ok(Arc::new(disk))
}

impl Store for EmbeddedStore {
    fn identity(&self) -> Identity {
        self.0.identity
    }

    fn contents(&self) -> Arc<dyn Contents> {
        self.0.clone()
    }

    fn backup(&self, archive: &mut dyn std::io::Write) -> Result<(), Fault> {
        self.0.noting(self.0.write_archive(archive, true))
    }
}

/// The parts of an open store. Its locks are taken in the order of the fields. Readers take only
/// those from `tables` on, which nobody holds during a sync.
struct Engine {
    chores: Mutex<maintain::Chores>,
    tail: Mutex<tail::Tail>,
    manifests: Mutex<manifests::Manifests>,
    tables: tables::Tables,
    log: RwLock<log::Log>,
    blocks: Mutex<cache::Blocks>,
    damage: Mutex<Vec<Damage>>,
    segments_skipped: AtomicU64,
    /// The zeros ahead of the log's end.
    spare_bytes: AtomicU64,
    /// The manifests and the reserve.
    other_bytes: AtomicU64,
    /// The log has changed in a way that maintenance should record.
    is_manifest_due: AtomicBool,
    torn: Option<TornTail>,
    identity: Identity,
    salt: u64,
    options: Options,
    folder: Folder,
    _lock: DiskLock,
}

impl Engine {
    fn manifest(&self) -> Manifest {
        let layers = self.tables.layers.read();
        self.log.read().manifest(layers.durable)
    }

    fn save_manifest(&self) -> Result<(), Fault> {
        let mut manifests = self.manifests.lock();
        manifests.save(&self.folder, &self.manifest())
    }

    fn report(&self, damage: Damage) {
        let is_same = |known: &Damage| match (&known.bytes, &damage.bytes) {
            _ if known.file != damage.file => false,
            (Some(known), Some(new)) => known.start < new.end && new.start < known.end,
            _ => *known == damage,
        };
        let mut known = self.damage.lock();
        if known.len() < DAMAGE_REPORTS_MAX && !known.iter().any(is_same) {
            known.push(damage);
        }
    }

    /// Reports the outcome if it is damage.
    fn noting<T>(&self, outcome: Result<T, Fault>) -> Result<T, Fault> {
        if let Err(Fault::Damaged(damage)) = &outcome {
            self.report(damage.clone());
        }
        outcome
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the store in {}", self.folder.name())
    }
}

impl Contents for Engine {
    fn claim(self: Arc<Self>) -> Result<Box<dyn Writer>, Fault> {
        Ok(Box::new(self.claim_tail()))
    }

    fn read(&self, sequences: Range<u64>, bytes: usize, sieve: &Sieve) -> Result<Page, Fault> {
        self.read_page(sequences, bytes, sieve)
    }

    fn entry(&self, sequence: u64) -> Result<Option<Arc<Entry>>, Fault> {
        self.find_entry(sequence)
    }

    fn seek(&self, arrival_us: i64) -> Result<u64, Fault> {
        self.find_time(arrival_us)
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        self.noting(self.tables.layers.read().get(table, key))
    }

    fn scan(
        &self,
        table: Table,
        from: &[u8],
        until: Option<&[u8]>,
        most: usize,
    ) -> Result<Vec<Row>, Fault> {
        self.noting(self.tables.layers.read().scan(table, from, until, most))
    }

    fn holdings(&self) -> Arc<Holdings> {
        Arc::clone(&self.log.read().holdings)
    }

    fn health(&self) -> Health {
        let bytes = |segment: &log::Segment| segment.index.length + segment.summary_bytes;
        let log_bytes: u64 = self.log.read().segments.iter().map(bytes).sum();
        let rest_bytes = self.spare_bytes.load(Relaxed) + self.other_bytes.load(Relaxed);
        let (used_bytes, room) =
            (log_bytes + rest_bytes + self.tables.file_bytes(), self.folder.0.room());
        let (damage, segments_skipped) =
            (self.damage.lock().clone(), self.segments_skipped.load(Relaxed));
        Health { used_bytes, room, damage, segments_skipped }
    }

    fn maintain(&self, now_us: i64, retentions: &Retentions) -> Result<(), Fault> {
        self.noting(self.do_chores(now_us, retentions))
    }
}
