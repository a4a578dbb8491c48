//! The current values of topics, as a filter reads them while it tests one event.

use crate::EventBuf;
use crate::body::{Body, Document};
use foldhash::fast::RandomState;
use std::cell::OnceCell;
use std::fmt::Debug;
use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

/// Where the current values of topics come from. It is asked in the middle of matching, on any
/// thread, so it should answer quickly and must not wait for a change of subscriptions.
pub trait States: Debug + Send + Sync {
    /// The event that set the topic's current value.
    fn get(&self, topic: &str) -> Option<Arc<EventBuf>>;
}

/// A topic's value, as one [`crate::View`] sees it.
#[derive(Debug, Clone, Copy)]
pub enum State<'a> {
    Absent,
    /// There is a value, but it is empty or binary.
    Opaque,
    Body(Body<'a>),
}

/// The states that one view has read. It is a trie by the hash of the topic, since a map could not
/// grow while the bodies in it are borrowed.
#[derive(Debug, Default)]
pub(crate) struct Fetched(OnceCell<Box<Entry>>);

#[derive(Debug)]
struct Entry {
    topic: Box<str>,
    /// `None` if the topic has no state.
    value: Option<Document>,
    below: [Fetched; 4],
}

impl Fetched {
    pub fn get_or_fetch(&self, topic: &str, states: &dyn States) -> State<'_> {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        let (mut at, mut hash) = (self, HASHER.hash_one(topic));
        loop {
            let entry = at.0.get_or_init(|| {
                let value = states.get(topic).map(|event| Document::keeping(&event.as_event()));
                Box::new(Entry { topic: topic.into(), value, below: Default::default() })
            });
            if *entry.topic == *topic {
                let Some(document) = &entry.value else { return State::Absent };
                return document.kept().map_or(State::Opaque, State::Body);
            }
            (at, hash) = (&entry.below[hash as usize % 4], hash.rotate_right(2));
        }
    }
}
