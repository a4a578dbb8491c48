//! The state behind a pretend disk: its files, their names, and the faults that are to come.

use super::Counts;
use super::pretend_file::PretendFile;
use fastrand::Rng;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

type Names = BTreeMap<String, u64>;

#[derive(Default)]
pub struct Machine {
    pub rng: Rng,
    pub files: BTreeMap<u64, PretendFile>,
    pub files_made: u64,
    pub names: Names,
    pub durable_names: Names,
    /// Since the folder's last sync: a file, the name that it lost, and the name that it got.
    pub moves: Vec<(u64, Option<String>, Option<String>)>,
    /// Counts the processes that have used the disk.
    pub life: u64,
    pub is_locked: bool,
    pub is_off: bool,
    pub capacity: Option<u64>,
    pub counts: Counts,
    /// Each is the value of its count at which the fault comes.
    pub cut_at: Option<u64>,
    pub failing_write: Option<u64>,
    pub failing_sync: Option<u64>,
}

pub fn no_power() -> io::Error {
    io::Error::other("the pretend disk has lost its power")
}

pub fn failure() -> io::Error {
    io::Error::other("the pretend disk failed")
}

impl Machine {
    pub fn cancel_faults(&mut self) {
        (self.cut_at, self.failing_write, self.failing_sync) = (None, None, None);
    }

    pub fn start_again(&mut self) {
        self.cancel_faults();
        (self.life, self.is_locked, self.is_off) = (self.life + 1, false, false);
        self.files.values_mut().for_each(|file| file.handles = 0);
        self.forget_unreachable();
    }

    pub fn forget_unreachable(&mut self) {
        let named = self.names.values().chain(self.durable_names.values());
        let named: Vec<_> = named.chain(self.moves.iter().map(|(file, ..)| file)).collect();
        self.files.retain(|number, file| file.handles > 0 || named.contains(&number));
    }

    pub fn file(&mut self, number: u64) -> &mut PretendFile {
        self.files.entry(number).or_default()
    }

    pub fn named(&self, name: &str) -> io::Result<u64> {
        self.names.get(name).copied().ok_or_else(|| ErrorKind::NotFound.into())
    }

    pub fn used_bytes(&self) -> u64 {
        let is_named = |number| self.names.values().any(|named| named == number);
        let present = self.files.iter().filter(|(at, file)| file.handles > 0 || is_named(*at));
        present.map(|(_, file)| file.seen.len() as u64).sum()
    }

    /// How long the file may become.
    pub fn length_max(&mut self, file: u64) -> u64 {
        let room = self.capacity.map(|capacity| capacity.saturating_sub(self.used_bytes()));
        room.map_or(u64::MAX, |room| room + self.file(file).seen.len() as u64)
    }

    pub fn change(&mut self) -> io::Result<()> {
        self.is_off = self.cut_at == Some(self.counts.changes);
        self.counts.changes += 1;
        if self.is_off { Err(no_power()) } else { Ok(()) }
    }

    pub fn sync_fails(&mut self) -> io::Result<bool> {
        self.change()?;
        self.counts.syncs += 1;
        Ok(self.failing_sync == Some(self.counts.syncs - 1))
    }

    pub fn relabel(&mut self, file: u64, from: Option<&str>, to: Option<&str>) {
        self.names.retain(|name, _| Some(&name[..]) != from);
        self.names.extend(to.map(|to| (to.into(), file)));
        self.moves.push((file, from.map(Into::into), to.map(Into::into)));
    }
}
