//! For a store that no server is using: verifying all of it, and salvaging its tables.

use super::folder::{Folder, TABLES, draft_name};
use super::format::FORMAT;
use super::recover::{Depth, recover};
use super::tables::Refill;
use super::{Engine, Options};
use crate::{Damage, Disk, Fault, SystemDisk, Table};
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

/// What a start would find.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Report {
    pub format: u32,
    pub segments: u64,
    /// Those that are kept and can be read.
    pub events: u64,
    /// Those that can be read.
    pub rows: u64,
    /// Of the segments and the tables file.
    pub bytes: u64,
    pub torn_tail: Option<TornTail>,
    pub damage: Vec<Damage>,
    /// The tables can't be used until they are [salvaged](salvage).
    pub needs_salvage: bool,
}

/// What follows the log's last whole commit. A start cuts it off.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TornTail {
    pub file: String,
    pub bytes: Range<u64>,
    /// No crash did this: the file was cut short later, and commits that were answered are gone.
    pub was_synced: bool,
}

impl fmt::Display for TornTail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, bytes: Range { start, end }, was_synced } = self;
        let cause = if *was_synced { "it was cut short after a sync" } else { "no whole commit" };
        write!(f, "{file} has a torn tail from byte {start} to {end}: {cause}")
    }
}

/// Verifies every checksum of the log and the tables, and changes nothing.
pub fn check(path: &Path) -> Result<Report, Fault> {
    check_on(Arc::new(SystemDisk::read_only(path)))
}

pub fn check_on(disk: Arc<dyn Disk>) -> Result<Report, Fault> {
    let engine = look_at(disk, Depth::Thorough)?;
    let rows =
        (0..=u8::MAX).map(|table| count_rows(&engine, Table(table))).sum::<Result<_, _>>()?;
    let (layers, log) = (engine.tables.layers.read(), engine.log.read());
    let present = log.segments.iter().filter(|segment| segment.file.is_some());
    let tables_bytes =
        layers.base.as_ref().map_or(Ok(0), |_| engine.folder.open(TABLES)?.length())?;
    Ok(Report {
        format: FORMAT,
        segments: present.clone().count() as u64,
        events: log.holdings.values().map(|holding| holding.events).sum(),
        rows,
        bytes: present.map(|segment| segment.index.length).sum::<u64>() + tables_bytes,
        torn_tail: engine.torn.clone(),
        damage: engine.damage.lock().clone(),
        needs_salvage: layers.broken.is_some(),
    })
}

fn look_at(disk: Arc<dyn Disk>, depth: Depth) -> Result<Engine, Fault> {
    let folder = Folder(disk);
    let lock = folder.lock()?;
    recover(folder, lock, Options::default(), depth)
}

fn count_rows(engine: &Engine, table: Table) -> Result<u64, Fault> {
    let (mut count, mut from) = (0, Vec::new());
    loop {
        let rows = match crate::Contents::scan(engine, table, &from, None, usize::MAX) {
            Err(Fault::Damaged(_)) => return Ok(count),
            rows => rows?,
        };
        let Some((last, _)) = rows.last() else { return Ok(count) };
        (count, from) = (count + rows.len() as u64, [last, &[0][..]].concat());
    }
}

/// Replaces a tables file that is no use with one of the rows that still pass their checksums, and
/// sets the old one aside. The other rows are lost. Says whether there was any need.
pub fn salvage(path: &Path) -> Result<bool, Fault> {
    // A folder that is missing should be refused, and not made.
    Folder(Arc::new(SystemDisk::read_only(path))).lock()?;
    salvage_on(super::writable_disk(path)?)
}

pub fn salvage_on(disk: Arc<dyn Disk>) -> Result<bool, Fault> {
    let engine = look_at(disk, Depth::Quick)?;
    if engine.tables.layers.read().broken.is_none() {
        return Ok(false);
    }
    let (folder, manifest, draft) = (&engine.folder, engine.manifest(), draft_name(TABLES));
    let mut refill = Refill::new(&folder.create(&draft)?)?;
    let is_there = folder.list()?.iter().any(|name| name == TABLES);
    let place = if is_there { refill.glean(folder.open(TABLES)?)? } else { None };
    refill.finish(place.unwrap_or_default().max(manifest.checkpoint).max(manifest.edits_from))?;
    folder.set_aside(TABLES)?;
    folder.rename(&draft, TABLES)?;
    folder.sync().map(|()| true)
}
