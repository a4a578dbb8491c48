//! The store's folder: what its files are called, and operations on them whose faults name the file.

use crate::{Damage, Disk, DiskFile, DiskLock, Fault};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

pub const IDENTITY: &str = "tidings.store";
pub const TABLES: &str = "tables.redb";
pub const RESERVE: &str = "tidings.reserve";
/// There from the start of a restore to its end.
pub const RESTORING: &str = "tidings.restoring";
const DRAFT: &str = ".new";
const SET_ASIDE: &str = ".damaged";

/// Segments are in the order of their numbers. A rewrite gives the next generation.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentId {
    pub number: u64,
    pub generation: u64,
}

impl SegmentId {
    pub const FIRST: Self = Self { number: 1, generation: 0 };

    pub fn log_name(self) -> String {
        format!("{:010}-{}.log", self.number, self.generation)
    }

    pub fn summary_name(self) -> String {
        format!("{:010}-{}.summary", self.number, self.generation)
    }

    /// The segment whose log or summary this is.
    pub fn of(name: &str) -> Option<Self> {
        let (number, generation) = name.split_once('.')?.0.split_once('-')?;
        let id = Self { number: number.parse().ok()?, generation: generation.parse().ok()? };
        (name == id.log_name() || name == id.summary_name()).then_some(id)
    }
}

pub fn manifest_name(generation: u64) -> String {
    format!("tidings.manifest.{generation}")
}

pub fn manifest_generation(name: &str) -> Option<u64> {
    let generation = name.rsplit_once('.')?.1.parse().ok()?;
    (name == manifest_name(generation)).then_some(generation)
}

/// What a file is called until it is whole.
pub fn draft_name(name: &str) -> String {
    format!("{name}{DRAFT}")
}

pub fn is_draft(name: &str) -> bool {
    name.strip_suffix(DRAFT).is_some_and(is_ours)
}

/// Whether a store might write to a file of this name, or remove it.
pub fn is_ours(name: &str) -> bool {
    [IDENTITY, TABLES, RESERVE, RESTORING].contains(&name)
        || SegmentId::of(name).is_some()
        || manifest_generation(name).is_some()
        || is_draft(name)
}

pub fn is_set_aside(name: &str) -> bool {
    name.split_once(SET_ASIDE).is_some_and(|(name, _)| is_ours(name))
}

pub fn fault(doing: &str, path: &str, error: &io::Error) -> Fault {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            Fault::Full(format!("can't {doing} {path}"))
        }
        _ => Fault::Io(format!("can't {doing} {path}: {error}")),
    }
}

#[derive(Debug, Clone)]
pub struct Folder(pub Arc<dyn Disk>);

impl Folder {
    pub fn name(&self) -> String {
        self.0.name()
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.name().trim_end_matches('/'))
    }

    pub fn refusal(&self, cause_and_mend: impl std::fmt::Display) -> Fault {
        Fault::Refused(format!("the data folder {} {cause_and_mend}", self.name()))
    }

    pub fn damage(&self, name: &str, bytes: Option<Range<u64>>, cause: &str) -> Damage {
        Damage { file: self.path(name), bytes, sequences: None, cause: cause.into() }
    }

    pub fn lock(&self) -> Result<DiskLock, Fault> {
        match self.0.lock() {
            Ok(Some(lock)) => Ok(lock),
            Ok(None) => Err(self.refusal(
                "is in use by another Tidings server or command; stop that one, or use another folder",
            )),
            Err(error) => Err(self.refusal(format_args!(
                "can't be opened: {error}; check its name and its permissions"
            ))),
        }
    }

    /// In order.
    pub fn list(&self) -> Result<Vec<String>, Fault> {
        let mut names = self.0.list().map_err(|error| fault("list", &self.name(), &error))?;
        names.sort_unstable();
        Ok(names)
    }

    pub fn open(&self, name: &str) -> Result<File, Fault> {
        let path = self.path(name);
        let inner = self.0.open(name).map_err(|error| fault("open", &path, &error))?;
        Ok(File { inner, path: path.into() })
    }

    pub fn create(&self, name: &str) -> Result<File, Fault> {
        let path = self.path(name);
        let inner = self.0.create(name).map_err(|error| fault("make", &path, &error))?;
        Ok(File { inner, path: path.into() })
    }

    /// Has `fill` write a draft, and gives that its name once it is durable. So the file is whole or
    /// not there. The name is durable only after [`Self::sync`].
    pub fn place<T>(
        &self,
        name: &str,
        fill: impl FnOnce(&File) -> Result<T, Fault>,
    ) -> Result<(File, T), Fault> {
        let draft = draft_name(name);
        let placed = self.create(&draft).and_then(|file| {
            let filled = fill(&file)?;
            file.sync()?;
            self.rename(&draft, name)?;
            Ok((File { path: self.path(name).into(), ..file }, filled))
        });
        placed.inspect_err(|_| drop(self.remove(&draft)))
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<(), Fault> {
        self.0.rename(from, to).map_err(|error| fault("rename", &self.path(from), &error))
    }

    /// It is no fault if there is no such file.
    pub fn remove(&self, name: &str) -> Result<(), Fault> {
        match self.0.remove(name) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(fault("remove", &self.path(name), &error))
            }
            _ => Ok(()),
        }
    }

    /// Gives a damaged file, if it is there, a name that the store never touches again.
    pub fn set_aside(&self, name: &str) -> Result<(), Fault> {
        let names = self.list()?;
        if !names.iter().any(|there| there == name) {
            return Ok(());
        }
        let mut aside = format!("{name}{SET_ASIDE}");
        for count in 2.. {
            if !names.contains(&aside) {
                break;
            }
            aside = format!("{name}{SET_ASIDE}.{count}");
        }
        self.rename(name, &aside)?;
        self.sync()
    }

    pub fn sync(&self) -> Result<(), Fault> {
        self.0.sync().map_err(|error| fault("sync", &self.name(), &error))
    }
}

#[derive(Debug, Clone)]
pub struct File {
    inner: Arc<dyn DiskFile>,
    pub path: Arc<str>,
}

impl File {
    pub fn length(&self) -> Result<u64, Fault> {
        self.inner.length().map_err(|error| fault("measure", &self.path, &error))
    }

    /// Says how many bytes it read, which are fewer only at the end of the file.
    pub fn read_into(&self, offset: u64, bytes: &mut [u8]) -> Result<usize, Fault> {
        self.inner.read_at(offset, bytes).map_err(|error| fault("read", &self.path, &error))
    }

    /// As much of the range as there is.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>, Fault> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let count = self.read_into(range.start, &mut bytes)?;
        bytes.truncate(count);
        Ok(bytes)
    }

    pub fn read_all(&self) -> Result<Vec<u8>, Fault> {
        self.read(0..self.length()?)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.inner.write_at(offset, bytes).map_err(|error| fault("write", &self.path, &error))
    }

    pub fn write_zeros(&self, range: Range<u64>) -> Result<(), Fault> {
        // A larger write may get larger pages of the system's cache, which are slower to sync.
        static ZEROS: [u8; 16 << 10] = [0; 16 << 10];
        range.clone().step_by(ZEROS.len()).try_for_each(|offset| {
            self.write(offset, &ZEROS[..(range.end - offset).min(ZEROS.len() as u64) as usize])
        })
    }

    /// Gives the file this length, with room on the disk for all of it, or as much as there is.
    pub fn reserve(&self, length: u64) -> Result<(), Fault> {
        match self.length()? {
            now if now >= length => self.set_length(length),
            now if self.inner.allocate(now..length).is_ok() => Ok(()),
            now => self.write_zeros(now..length),
        }
    }

    pub fn set_length(&self, length: u64) -> Result<(), Fault> {
        self.inner.set_length(length).map_err(|error| fault("resize", &self.path, &error))
    }

    pub fn sync(&self) -> Result<(), Fault> {
        self.inner.sync().map_err(|error| fault("sync", &self.path, &error))
    }
}
