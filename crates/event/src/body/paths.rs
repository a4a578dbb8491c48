//! The paths that somebody asks for, as a tree of keys. A parser notes these and skips the rest.
//!
//! Array indexes are no part of such a path: every element of a wanted array is wanted.

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use std::hash::{BuildHasher, Hasher};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathId(pub(super) u32);

impl PathId {
    /// The whole body.
    pub const ROOT: Self = Self(0);
}

#[derive(Debug, Default)]
struct Step {
    parent: u32,
    key: Box<[u8]>,
    /// How many wanted paths end here or pass through.
    users: u32,
    children: HashTable<u32>,
    /// A bit for the [`sign`] of each child, which turns most keys away before they are hashed.
    signs: u128,
}

#[derive(Debug)]
pub struct Paths {
    steps: Vec<Step>,
    free: Vec<u32>,
    hasher: RandomState,
}

impl Default for Paths {
    fn default() -> Self {
        Self { steps: vec![Step::default()], free: Vec::new(), hasher: RandomState::default() }
    }
}

#[inline(always)]
fn sign(key: &[u8]) -> u32 {
    (key.len() as u32 * 13 + u32::from(key.first().copied().unwrap_or(0))) % u128::BITS
}

#[inline(always)]
fn hash(hasher: &RandomState, key: &[u8]) -> u64 {
    let mut state = hasher.build_hasher();
    state.write(key);
    state.finish()
}

impl Paths {
    /// Asks for a path, until as many calls of [`Self::release`] undo it.
    pub fn want<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) -> PathId {
        let mut at = PathId::ROOT;
        for key in keys {
            at = self.child(at, key.as_bytes()).unwrap_or_else(|| self.add(at, key.as_bytes()));
            self.steps[at.0 as usize].users += 1;
        }
        at
    }

    fn add(&mut self, parent: PathId, key: &[u8]) -> PathId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.steps.push(Step::default());
            self.steps.len() as u32 - 1
        });
        self.steps[id as usize] = Step { parent: parent.0, key: key.into(), ..Step::default() };
        let mut children = std::mem::take(&mut self.steps[parent.0 as usize].children);
        children.insert_unique(hash(&self.hasher, key), id, |child| {
            hash(&self.hasher, &self.steps[*child as usize].key)
        });
        let parent = &mut self.steps[parent.0 as usize];
        parent.children = children;
        parent.signs |= 1 << sign(key);
        PathId(id)
    }

    pub fn release(&mut self, path: PathId) {
        let mut at = path.0;
        while at != PathId::ROOT.0 {
            let step = &mut self.steps[at as usize];
            let parent = step.parent;
            step.users -= 1;
            if step.users == 0 {
                let hash = hash(&self.hasher, &std::mem::take(step).key);
                let parent = &mut self.steps[parent as usize];
                if let Ok(child) = parent.children.find_entry(hash, |child| *child == at) {
                    child.remove();
                }
                // A stale sign costs only a look-up, so they are cleared with the last child.
                if parent.children.is_empty() {
                    parent.signs = 0;
                }
                self.free.push(at);
            }
            at = parent;
        }
    }

    /// Whether no path is wanted.
    pub fn is_empty(&self) -> bool {
        self.steps[0].children.is_empty()
    }

    #[inline(always)]
    pub(super) fn child(&self, parent: PathId, key: &[u8]) -> Option<PathId> {
        let parent = &self.steps[parent.0 as usize];
        if (parent.signs >> sign(key)) & 1 == 0 {
            return None;
        }
        let same = |child: &u32| *self.steps[*child as usize].key == *key;
        parent.children.find(hash(&self.hasher, key), same).map(|id| PathId(*id))
    }

    /// One more than the greatest id.
    pub(super) fn bound(&self) -> usize {
        self.steps.len()
    }
}

/// The path one key further on. With no `Paths`, everything is wanted and no path is told apart.
#[inline(always)]
pub(super) fn descend(wanted: Option<&Paths>, parent: PathId, key: &[u8]) -> Option<PathId> {
    wanted.map_or(Some(PathId::ROOT), |paths| paths.child(parent, key))
}
