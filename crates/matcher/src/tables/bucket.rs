//! The tree of buckets. A bucket has terms to try, and maybe a node whose keys lead to more buckets.

use super::programs::Programs;
use super::ranges::Ranges;
use crate::key::{Key, Kind};
use crate::program::Op;
use hashbrown::HashTable;
use tidings_event::body::PathId;

#[derive(Debug, Default)]
pub(crate) struct Bucket {
    pub programs: Programs,
    pub node: Option<Box<Node>>,
}

#[derive(Debug, Default)]
pub(crate) struct Node {
    /// In the order of their anchors, fields and kinds.
    pub probes: Vec<Probe>,
}

/// All the keys of one kind on one field.
#[derive(Debug)]
pub(crate) struct Probe {
    /// A path without which a body needn't be looked up here.
    pub anchor: Option<PathId>,
    pub field: u32,
    pub kind: Kind,
    /// How many routes pass through it.
    users: u32,
    pub store: Store,
}

#[derive(Debug)]
pub(crate) enum Store {
    Hashed {
        buckets: HashTable<(u64, Bucket)>,
        /// The levels to look up at, each with how many routes need it.
        levels: Vec<(u16, u32)>,
    },
    Ranges(Ranges),
}

/// One change to the programs at the end of a route.
pub(crate) struct Revision<'a> {
    pub anchor: &'a dyn Fn(&Key) -> Option<PathId>,
    pub revise: &'a dyn Fn(&Programs) -> Programs,
}

impl Bucket {
    #[inline]
    pub fn ops(&self) -> &[Op] {
        self.programs.ops()
    }

    pub fn is_empty(&self) -> bool {
        self.programs.is_empty() && self.node.is_none()
    }

    fn store(&self, key: &Key, anchor: Option<PathId>) -> Option<&Store> {
        let node = self.node.as_ref()?;
        Some(&node.probes[node.search(key, anchor).ok()?].store)
    }

    pub fn below(&self, key: &Key, anchor: Option<PathId>) -> Option<&Self> {
        match self.store(key, anchor)? {
            Store::Hashed { buckets, .. } => {
                buckets.find(key.value, |(hash, _)| *hash == key.value).map(|(_, bucket)| bucket)
            }
            Store::Ranges(ranges) => ranges.get(key),
        }
    }

    /// How many buckets take its overflow.
    pub fn annexes(&self) -> usize {
        match self.store(&Key::annexe(0), None) {
            Some(Store::Hashed { buckets, .. }) => buckets.len(),
            _ => 0,
        }
    }

    /// Adds a route, making the buckets on its way.
    pub fn place(&mut self, route: &[Key], revision: &Revision<'_>) {
        let Some((key, rest)) = route.split_first() else {
            self.programs = (revision.revise)(&self.programs);
            return;
        };
        let (node, anchor) = (self.node.get_or_insert_default(), (revision.anchor)(key));
        let at = node.search(key, anchor).unwrap_or_else(|at| {
            let store = match key.kind {
                Kind::Range(_) | Kind::Hull => Store::Ranges(Ranges::default()),
                _ => Store::Hashed { buckets: HashTable::new(), levels: Vec::new() },
            };
            let field = key.field().unwrap_or(0);
            node.probes.reserve_exact(1);
            node.probes.insert(at, Probe { anchor, field, kind: key.kind, users: 0, store });
            at
        });
        node.probes[at].users += 1;
        let below = match &mut node.probes[at].store {
            Store::Hashed { buckets, levels } => {
                match levels.binary_search_by_key(&key.detail, |(level, _)| *level) {
                    Ok(at) => levels[at].1 += 1,
                    Err(at) => levels.insert(at, (key.detail, 1)),
                }
                let slot =
                    buckets.entry(key.value, |(hash, _)| *hash == key.value, |(hash, _)| *hash);
                &mut slot.or_insert_with(|| (key.value, Self::default())).into_mut().1
            }
            Store::Ranges(ranges) => ranges.get_or_insert(key),
        };
        below.place(rest, revision);
    }

    /// Undoes [`Self::place`], and removes whatever that leaves empty.
    pub fn unplace(&mut self, route: &[Key], revision: &Revision<'_>) {
        let Some((key, rest)) = route.split_first() else {
            self.programs = (revision.revise)(&self.programs);
            return;
        };
        let Some(node) = &mut self.node else { return };
        let Ok(at) = node.search(key, (revision.anchor)(key)) else { return };
        let unplace = |below: &mut Self| {
            below.unplace(rest, revision);
            below.is_empty()
        };
        let probe = &mut node.probes[at];
        match &mut probe.store {
            Store::Hashed { buckets, levels } => {
                if let Ok(mut slot) = buckets.find_entry(key.value, |(hash, _)| *hash == key.value)
                    && unplace(&mut slot.get_mut().1)
                {
                    slot.remove();
                }
                levels.retain_mut(|(level, users)| {
                    *users -= u32::from(*level == key.detail);
                    *users > 0
                });
            }
            Store::Ranges(ranges) => ranges.remove_if(key, unplace),
        }
        probe.users -= 1;
        if probe.users == 0 {
            node.probes.remove(at);
        }
        self.node.take_if(|node| node.probes.is_empty());
    }
}

impl Node {
    fn search(&self, key: &Key, anchor: Option<PathId>) -> Result<usize, usize> {
        let sought = (anchor, key.field().unwrap_or(0), key.kind);
        self.probes.binary_search_by_key(&sought, |probe| (probe.anchor, probe.field, probe.kind))
    }

    pub fn anchored_at(&self, anchor: Option<PathId>) -> impl Iterator<Item = &Probe> {
        let start = self.probes.partition_point(|probe| probe.anchor < anchor);
        self.probes[start..].iter().take_while(move |probe| probe.anchor == anchor)
    }
}
