//! Holds selectors to ActiveMQ's answers. `cases/selectors/README.md` says how those were got.

use super::selector;
use crate::support::{assert_round_trip, check_all, truth};
use std::collections::BTreeMap;
use tidings_event::EventBuf;
use tidings_filter::Truth;

const ANSWERS: &str = include_str!("../../cases/selectors/answers.tsv");
const MESSAGES: &str = include_str!("../../cases/selectors/messages.tsv");
const MANUAL: &str = include_str!("../../../../../docs/selectors.md");

fn unescaped(text: &str) -> String {
    text.replace('␊', "\n").replace('␉', "\t")
}

/// The columns of each line.
fn cases() -> impl Iterator<Item = Vec<&'static str>> {
    ANSWERS.lines().map(|line| line.split('\t').collect())
}

pub fn sources() -> Vec<String> {
    cases().map(|case| unescaped(case[1])).collect()
}

pub fn events() -> Vec<EventBuf> {
    let event = |line: &str| {
        let mut event = EventBuf::default();
        for (name, value) in line.split('\t').filter_map(|header| header.split_once('=')) {
            let name = name.to_lowercase().replace('_', "");
            event.attributes.set_text(&name, &unescaped(value.trim_matches('\'')));
        }
        event
    };
    MESSAGES.lines().map(event).collect()
}

#[test]
fn each_answer_is_that_of_activemq_or_a_known_difference() {
    let events = events();
    check_all(cases(), |case| {
        let found = selector(&unescaped(case[1])).map_or("refused".into(), |expr| {
            assert_round_trip(&expr);
            let letters = events.iter().map(|event| match truth(&expr, event) {
                Truth::True => 'T',
                Truth::False => 'f',
                Truth::Unknown => 'u',
            });
            letters.collect::<String>()
        });
        let expected = case.get(2).unwrap_or(&case[0]);
        (found == *expected).then_some(()).ok_or(format!("{case:?}\n  gives {found}"))
    });
}

#[test]
fn the_manual_counts_every_difference() {
    let mut counts = BTreeMap::new();
    for case in cases().filter(|case| case.len() > 2) {
        assert_ne!(case[0], case[2], "{case:?}");
        *counts.entry(case[3]).or_insert(0) += 1;
    }
    check_all(counts, |(rule, count)| {
        let row = format!("| `{rule}` | {count} |");
        MANUAL.contains(&row).then_some(()).ok_or(row)
    });
}
