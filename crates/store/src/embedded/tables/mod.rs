//! The tables, and their checkpoints.
//!
//! The log is the truth, and the file only spares a start from replaying all of it. Opening never
//! writes to the file. That waits for the first checkpoint, and for the next after any fault.

mod backend;
mod base;
mod guard;
mod layers;
mod overlay;
mod refill;
mod voids;

pub use base::Base;
pub use refill::Refill;

use super::Options;
use super::folder::{Folder, TABLES};
use super::format::manifest::Manifest;
use crate::{Damage, Fault};
use backend::Sums;
use base::Access;
use layers::Layers;
use overlay::Overlay;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use std::sync::Arc;

#[derive(Debug)]
pub struct Tables {
    pub layers: RwLock<Layers>,
    folder: Folder,
    cache_bytes: usize,
    /// Held by whoever opens or changes the file.
    keeper: Mutex<Sums>,
    /// Shared by those who read a base outside `layers`. A new redb would not know to spare its pages.
    pins: RwLock<()>,
}

impl Tables {
    /// Checks all of the file. The caller then replays the log from [`Layers::base_place`].
    pub fn open(
        folder: &Folder,
        options: &Options,
        manifest: &Manifest,
        is_there: bool,
    ) -> Result<(Self, Option<Damage>), Fault> {
        let (sums, cache_bytes) = (Sums::default(), options.pages_bytes);
        let damage = |cause| Some(folder.damage(TABLES, None, cause));
        let opened = is_there.then(|| {
            Base::open(folder.open(TABLES)?, Arc::clone(&sums), cache_bytes, Access::Verify)
        });
        let (base, mut damage) = match opened {
            Some(Ok(base)) if base.place >= manifest.checkpoint => (Some(base), None),
            Some(Ok(base)) => (Some(base), damage("it is older than the last checkpoint")),
            Some(Err(Fault::Damaged(damage))) => (None, Some(damage)),
            Some(Err(fault)) => return Err(fault),
            None if manifest.checkpoint.max(manifest.edits_from).segment == 0 => (None, None),
            None => (None, damage("it is missing")),
        };
        let mut layers = Layers { base: base.map(Arc::new), ..Layers::default() };
        let place = layers.base_place();
        (layers.active, layers.durable) = (Overlay::at(place), place.min(manifest.checkpoint));
        if place < manifest.edits_from {
            let damage = damage.get_or_insert_with(|| folder.damage(TABLES, None, "it is too old"));
            damage.cause += "; restore a backup, or run `tidings check --salvage` to keep the rows that are left";
            (layers.broken, layers.durable) = (Some(damage.clone()), manifest.checkpoint);
        } else if let Some(damage) = &mut damage {
            damage.cause += "; the log makes up for it";
        }
        let (layers, folder, keeper) = (layers.into(), folder.clone(), sums.into());
        Ok((Self { layers, folder, cache_bytes, keeper, pins: RwLock::default() }, damage))
    }

    /// Of the edits that are not yet in the file.
    pub fn weight(&self) -> usize {
        let layers = self.layers.read();
        layers.active.weight + layers.frozen.as_ref().map_or(0, |frozen| frozen.weight)
    }

    pub fn file_bytes(&self) -> u64 {
        self.layers.read().base.as_ref().map_or(0, |base| base.backend().length())
    }

    fn base(&self) -> Option<Arc<Base>> {
        self.layers.read().base.clone()
    }

    /// Brings the file up to every commit before this call, unless the weight is below `least` once
    /// its turn comes.
    pub fn checkpoint(&self, least: usize) -> Result<(), Fault> {
        let sums = self.keeper.lock();
        let goal = self.layers.read().active.until;
        self.layers.read().check()?;
        while self.layers.read().durable < goal && self.weight() >= least {
            let base = self.writable(&sums)?;
            let Some(frozen) = self.freeze() else { break };
            match base.apply(&frozen) {
                Ok(next) => drop(self.install(next, Access::Write)?),
                Err(fault) => {
                    // If this fails too, the base that readers have is still the best there is.
                    let _ = self.reopen(&sums, Access::Read);
                    return Err(fault);
                }
            }
        }
        Ok(())
    }

    /// Opens the file again if a read has failed, since redb then refuses all others.
    pub fn heal(&self) -> Result<(), Fault> {
        if self.base().is_some_and(|base| base.backend().has_failed_read()) {
            self.reopen(&self.keeper.lock(), Access::Read)?;
        }
        Ok(())
    }

    /// While this is held, any base that `layers` gives stays readable.
    pub fn pin(&self, may_write: bool) -> RwLockReadGuard<'_, ()> {
        let sums = self.keeper.lock();
        if may_write && self.base().is_some() && self.layers.read().check().is_ok() {
            // So that checkpoints can go on. If it fails, so would they.
            let _ = self.writable(&sums);
        }
        self.pins.read()
    }

    fn freeze(&self) -> Option<Arc<Overlay>> {
        let layers = &mut *self.layers.write();
        if layers.frozen.is_none() && layers.active.until > layers.base_place() {
            let next = Overlay::at(layers.active.until);
            layers.frozen = Some(Arc::new(std::mem::replace(&mut layers.active, next)));
        }
        layers.frozen.clone()
    }

    fn writable(&self, sums: &Sums) -> Result<Arc<Base>, Fault> {
        let Some(base) = self.base() else {
            self.folder.set_aside(TABLES)?;
            sums.lock().clear();
            self.folder.place(TABLES, |file| {
                Base::create(file.clone(), Sums::default(), self.cache_bytes).map(drop)
            })?;
            // From here on the file counts as the base, so that it is never set aside.
            self.reopen(sums, Access::Read)?;
            return self.writable(sums);
        };
        if !base.backend().is_detached() {
            return Ok(base);
        }
        drop(base);
        let Some(_unpinned) = self.pins.try_write() else {
            let path = self.folder.path(TABLES);
            return Err(Fault::Io(format!("can't open {path} again until a backup has read it")));
        };
        self.folder.sync()?;
        self.reopen(sums, Access::Write)
    }

    fn reopen(&self, sums: &Sums, access: Access) -> Result<Arc<Base>, Fault> {
        self.base().inspect(|base| base.backend().detach());
        let file = self.folder.open(TABLES)?;
        self.install(Base::open(file, Arc::clone(sums), self.cache_bytes, access)?, access)
    }

    fn install(&self, base: Base, access: Access) -> Result<Arc<Base>, Fault> {
        let (base, mut layers) = (Arc::new(base), self.layers.write());
        if base.place < layers.frozen.as_deref().unwrap_or(&layers.active).from {
            let cause = "it has gone back to an earlier checkpoint; restart the server";
            return Err(Fault::Damaged(self.folder.damage(TABLES, None, cause)));
        }
        let mut spent = (layers.base.replace(Arc::clone(&base)), None, None);
        if access == Access::Write {
            layers.durable = base.place;
            spent.1 = layers.frozen.take_if(|frozen| frozen.until <= base.place);
            spent.2 = Some(std::mem::take(layers.voids.get_mut()));
        }
        // Freeing these takes a while, and nobody need wait for it.
        drop(layers);
        drop(spent);
        Ok(base)
    }
}
