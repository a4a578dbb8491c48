//! The manifest's two files, which take turns.
//!
//! A save writes over the older, syncs it, and renames it to the next generation. So it needs no
//! room on a full disk, and the file with the highest number is never torn.

use super::folder::{Folder, manifest_generation, manifest_name};
use super::format::manifest::Manifest;
use crate::{Damage, Fault};

#[derive(Debug, Default)]
pub struct Manifests {
    generation: u64,
    current: Option<u64>,
    spare: Option<u64>,
    /// This generation is to be set aside, and never written over.
    damaged: Option<u64>,
    /// The current file's name is durable, so the spare is not needed.
    is_synced: bool,
    pub file_bytes: u64,
}

#[derive(Debug)]
pub struct Loaded {
    pub manifest: Manifest,
    /// If not, it is an older one or an empty one.
    pub is_latest: bool,
    pub damage: Option<Damage>,
}

impl Manifests {
    /// Makes both files.
    pub fn create(folder: &Folder, manifest: &Manifest) -> Result<(), Fault> {
        let mut manifests = Self::default();
        (0..2).try_for_each(|_| manifests.save(folder, manifest))
    }

    pub fn load(folder: &Folder, names: &[String]) -> Result<(Self, Loaded), Fault> {
        let mut found: Vec<_> = names.iter().filter_map(|name| manifest_generation(name)).collect();
        found.sort_unstable();
        let (current, spare) = (found.pop(), found.pop());
        let mut manifests =
            Self { generation: current.unwrap_or(0), current, spare, ..Self::default() };
        let read = |generation: Option<u64>| match generation {
            Some(generation) => {
                Ok(Manifest::decode(&folder.open(&manifest_name(generation))?.read_all()?))
            }
            None => Ok::<_, Fault>((None, None)),
        };
        let (latest, bad_bytes) = read(current)?;
        let cause = match (&latest, &bad_bytes) {
            (Some(_), None) => spare.is_none().then_some("the other manifest is missing"),
            (Some(_), Some(_)) => Some("one of its two copies fails its checksum"),
            (None, Some(_)) => Some("it fails its checksum, so dropped events may be back"),
            (None, None) => Some("it is missing, so dropped events may be back"),
        };
        let name = current.map_or("tidings.manifest".into(), manifest_name);
        manifests.damaged = current.filter(|_| bad_bytes.is_some());
        let damage = cause.map(|cause| folder.damage(&name, bad_bytes, cause));
        // A file alone may be the spare of one that is lost.
        let is_latest = latest.is_some() && spare.is_some();
        let manifest = if latest.is_some() { latest } else { read(spare)?.0 };
        Ok((manifests, Loaded { manifest: manifest.unwrap_or_default(), is_latest, damage }))
    }

    pub fn save(&mut self, folder: &Folder, manifest: &Manifest) -> Result<(), Fault> {
        if !self.is_synced {
            folder.sync()?;
            self.is_synced = true;
        }
        if let Some(damaged) = self.spare.filter(|&spare| self.damaged == Some(spare)) {
            folder.set_aside(&manifest_name(damaged))?;
            self.spare = None;
        }
        let (bytes, name) = (manifest.encode(), manifest_name(self.generation + 1));
        if let Some(spare) = self.spare.map(manifest_name) {
            let file = folder.open(&spare)?;
            file.write(0, &bytes)?;
            if file.length()? > bytes.len() as u64 {
                file.set_length(bytes.len() as u64)?;
            }
            file.sync()?;
            folder.rename(&spare, &name)?;
        } else {
            folder.place(&name, |file| file.write(0, &bytes))?;
        }
        self.generation += 1;
        (self.spare, self.current) = (self.current, Some(self.generation));
        (self.is_synced, self.file_bytes) = (false, 2 * bytes.len() as u64);
        folder.sync()?;
        self.is_synced = true;
        Ok(())
    }
}
