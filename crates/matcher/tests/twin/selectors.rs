//! The JMS selectors that the filter crate is tested with, all in one index.

use crate::Twins;
use tidings_event::EventBuf;
use tidings_filter::{Dialect, Query};

const ANSWERS: &str = include_str!("../../../filter/tests/cases/selectors/answers.tsv");
const MESSAGES: &str = include_str!("../../../filter/tests/cases/selectors/messages.tsv");

#[test]
fn selectors_agree_with_the_plain_evaluator() {
    let mut twins = Twins::default();
    for source in ANSWERS.lines().filter_map(|line| line.split('\t').nth(1)) {
        if let Ok(Query::Filter(filter)) = Dialect::Jms.parse(source) {
            twins.add("**", filter);
        }
    }
    let mut matches = 0;
    for line in MESSAGES.lines() {
        let mut event = EventBuf { topic: "t".into(), ..EventBuf::default() };
        for (name, value) in line.split('\t').filter_map(|header| header.split_once('=')) {
            let name = name.to_lowercase().replace('_', "");
            event.attributes.set_text(&name, value.trim_matches('\''));
        }
        matches += twins.check(&event.as_event(), 0);
    }
    assert!(matches > 10_000, "only {matches} matches");
    twins.remove_all();
}
