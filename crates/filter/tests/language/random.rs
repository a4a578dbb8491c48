//! Seeded filters that nobody would write.

use crate::support::{Values, assert_round_trip, event_from_file, truth_with};
use fastrand::Rng;
use tidings_filter::parse;

const EVENTS: [&str; 3] = [
    r#"{"a":1,"b":[2,"x",null,{"a":[]}],"in":"10.0.0.1","time":"2026-01-01T00:00:00Z","é":1e308}"#,
    r#"{"specversion":"1.0","time":"2026-01-01T00:00:00Z","topic":"a/1","data":[{"a":-0.5}]}"#,
    r#"<a b="1"><b>2</b><b>x<a/></b></a>"#,
];
const FIELDS: &str = "a b b.a b[0] a.@b a.b `a-b` `` `not` `1` `@b` in is like time distance and \
    é @time @topic @level[1] @level state STATE('j') STATE('j').b state(\"j\").b[3].a \
    STATE('j').`a-b` STATE('x').a.@b STATE('it''s/é') STATE('none').1";
const NUMBERS: &str = "0 1 2.5 .5 1e300 0x10 18446744073709551615 9007199254740993";
const TEXTS: &str = "'x' '' 'it''s' \"a%_!\" '2026-01-01T00:00:00Z' '10.0.0.0/8'";
const OTHERS: &str = "AND OR NOT IN IS NULL BETWEEN LIKE ILIKE ESCAPE STARTS ENDS WITH CONTAINS \
    MATCHES EXISTS ANY CIDR TIME DISTANCE STATE true false ( ( ) ) [ ] , . @ = = != < >= && || ! + - * / \
    % & 5m 2km 1h30m 1e 1e- 0x @body ' ` \\ \u{feff} \u{301} “ $ \0";

fn pick(random: &mut Rng, words: &'static str) -> &'static str {
    random.choice(words.split(' ').collect::<Vec<_>>()).unwrap()
}

fn value(random: &mut Rng, depth: u32) -> String {
    let inner = |random: &mut Rng| value(random, depth - 1);
    match random.u32(0..if depth == 0 { 7 } else { 12 }) {
        0..4 => pick(random, FIELDS).into(),
        4..6 => pick(random, NUMBERS).into(),
        6 => pick(random, TEXTS).into(),
        7 => format!("-{}", inner(random)),
        8 => format!("({} {} {})", inner(random), pick(random, "+ - * / % &"), inner(random)),
        9 => format!("{} {} {}", inner(random), pick(random, "+ - * / % &"), inner(random)),
        10 => format!("{} - {}", inner(random), pick(random, "5m 1.5ms 0s -1d12h")),
        _ => format!("DISTANCE({}, {}, 1, -2)", inner(random), inner(random)),
    }
}

fn condition(random: &mut Rng, depth: u32) -> String {
    let inner = |random: &mut Rng| condition(random, depth - 1);
    let (field, text) = (pick(random, FIELDS), pick(random, TEXTS));
    let not = if random.bool() { "NOT" } else { "" };
    let [a, b, c] = [2, 1, 0].map(|depth| value(random, depth));
    match random.u32(0..if depth == 0 { 8 } else { 14 }) {
        0..2 => format!("{a} {} {b}", pick(random, "= != < <= > >=")),
        2 => format!("{a} {not} BETWEEN {b} AND {c}"),
        3 => format!("{a} {not} IN ({b}, {c})"),
        4 => format!("{field} {not} {} {text}", pick(random, "LIKE ILIKE CONTAINS")),
        5 => format!("{field} {not} {} WITH {c}", pick(random, "STARTS ENDS")),
        6 => format!("{field} IS {not} NULL"),
        7 => format!("{not} EXISTS {field}"),
        8..11 => format!("{} {} {}", inner(random), pick(random, "AND OR"), inner(random)),
        11..13 => format!("{not} ({})", inner(random)),
        _ => format!("{not} ANY {field} ({})", inner(random)),
    }
}

/// Holds any text to what every filter or every error must be, and says whether it is a filter.
fn examine(source: &str) -> bool {
    match parse(source) {
        Ok(expr) => {
            assert_round_trip(&expr);
            let mut states = Values::default();
            for (topic, value) in [("j", EVENTS[0]), ("x", EVENTS[2]), ("it's/é", "2.5")] {
                states.set_line(&format!("{topic} {value}"));
            }
            for event in EVENTS.map(event_from_file) {
                let (plain, negated) = (
                    truth_with(&expr, &event, &states),
                    truth_with(&!expr.clone(), &event, &states),
                );
                assert_eq!(negated, !plain, "{source}");
            }
            true
        }
        Err(fault) => {
            assert!(source.get(fault.span.clone()).is_some(), "{source:?}: {fault:?}");
            assert!(!fault.hint.is_empty() && fault.excerpt(source).1.ends_with('^'), "{source:?}");
            false
        }
    }
}

#[test]
fn whatever_parses_prints_as_itself() {
    let accepted = (0..4000).filter(|seed| examine(&condition(&mut Rng::with_seed(*seed), 3)));
    assert!(accepted.count() > 1000);
}

#[test]
fn token_soup_gives_a_filter_or_a_placed_error() {
    let accepted = (0..40_000).filter(|seed| {
        let random = &mut Rng::with_seed(*seed);
        let start = if random.bool() { condition(random, 0) } else { String::new() };
        let mut words: Vec<&str> = start.split(' ').collect();
        for _ in 0..random.u32(1..6) {
            let kind = random.choice([FIELDS, NUMBERS, TEXTS, OTHERS, OTHERS, OTHERS]).unwrap();
            words.insert(random.usize(..=words.len()), pick(random, kind));
        }
        examine(&words.join(random.choice([" ", " ", "\n", ""]).unwrap()))
    });
    assert!(accepted.count() > 100);
}
