//! Intervals, in classes of like width. Within a class, those that hold a value all start shortly
//! before it, so they are one run of an ordered map, and most of that run is wanted.

use super::Bucket;
use crate::key::{Key, Reach};
use std::collections::BTreeMap;

#[derive(Debug, Default)]
pub(crate) struct Ranges {
    classes: Vec<Class>,
}

#[derive(Debug)]
struct Class {
    class: u8,
    /// These three only grow. Being too generous costs a little time and no result.
    width_max: u64,
    start_min: u64,
    start_max: u64,
    /// By start and reach.
    buckets: BTreeMap<(u64, u16), Bucket>,
}

impl Ranges {
    fn position(&self, key: &Key) -> Option<usize> {
        self.classes.iter().position(|class| class.class == Reach(key.detail).class())
    }

    pub fn get(&self, key: &Key) -> Option<&Bucket> {
        self.classes[self.position(key)?].buckets.get(&(key.value, key.detail))
    }

    pub fn get_or_insert(&mut self, key: &Key) -> &mut Bucket {
        let reach = Reach(key.detail);
        let at = self.position(key).unwrap_or_else(|| {
            let (class, buckets) = (reach.class(), BTreeMap::new());
            self.classes.push(Class {
                class,
                width_max: 0,
                start_min: u64::MAX,
                start_max: 0,
                buckets,
            });
            self.classes.len() - 1
        });
        let class = &mut self.classes[at];
        class.width_max = class.width_max.max(reach.width());
        class.start_min = class.start_min.min(key.value);
        class.start_max = class.start_max.max(key.value);
        class.buckets.entry((key.value, key.detail)).or_default()
    }

    pub fn remove_if(&mut self, key: &Key, emptied: impl FnOnce(&mut Bucket) -> bool) {
        let Some(at) = self.position(key) else { return };
        let buckets = &mut self.classes[at].buckets;
        if buckets.get_mut(&(key.value, key.detail)).is_some_and(emptied) {
            buckets.remove(&(key.value, key.detail));
        }
        if buckets.is_empty() {
            self.classes.swap_remove(at);
        }
    }

    /// Adds each interval that overlaps one of `spans`, once. They are in order and don't overlap.
    pub fn overlapping<'a>(&'a self, spans: &[(u64, u64)], found: &mut Vec<&'a Bucket>) {
        for class in &self.classes {
            if class.class == Reach::DOWNWARD.class() {
                class.overlapping(spans.iter().rev().map(|(low, high)| (!high, !low)), found);
            } else {
                class.overlapping(spans.iter().copied(), found);
            }
        }
    }
}

impl Class {
    #[inline]
    fn overlapping<'a>(
        &'a self,
        spans: impl Iterator<Item = (u64, u64)>,
        found: &mut Vec<&'a Bucket>,
    ) {
        // An interval that starts before this and reaches a later span overlapped an earlier one.
        let mut unseen = self.start_min;
        for (low, high) in spans {
            let first = unseen.max(low.saturating_sub(self.width_max));
            if first <= high.min(self.start_max) {
                let run =
                    self.buckets.range((first, 0)..).take_while(|((start, _), _)| *start <= high);
                for ((start, reach), bucket) in run {
                    if start.saturating_add(Reach(*reach).width()) >= low {
                        found.push(bucket);
                    }
                }
            }
            unseen = unseen.max(high.saturating_add(1));
        }
    }
}
