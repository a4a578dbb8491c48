//! Publishes that a node has written to a partition of its own, and what the others are told of them.
//!
//! The hub gives them their sequences without seeing them. Only a broker that has a subscription on their topics gets them.

use crate::publish::Keys;
use serde::{Deserialize, Serialize};
use tidings_matcher::Snapshot;
use tidings_store::{Deposit, Entry, narrow};

const TOPICS_MAX: usize = 32;

/// Enough of a deposit's topics to tell that no subscription is on any.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Topics {
    /// The first few.
    named: Vec<String>,
    /// The levels that all the others start with.
    rest: Option<String>,
}

impl Topics {
    pub fn of<'a>(entries: impl Iterator<Item = &'a Entry>) -> Self {
        let mut all = Self::default();
        entries.flat_map(Entry::topics).for_each(|it| all.add(it));
        all
    }

    fn add(&mut self, topic: &str) {
        match &mut self.rest {
            Some(rest) => narrow(rest, topic),
            None if self.named.iter().any(|it| it == topic) => {}
            None if self.named.len() < TOPICS_MAX => self.named.push(topic.into()),
            None => self.rest = Some(topic.into()),
        }
    }

    pub fn first(&self) -> &str {
        self.named.first().map_or("", |it| it)
    }

    pub fn may_be_taken(&self, snapshot: &Snapshot<'_>) -> bool {
        self.named.iter().any(|it| snapshot.has_takers_on(it))
            || self.rest.as_ref().is_some_and(|it| snapshot.has_takers_under(it))
    }
}

/// What the hub needs of one of a deposit's publishes, to answer it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Publish {
    pub events: u64,
    pub keys: Option<Keys>,
    pub last_id: Option<String>,
}

/// A deposit on its way to the hub.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Deposited {
    pub deposit: Deposit,
    pub topics: Topics,
    pub publishes: Vec<Publish>,
}

/// Why the hub wants a deposit's publishes themselves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Declined {
    /// It has to look at them: for a link, for a group, or to leave repeats out.
    Needed,
    /// Their segment is closed, or their partition has moved.
    Late,
}

/// A deposit that has its place in the log.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Announcement {
    pub deposit: Deposit,
    pub topics: Topics,
    /// That of the node which made it.
    pub session: u32,
    pub sequence: u64,
    pub arrival_us: i64,
}

impl Announcement {
    pub fn end(&self) -> u64 {
        self.sequence + self.deposit.events
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tidings_event::topic;

    #[test]
    fn each_topic_is_named_or_lies_under_the_rest() {
        for seed in 0..200 {
            let (mut random, mut all) = (fastrand::Rng::with_seed(seed), Topics::default());
            let (fixed, count) = (random.usize(..3), random.usize(1..200));
            let mut draw = |_| {
                let own = (0..random.usize(1..4)).map(|_| ["a", "ab", "b", "é"][random.usize(..4)]);
                Vec::from_iter(["ab"; 2].into_iter().take(fixed).chain(own)).join("/")
            };
            let topics = Vec::from_iter((0..count).map(&mut draw));
            topics.iter().for_each(|it| all.add(it));
            let rest = all.rest.as_deref().map(|it| Vec::from_iter(topic::levels(it)));
            assert!(rest.as_ref().is_none_or(|it| it.len() >= fixed), "seed {seed}");
            for one in topics.iter().filter(|it| !all.named.contains(it)) {
                let levels = Vec::from_iter(topic::levels(one));
                assert!(rest.as_ref().is_some_and(|it| levels.starts_with(it)), "seed {seed}");
            }
        }
    }
}
