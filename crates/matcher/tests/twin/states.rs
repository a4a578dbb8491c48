//! States for the twins to read, and when the index asks for them.

use crate::matches_of;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use tidings_event::{EventBuf, States, TopicPattern};
use tidings_filter::parse;
use tidings_matcher::Index;

#[derive(Debug, Default)]
pub struct Values {
    pub current: Mutex<HashMap<String, Arc<EventBuf>>>,
    /// Each topic that was asked for, as often as it was.
    pub asked: Mutex<Vec<String>>,
}

impl States for Values {
    fn get(&self, topic: &str) -> Option<Arc<EventBuf>> {
        self.asked.lock().push(topic.into());
        self.current.lock().get(topic).cloned()
    }
}

/// Gives a greater number each time that it is asked.
#[derive(Debug, Default)]
struct Counter(AtomicU64);

impl States for Counter {
    fn get(&self, _: &str) -> Option<Arc<EventBuf>> {
        let body = self.0.fetch_add(1, Ordering::Relaxed).to_string().into_bytes();
        Some(Arc::new(EventBuf { body, ..EventBuf::default() }))
    }
}

fn subscribe(index: &Index, filters: impl IntoIterator<Item = String>) {
    index.change(|editor| {
        for (member, filter) in (0..).zip(filters) {
            editor.insert(&TopicPattern::everything(), &parse(&filter).expect("a filter"), member);
        }
    });
}

#[test]
fn all_subscriptions_see_one_value_and_the_next_event_sees_the_next() {
    let index = Index::with_states(Arc::new(Counter::default()));
    subscribe(&index, (0..100).map(|n| format!("STATE('s') >= {n} AND STATE('s') < {n} + 1")));
    for n in 0..100 {
        assert_eq!(matches_of(&index, "{}"), [n]);
    }
}

#[test]
fn each_of_many_states_is_fetched_once() {
    let states = Arc::new(Counter::default());
    let index = Index::with_states(states.clone());
    subscribe(&index, (0..3000).map(|n| format!("STATE('s/{}') > -{n} - 1", n % 1000)));
    assert_eq!(matches_of(&index, "{}").len(), 3000);
    assert_eq!(states.0.load(Ordering::Relaxed), 1000);
}

#[test]
fn a_state_is_fetched_only_if_it_can_change_the_outcome() {
    let states = Arc::new(Values::default());
    let index = Index::with_states(states.clone());
    subscribe(&index, (0..100).map(|n| format!("STATE('s/{n}').on = true AND a * 1 = {n}")));
    subscribe(&index, ["STATE('other').on = true OR a = 7".into()]);
    matches_of(&index, r#"{"a":7}"#);
    assert_eq!(*states.asked.lock(), ["s/7"]);
}

#[test]
fn an_index_without_states_has_every_one_absent() {
    let index = Index::default();
    subscribe(&index, ["STATE('s') != 1".into(), "NOT EXISTS STATE('s')".into()]);
    assert_eq!(matches_of(&index, "{}"), [1]);
}
