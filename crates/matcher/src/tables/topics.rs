//! The topic patterns in use, as a tree of levels. Each has the group of terms on that pattern.
//!
//! Terms that want only one publisher or tenant, as grants often say, have a group below their
//! pattern's. Like the topic, that is then looked up only when it differs from the last event's.

use super::Bucket;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;
use std::hash::BuildHasher;
use tidings_event::Publisher;
use tidings_event::topic::{self, Level, TopicPattern};

const ROOT: u32 = 0;

/// Which events a group is for.
#[derive(Debug, Clone, Hash)]
pub(crate) struct Reach {
    pub pattern: TopicPattern,
    /// From [`label_of`].
    pub publisher: Option<String>,
}

impl Reach {
    fn levels(&self) -> impl Iterator<Item = Level<'_>> {
        self.pattern.levels().chain(self.publisher.as_deref().map(Level::Exactly))
    }
}

/// Of the branch for one value of one of [`Publisher::ATTRIBUTES`]. No topic has such a level.
pub(crate) fn label_of(attribute: &str, value: &str) -> String {
    format!("{attribute}/{value}")
}

#[derive(Debug, Default)]
pub(crate) struct Group {
    pub bucket: Bucket,
    /// How many of its terms look inside the body.
    pub body_readers: u32,
    /// How many of its terms have a filter.
    filtered: u32,
}

impl Group {
    /// Whether it has only the term that takes everything, which is then in its top bucket.
    #[inline]
    pub fn is_unfiltered(&self) -> bool {
        self.filtered == 0 && self.bucket.node.is_none()
    }
}

/// How much of an event a term's filter looks at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    Nothing,
    Envelope,
    Body,
}

#[derive(Debug, Default)]
struct Branch {
    parent: u32,
    /// A level, or `*` or `**`.
    label: Box<str>,
    /// The children for `*` and `**`, or `ROOT` for none.
    one: u32,
    any: u32,
    /// How many terms end here or pass through.
    users: u32,
    /// How many of its children are for a publisher.
    publishers: u32,
    /// Of the index's [takers](crate::Index::with_takers), how many are on this pattern, and how many on it or past it.
    takers: (u32, u32),
    group: Group,
}

#[derive(Debug)]
pub(crate) struct Topics {
    branches: Vec<Branch>,
    /// Every branch for a plain level, by its parent and its label.
    children: HashTable<u32>,
    free: Vec<u32>,
    /// How many branches are for a publisher.
    publishers: u32,
    hasher: RandomState,
}

impl Default for Topics {
    fn default() -> Self {
        let (children, free, publishers, hasher) = Default::default();
        Self { branches: vec![Branch::default()], children, free, publishers, hasher }
    }
}

impl Topics {
    #[inline]
    fn child(&self, parent: u32, level: Level<'_>) -> Option<u32> {
        let branch = &self.branches[parent as usize];
        let child = match level {
            Level::One => branch.one,
            Level::Any => branch.any,
            Level::Exactly(label) => {
                *self.children.find(self.hasher.hash_one((parent, label)), |id| {
                    let child = &self.branches[*id as usize];
                    child.parent == parent && *child.label == *label
                })?
            }
        };
        (child != ROOT).then_some(child)
    }

    pub fn find(&self, reach: &Reach) -> Option<u32> {
        reach.levels().try_fold(ROOT, |at, level| self.child(at, level))
    }

    /// Counts a term into its group, which stays until [`Self::release`] counts the last out.
    pub fn acquire(&mut self, reach: &Reach, needs: Needs) {
        let mut at = ROOT;
        for level in reach.levels() {
            at = self.child(at, level).unwrap_or_else(|| self.add(at, level));
            self.branches[at as usize].users += 1;
        }
        let group = self.group_mut(at);
        group.body_readers += u32::from(needs == Needs::Body);
        group.filtered += u32::from(needs != Needs::Nothing);
    }

    fn add(&mut self, parent: u32, level: Level<'_>) -> u32 {
        let Self { branches, children, free, publishers, hasher } = self;
        let id = free.pop().unwrap_or_else(|| {
            branches.push(Branch::default());
            branches.len() as u32 - 1
        });
        let label = match level {
            Level::One => {
                branches[parent as usize].one = id;
                "*"
            }
            Level::Any => {
                branches[parent as usize].any = id;
                "**"
            }
            Level::Exactly(label) => {
                children.insert_unique(hasher.hash_one((parent, label)), id, |id| {
                    let branch = &branches[*id as usize];
                    hasher.hash_one((branch.parent, &*branch.label))
                });
                let is_publisher = u32::from(label.contains('/'));
                branches[parent as usize].publishers += is_publisher;
                *publishers += is_publisher;
                label
            }
        };
        branches[id as usize] = Branch { parent, label: label.into(), ..Branch::default() };
        id
    }

    pub fn release(&mut self, mut at: u32, needs: Needs) {
        let group = self.group_mut(at);
        group.body_readers -= u32::from(needs == Needs::Body);
        group.filtered -= u32::from(needs != Needs::Nothing);
        while at != ROOT {
            let branch = &mut self.branches[at as usize];
            let parent = branch.parent;
            branch.users -= 1;
            if branch.users == 0 {
                match &*std::mem::take(branch).label {
                    "*" => self.branches[parent as usize].one = ROOT,
                    "**" => self.branches[parent as usize].any = ROOT,
                    label => {
                        let hash = self.hasher.hash_one((parent, label));
                        if let Ok(child) = self.children.find_entry(hash, |id| *id == at) {
                            child.remove();
                        }
                        let is_publisher = u32::from(label.contains('/'));
                        self.branches[parent as usize].publishers -= is_publisher;
                        self.publishers -= is_publisher;
                    }
                }
                self.free.push(at);
            }
            at = parent;
        }
    }

    #[inline]
    pub fn group(&self, id: u32) -> &Group {
        &self.branches[id as usize].group
    }

    pub fn group_mut(&mut self, id: u32) -> &mut Group {
        &mut self.branches[id as usize].group
    }

    /// Which events a group is for, unless its topic pattern plainly can't start with these levels.
    pub fn reach_under(&self, mut id: u32, prefix: &[&str]) -> Option<Reach> {
        let mut labels = SmallVec::<[&str; 8]>::new();
        while id != ROOT {
            let branch = &self.branches[id as usize];
            labels.push(&branch.label);
            id = branch.parent;
        }
        labels.reverse();
        let publisher =
            labels.last()?.contains('/').then(|| labels.pop()).flatten().map(String::from);
        let mut fixed = labels.iter().take_while(|label| **label != "**").zip(prefix);
        fixed.all(|(own, given)| own == given || *own == "*").then_some(())?;
        Some(Reach { pattern: TopicPattern::parse(&labels.join("/")).ok()?, publisher })
    }

    /// Whether any group is for one publisher or tenant.
    #[inline]
    pub fn has_publishers(&self) -> bool {
        self.publishers > 0
    }

    /// Sets `found` to the groups for a topic and the values of [`Publisher::ATTRIBUTES`].
    pub fn matching(&self, topic: &str, publisher: [Option<&str>; 2], found: &mut Vec<u32>) {
        self.follow(topic, found);
        for index in 0..found.len() {
            let at = found[index];
            if self.branches[at as usize].publishers > 0 {
                let given = Publisher::ATTRIBUTES.into_iter().zip(publisher);
                let labels = given.filter_map(|(name, value)| Some(label_of(name, value?)));
                found.extend(labels.filter_map(|label| self.child(at, Level::Exactly(&label))));
            }
        }
        found.retain(|id| !self.group(*id).bucket.is_empty());
    }

    /// Whether any term's pattern matches.
    pub fn has_terms_on(&self, topic: &str) -> bool {
        let mut found = Vec::new();
        self.follow(topic, &mut found);
        let mut branches = found.iter().map(|at| &self.branches[*at as usize]);
        branches.any(|branch| branch.publishers > 0 || !branch.group.bucket.is_empty())
    }

    /// Counts a taker into the pattern of a group, or out of it.
    pub fn count_taker(&mut self, mut at: u32, step: i32) {
        if self.branches[at as usize].label.contains('/') {
            at = self.branches[at as usize].parent;
        }
        let (own, _) = &mut self.branches[at as usize].takers;
        *own = own.wrapping_add_signed(step);
        loop {
            let Branch { parent, takers: (_, all), .. } = &mut self.branches[at as usize];
            *all = all.wrapping_add_signed(step);
            if std::mem::replace(&mut at, *parent) == ROOT {
                return;
            }
        }
    }

    /// Whether any taker's pattern matches the topic, or with `or_below` may match one that starts with its levels.
    pub fn has_takers(&self, topic: Option<&str>, or_below: bool) -> bool {
        let mut found = vec![ROOT];
        topic.inspect(|it| self.follow(it, &mut found));
        let mut counts = found.iter().map(|at| self.branches[*at as usize].takers);
        counts.any(|(own, all)| if or_below { all > 0 } else { own > 0 })
    }

    /// Sets `found` to the branches whose patterns match, following all of them at once.
    fn follow(&self, topic: &str, found: &mut Vec<u32>) {
        found.clear();
        let is_own = topic.starts_with('$');
        if is_own {
            found.push(ROOT)
        } else {
            self.enter(ROOT, found)
        }
        for level in topic::levels(topic) {
            let before = found.len();
            for index in 0..before {
                let at = found[index];
                let one = self.child(at, Level::One).filter(|_| at != ROOT || !is_own);
                let stays = (*self.branches[at as usize].label == *"**").then_some(at);
                for next in
                    [self.child(at, Level::Exactly(level)), one, stays].into_iter().flatten()
                {
                    self.enter(next, found);
                }
            }
            found.drain(..before);
            found.sort_unstable();
            found.dedup();
        }
    }

    /// Adds a branch, and those after it that `**` reaches by standing for no level.
    fn enter(&self, at: u32, found: &mut Vec<u32>) {
        found.extend(std::iter::successors(Some(at), |at| self.child(*at, Level::Any)));
    }

    pub fn is_empty(&self) -> bool {
        self.free.len() + 1 == self.branches.len() && self.children.is_empty()
    }
}
