//! The tree of buckets. A bucket has terms to try, and maybe a node whose keys lead to more buckets.

use super::ranges::Ranges;
use crate::key::{Key, Kind};
use crate::program::Entry;
use hashbrown::HashTable;
use tidings_event::body::PathId;

type Anchor<'a> = &'a dyn Fn(&Key) -> Option<PathId>;

#[derive(Debug, Default)]
pub(crate) struct Bucket {
    /// [`Entry`]s, with no spare room: most buckets have one or two, and there are millions.
    pub entries: Box<[u8]>,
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
    pub store: Store,
}

#[derive(Debug)]
pub(crate) enum Store {
    Hashed {
        buckets: HashTable<(u64, Bucket)>,
        /// The levels to look up at, each with how many placed entries need it.
        levels: Vec<(u16, u32)>,
    },
    Ranges(Ranges),
}

impl Bucket {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.node.is_none()
    }

    pub fn below(&self, key: &Key, anchor: Option<PathId>) -> Option<&Self> {
        let node = self.node.as_ref()?;
        match &node.probes[node.search(key, anchor).ok()?].store {
            Store::Hashed { buckets, .. } => {
                buckets.find(key.value, |(hash, _)| *hash == key.value).map(|(_, bucket)| bucket)
            }
            Store::Ranges(ranges) => ranges.get(key),
        }
    }

    pub fn place(&mut self, route: &[Key], entry: &[u8], anchor: Anchor<'_>) {
        let Some((key, rest)) = route.split_first() else {
            let mut entries = std::mem::take(&mut self.entries).into_vec();
            entries.reserve_exact(entry.len());
            entries.extend_from_slice(entry);
            self.entries = entries.into();
            return;
        };
        let node = self.node.get_or_insert_default();
        let at = node.search(key, anchor(key)).unwrap_or_else(|at| {
            let store = match key.kind {
                Kind::Range(_) | Kind::Hull => Store::Ranges(Ranges::default()),
                _ => Store::Hashed { buckets: HashTable::new(), levels: Vec::new() },
            };
            node.probes.insert(
                at,
                Probe { anchor: anchor(key), field: key.field(), kind: key.kind, store },
            );
            at
        });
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
        below.place(rest, entry, anchor);
    }

    /// Undoes [`Self::place`], and removes whatever that leaves empty.
    pub fn unplace(&mut self, route: &[Key], term: u32, anchor: Anchor<'_>) {
        let Some((key, rest)) = route.split_first() else { return self.remove_entry(term) };
        let Some(node) = &mut self.node else { return };
        let Ok(at) = node.search(key, anchor(key)) else { return };
        let unplace = |below: &mut Self| {
            below.unplace(rest, term, anchor);
            below.is_empty()
        };
        let emptied = match &mut node.probes[at].store {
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
                buckets.is_empty()
            }
            Store::Ranges(ranges) => {
                ranges.remove_if(key, unplace);
                ranges.is_empty()
            }
        };
        if emptied {
            node.probes.remove(at);
        }
        self.node.take_if(|node| node.probes.is_empty());
    }

    fn remove_entry(&mut self, term: u32) {
        let mut end = 0;
        let found = Entry::all(&self.entries).find_map(|entry| {
            let start = end;
            end += Entry::HEAD_BYTES + entry.program.len();
            (entry.term == term).then_some(start..end)
        });
        if let Some(range) = found {
            let mut entries = std::mem::take(&mut self.entries).into_vec();
            entries.drain(range);
            self.entries = entries.into();
        }
    }
}

impl Node {
    fn search(&self, key: &Key, anchor: Option<PathId>) -> Result<usize, usize> {
        let sought = (anchor, key.field(), key.kind);
        self.probes.binary_search_by_key(&sought, |probe| (probe.anchor, probe.field, probe.kind))
    }

    pub fn anchored_at(&self, anchor: Option<PathId>) -> impl Iterator<Item = &Probe> {
        let start = self.probes.partition_point(|probe| probe.anchor < anchor);
        self.probes[start..].iter().take_while(move |probe| probe.anchor == anchor)
    }
}
