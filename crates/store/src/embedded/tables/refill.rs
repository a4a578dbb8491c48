//! Makes a new tables file from rows, for a restore or a salvage.

use super::backend::Sums;
use super::base::{Access, Base};
use super::overlay::Overlay;
use crate::embedded::Options;
use crate::embedded::folder::File;
use crate::embedded::format::Place;
use crate::{Edit, Fault};

#[derive(Debug)]
pub struct Refill {
    base: Base,
    pending: Overlay,
    options: Options,
}

impl Refill {
    /// `file` is empty.
    pub fn new(file: &File) -> Result<Self, Fault> {
        let options = Options::default();
        let base = Base::create(file.clone(), Sums::default(), options.pages_bytes)?;
        Ok(Self { base, pending: Overlay::default(), options })
    }

    pub fn put(&mut self, full_key: &[u8], value: &[u8]) -> Result<(), Fault> {
        self.pending.edit(full_key, Edit::Put(value));
        if self.pending.weight >= self.options.checkpoint_bytes {
            self.base = self.base.apply(&std::mem::take(&mut self.pending))?;
        }
        Ok(())
    }

    /// Puts the rows of a damaged file that can be trusted. Gives its place, if it opens at all.
    pub fn glean(&mut self, damaged: File) -> Result<Option<Place>, Fault> {
        match Base::open(damaged, Sums::default(), self.options.pages_bytes, Access::Read) {
            Ok(base) => base.glean(|key, value| self.put(key, value)).map(|()| Some(base.place)),
            Err(Fault::Damaged(_)) => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    /// The rows are those of this place in the log.
    pub fn finish(mut self, place: Place) -> Result<(), Fault> {
        self.pending.until = place;
        self.base.apply(&self.pending).map(drop)
    }
}
