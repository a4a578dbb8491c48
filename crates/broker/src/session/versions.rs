//! The filters that a session's subscriptions have and had, and the sequences that each is for.

use crate::Selection;
use hashbrown::HashMap;
use std::collections::VecDeque;
use std::ops::Range;

#[derive(Debug, Clone)]
pub(super) struct Version {
    /// The client's id for the subscription.
    pub id: u32,
    pub sequences: Range<u64>,
}

#[derive(Debug, Default)]
pub(super) struct Versions {
    /// The selection is boxed, since every delivery looks here, and most sessions have one while a
    /// map has room for several.
    all: HashMap<u32, (Version, Box<Selection>)>,
    /// By subscription.
    current: HashMap<u32, u32>,
    /// Versions that have ended but may still have events to hand out, in order of their ends.
    ended: VecDeque<u32>,
    next: u32,
}

impl Versions {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn subscriptions(&self) -> usize {
        self.current.len()
    }

    #[inline]
    pub fn get(&self, version: u32) -> Option<&Version> {
        self.all.get(&version).map(|(version, _)| version)
    }

    pub fn selection_of(&self, version: u32) -> Option<&Selection> {
        self.all.get(&version).map(|(_, selection)| &**selection)
    }

    /// A subscription's current version and its selection.
    pub fn selection(&self, id: u32) -> Option<(u32, &Selection)> {
        let version = *self.current.get(&id)?;
        Some((version, self.selection_of(version)?))
    }

    pub fn selections(&self) -> impl Iterator<Item = (u32, &Selection)> {
        self.all.iter().map(|(version, (_, selection))| (*version, &**selection))
    }

    /// Forgets everything, and gives each subscription's selection, the oldest version first.
    pub fn take_current(&mut self) -> Vec<Selection> {
        let Self { current, mut all, .. } = std::mem::take(self);
        let mut versions: Vec<u32> = current.into_values().collect();
        versions.sort_unstable();
        versions.iter().filter_map(|version| all.remove(version)).map(|(_, it)| *it).collect()
    }

    /// A number other than 0 that is not in use, and has not been for a very long time.
    pub fn reserve(&mut self) -> u32 {
        loop {
            self.next = self.next.wrapping_add(1);
            if self.next != 0 && !self.all.contains_key(&self.next) {
                return self.next;
            }
        }
    }

    /// Starts a version at `sequence`, which is where the subscription's last one ends.
    pub fn start(&mut self, version: u32, id: u32, selection: Selection, sequence: u64) {
        self.end(id, sequence);
        self.current.insert(id, version);
        self.all
            .insert(version, (Version { id, sequences: sequence..u64::MAX }, Box::new(selection)));
    }

    /// Ends a subscription's current version before `sequence`.
    pub fn end(&mut self, id: u32, sequence: u64) {
        if let Some(old) = self.current.remove(&id) {
            self.all.entry(old).and_modify(|(old, _)| old.sequences.end = sequence);
            self.ended.push_back(old);
        }
    }

    /// Forgets a subscription, and gives all its versions.
    pub fn remove(&mut self, id: u32) -> Vec<u32> {
        let mut gone: Vec<u32> = self.current.remove(&id).into_iter().collect();
        self.ended.retain(|version| {
            let stays = self.all[version].0.id != id;
            gone.extend((!stays).then_some(version));
            stays
        });
        gone.iter().for_each(|version| drop(self.all.remove(version)));
        gone
    }

    /// Forgets one version that has no events from `sequence()` on, if there is one.
    pub fn retire_before(&mut self, sequence: impl Fn() -> u64) -> Option<u32> {
        let version =
            self.ended.pop_front_if(|version| self.all[&*version].0.sequences.end <= sequence())?;
        self.all.remove(&version);
        Some(version)
    }
}
