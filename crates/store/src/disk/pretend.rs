//! A disk in memory that fails on request, the same way for the same seed.

use super::pretend_machine::{Machine, failure, no_power};
use super::{Disk, DiskFile, DiskLock};
use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, ErrorKind};
use std::sync::Arc;

/// Clones share it. Whatever was open on it fails for good after a [`reboot`](Self::reboot) or a
/// [`kill`](Self::kill). Drop the old store first, all the same: it could open files by name.
#[derive(Clone)]
pub struct PretendDisk(Arc<Mutex<Machine>>);

/// The operations that were tried so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// Everything that a power cut can come before: writes, syncs, and changes of lengths and names.
    pub changes: u64,
    pub writes: u64,
    pub written_bytes: u64,
    /// Of files, and of the folder.
    pub syncs: u64,
    pub reads: u64,
    pub read_bytes: u64,
}

impl PretendDisk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine { rng: Rng::with_seed(seed), ..Machine::default() })))
    }

    /// Lets so many more [changes](Counts::changes) through. From the next on, everything fails.
    pub fn cut_power_after(&self, changes: u64) {
        let machine = &mut *self.0.lock();
        machine.cut_at = Some(machine.counts.changes + changes);
    }

    pub fn cut_power(&self) {
        self.0.lock().is_off = true;
    }

    pub fn has_power(&self) -> bool {
        !self.0.lock().is_off
    }

    /// Starts again after a power cut. What was not synced is dropped, kept or torn, names included.
    pub fn reboot(&self) {
        let machine = &mut *self.0.lock();
        for file in machine.files.values_mut() {
            file.lose_power(&mut machine.rng);
        }
        for (file, from, to) in std::mem::take(&mut machine.moves) {
            if machine.rng.bool() {
                let names = &mut machine.durable_names;
                names.retain(|name, named| *named != file || Some(name) != from.as_ref());
                names.extend(to.map(|to| (to, file)));
            }
        }
        machine.names = machine.durable_names.clone();
        machine.start_again();
    }

    /// Starts again as after `kill -9`: what was not synced is still seen, and still not durable.
    pub fn kill(&self) {
        self.0.lock().start_again();
    }

    /// Files can't grow past this many bytes in all.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.lock().capacity = bytes;
    }

    /// Lets so many more writes through. The next one writes a part of its bytes, and fails.
    pub fn fail_write_after(&self, writes: u64) {
        let machine = &mut *self.0.lock();
        machine.failing_write = Some(machine.counts.writes + writes);
    }

    /// Lets so many more syncs through. The next one fails, and may lose what it should have written.
    pub fn fail_sync_after(&self, syncs: u64) {
        let machine = &mut *self.0.lock();
        machine.failing_sync = Some(machine.counts.syncs + syncs);
    }

    /// Calls off the power cut, the failed write and the failed sync that have not come yet.
    pub fn cancel_faults(&self) {
        self.0.lock().cancel_faults();
    }

    /// Flips the bits of `mask` in one byte, if there is such a byte.
    pub fn flip(&self, name: &str, offset: u64, mask: u8) {
        let machine = &mut *self.0.lock();
        if let Some(&file) = machine.names.get(name) {
            machine.file(file).flip(offset as usize, mask);
        }
    }

    pub fn counts(&self) -> Counts {
        self.0.lock().counts
    }

    pub fn used_bytes(&self) -> u64 {
        self.0.lock().used_bytes()
    }

    /// Every file's name and bytes, as a reader would see them.
    pub fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        let machine = self.0.lock();
        let bytes = |file| machine.files[file].seen.clone();
        machine.names.iter().map(|(name, file)| (name.clone(), bytes(file))).collect()
    }

    fn powered(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.0.lock();
        if machine.is_off { Err(no_power()) } else { Ok(machine) }
    }

    fn handle(&self, machine: &mut Machine, file: u64) -> Arc<dyn DiskFile> {
        machine.file(file).handles += 1;
        Arc::new(Handle { disk: self.clone(), life: machine.life, file })
    }
}

impl Disk for PretendDisk {
    fn name(&self) -> String {
        "pretend".into()
    }

    fn lock(&self) -> io::Result<Option<DiskLock>> {
        let mut machine = self.powered()?;
        if std::mem::replace(&mut machine.is_locked, true) {
            return Ok(None);
        }
        Ok(Some(Box::new(Locked { disk: self.clone(), life: machine.life })))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.powered()?.names.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let machine = &mut *self.powered()?;
        let file = machine.named(name)?;
        Ok(self.handle(machine, file))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let machine = &mut *self.powered()?;
        machine.change()?;
        let file = machine.named(name).unwrap_or_else(|_| {
            machine.files_made += 1;
            machine.relabel(machine.files_made, None, Some(name));
            machine.files_made
        });
        machine.file(file).set_length(0);
        Ok(self.handle(machine, file))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let machine = &mut *self.powered()?;
        machine.change()?;
        machine.relabel(machine.named(from)?, Some(from), Some(to));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let machine = &mut *self.powered()?;
        machine.change()?;
        machine.relabel(machine.named(name)?, Some(name), None);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let machine = &mut *self.powered()?;
        if machine.sync_fails()? {
            return Err(failure());
        }
        machine.durable_names = machine.names.clone();
        machine.moves.clear();
        machine.forget_unreachable();
        Ok(())
    }

    fn room(&self) -> Option<(u64, u64)> {
        let machine = self.0.lock();
        machine.capacity.map(|capacity| (capacity.saturating_sub(machine.used_bytes()), capacity))
    }

    fn fill_random(&self, bytes: &mut [u8]) -> io::Result<()> {
        self.powered()?.rng.fill(bytes);
        Ok(())
    }
}

impl fmt::Debug for PretendDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PretendDisk")
    }
}

#[derive(Debug)]
struct Locked {
    disk: PretendDisk,
    life: u64,
}

impl Drop for Locked {
    fn drop(&mut self) {
        let machine = &mut *self.disk.0.lock();
        machine.is_locked &= machine.life != self.life;
    }
}

#[derive(Debug)]
struct Handle {
    disk: PretendDisk,
    life: u64,
    file: u64,
}

impl Handle {
    fn machine(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.disk.powered()?;
        if machine.life == self.life { Ok(machine) } else { Err(no_power()) }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let machine = &mut *self.disk.0.lock();
        if machine.life == self.life {
            machine.file(self.file).handles -= 1;
        }
    }
}

impl DiskFile for Handle {
    fn length(&self) -> io::Result<u64> {
        Ok(self.machine()?.file(self.file).seen.len() as u64)
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<usize> {
        let machine = &mut *self.machine()?;
        let there = machine.file(self.file).seen.get(offset as usize..).unwrap_or_default();
        let count = there.len().min(bytes.len());
        bytes[..count].copy_from_slice(&there[..count]);
        machine.counts.reads += 1;
        machine.counts.read_bytes += count as u64;
        Ok(count)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let machine = &mut *self.machine()?;
        machine.change()?;
        let fails = machine.failing_write == Some(machine.counts.writes);
        machine.counts.writes += 1;
        machine.counts.written_bytes += bytes.len() as u64;
        let room = machine.length_max(self.file).saturating_sub(offset);
        let fitting = room.min(bytes.len() as u64) as usize;
        let count = if fails { machine.rng.usize(..=fitting) } else { fitting };
        machine.file(self.file).write(offset as usize, &bytes[..count]);
        match (fails, fitting < bytes.len()) {
            (true, _) => Err(failure()),
            (false, true) => Err(ErrorKind::StorageFull.into()),
            (false, false) => Ok(()),
        }
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        let machine = &mut *self.machine()?;
        machine.change()?;
        if length > machine.length_max(self.file) {
            return Err(ErrorKind::StorageFull.into());
        }
        machine.file(self.file).set_length(length as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let machine = &mut *self.machine()?;
        let fails = machine.sync_fails()?;
        let file = machine.files.entry(self.file).or_default();
        if fails {
            file.fail_sync(&mut machine.rng);
            return Err(failure());
        }
        file.sync();
        Ok(())
    }
}
