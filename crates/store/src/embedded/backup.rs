//! Writes an archive: the rows of the latest checkpoint, and the log as it was at one moment.
//!
//! Nothing that is copied ever changes, and open files outlive their names, so nobody has to wait.

use super::archive::{ArchiveWriter, BYTES, CHUNK_BYTES, ROWS, SEGMENT, START};
use super::folder::Folder;
use super::format::put_varints;
use super::recover::{Depth, recover};
use super::{Engine, Options};
use crate::{Disk, Fault, SystemDisk};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use tidings_event::wire::put_bytes;

/// Writes an archive of a store that no server is using, and changes nothing in its folder.
pub fn backup(path: &Path, archive: &mut dyn Write) -> Result<(), Fault> {
    backup_on(Arc::new(SystemDisk::read_only(path)), archive)
}

pub fn backup_on(disk: Arc<dyn Disk>, archive: &mut dyn Write) -> Result<(), Fault> {
    let folder = Folder(disk);
    let lock = folder.lock()?;
    recover(folder, lock, Options::default(), Depth::Quick)?.write_archive(archive, false)
}

impl Engine {
    pub fn write_archive(&self, out: &mut dyn Write, is_running: bool) -> Result<(), Fault> {
        let pin = self.tables.pin(is_running);
        let (base, manifest, files) = {
            let (layers, log) = (self.tables.layers.read(), self.log.read());
            layers.check()?;
            let files: Vec<_> = log.segments.iter().map(|segment| segment.file.clone()).collect();
            (layers.base.clone(), log.manifest(layers.base_place()), files)
        };
        let mut archive = ArchiveWriter::new(out)?;
        let mut chunk = self.salt.to_le_bytes().to_vec();
        manifest.put(&mut chunk);
        archive.chunk(START, &std::mem::take(&mut chunk))?;

        if let Some(base) = base {
            base.visit(&[], |key, value| {
                put_bytes(&mut chunk, key);
                put_bytes(&mut chunk, value);
                if chunk.len() >= CHUNK_BYTES {
                    archive.chunk(ROWS, &std::mem::take(&mut chunk))?;
                }
                Ok(true)
            })?;
            archive.chunk(ROWS, &chunk)?;
        }
        drop(pin);

        for (listed, file) in manifest.segments.iter().zip(files) {
            let Some(file) = file else { continue };
            chunk.clear();
            put_varints(&mut chunk, [listed.id.number, listed.id.generation]);
            archive.chunk(SEGMENT, &chunk)?;
            for offset in (0..listed.length).step_by(CHUNK_BYTES) {
                let end = listed.length.min(offset + CHUNK_BYTES as u64);
                archive.chunk(BYTES, &file.read(offset..end)?)?;
            }
        }
        archive.finish()
    }
}
