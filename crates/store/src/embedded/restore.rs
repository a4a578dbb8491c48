//! Makes a store from an archive. A marker is in the folder all the while, so that what a crash
//! leaves is never taken for a store.

use super::archive::{ArchiveReader, BYTES, END, ROWS, SEGMENT, START};
use super::create::new_identity;
use super::folder::{self, File, Folder, IDENTITY, RESTORING, SegmentId, TABLES};
use super::format::manifest::Manifest;
use super::format::{take_array, take_varints};
use super::manifests::Manifests;
use super::tables::Refill;
use super::{EmbeddedStore, Options, writable_disk};
use crate::{Disk, Fault};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use tidings_event::wire::take_bytes;

/// Makes a store with a new incarnation and a new secret, in a folder that is empty or missing.
/// After a fault the folder is as it was.
pub fn restore(archive: &mut dyn Read, path: &Path) -> Result<(), Fault> {
    let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
    let missing: Vec<_> = path.ancestors().take_while(is_missing).collect();
    restore_on(archive, writable_disk(path)?).inspect_err(|_| {
        let _ = missing.iter().try_for_each(std::fs::remove_dir);
    })
}

pub fn restore_on(archive: &mut dyn Read, disk: Arc<dyn Disk>) -> Result<(), Fault> {
    let folder = Folder(disk);
    let lock = folder.lock()?;
    let names = folder.list()?;
    if let Some(name) = names.iter().find(|name| !name.starts_with('.') && *name != "lost+found") {
        return Err(folder.refusal(format_args!(
            "is not empty: it has {name}; restore into a folder that is empty or missing"
        )));
    }
    let mut archive = ArchiveReader::new(archive)?;
    if let Err(fault) = fill(&folder, &mut archive) {
        let made = folder.list().unwrap_or_default();
        let made = made.iter().filter(|name| folder::is_ours(name) && *name != RESTORING);
        let _ =
            made.map(|name| &name[..]).chain([RESTORING]).try_for_each(|name| folder.remove(name));
        return Err(fault);
    }
    drop(lock);
    // Summaries make the first start quick, and a store is whole without them.
    let _ =
        EmbeddedStore::open_on(folder.0, Options::default()).map(|it| it.0.summarise(usize::MAX));
    Ok(())
}

fn fill(folder: &Folder, archive: &mut ArchiveReader<'_>) -> Result<(), Fault> {
    folder.create(RESTORING)?;
    folder.sync()?;
    let (kind, start) = archive.chunk()?;
    let input = &mut &start[..];
    let start = take_array(input).zip(Manifest::take(input)).filter(|_| kind == START);
    let (salt, manifest) = start.ok_or_else(|| archive.damaged())?;

    let mut refill = Refill::new(&folder.create(TABLES)?)?;
    let mut segment: Option<(File, u64)> = None;
    loop {
        let (kind, payload) = archive.chunk()?;
        let input = &mut &payload[..];
        if kind != BYTES
            && let Some((file, _)) = segment.take()
        {
            file.sync()?;
        }
        match (kind, &mut segment) {
            (ROWS, _) => {
                while !input.is_empty() {
                    let row =
                        take_bytes(input).filter(|key| !key.is_empty()).zip(take_bytes(input));
                    let (key, value) = row.ok_or_else(|| archive.damaged())?;
                    refill.put(key, value)?;
                }
            }
            (SEGMENT, _) => {
                let [number, generation] = take_varints(input).ok_or_else(|| archive.damaged())?;
                segment = Some((folder.create(&SegmentId { number, generation }.log_name())?, 0));
            }
            (BYTES, Some((file, length))) => {
                file.write(*length, &payload)?;
                *length += payload.len() as u64;
            }
            (END, _) => break,
            _ => return Err(archive.damaged()),
        }
    }
    refill.finish(manifest.checkpoint)?;
    Manifests::create(folder, &manifest)?;
    let identity = new_identity(folder, u64::from_le_bytes(salt))?;
    folder.place(IDENTITY, |file| file.write(0, &identity))?;
    folder.sync()?;
    folder.remove(RESTORING)?;
    folder.sync()
}
