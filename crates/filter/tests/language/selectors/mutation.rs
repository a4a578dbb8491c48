//! Damaged selectors give a filter or a placed error, and never a panic.

use super::activemq::{events, sources};
use super::selector;
use crate::support::{assert_round_trip, truth};
use fastrand::Rng;

const PIECES: &str = "AND OR NOT IN IS NULL BETWEEN LIKE ESCAPE TRUE FALSE JMSDeliveryMode time \
    level ( ) , = <> < >= + - * / % ' '' '2026-01-01T00:00:00Z' 0 0x 0b . _ e p L f 1e308 \
    9223372036854775807 $ é 😀 \u{feff} \u{301} \u{a0} \0 \n";

fn mutate(random: &mut Rng, chars: &mut Vec<char>, sources: &[String]) {
    let start = random.usize(..=chars.len());
    let end = chars.len().min(start + random.usize(..4));
    let piece = random.choice(PIECES.split(' ').collect::<Vec<_>>()).unwrap();
    let inserted = match random.u8(..5) {
        0 => String::new(),
        1 => piece.into(),
        2 => format!(" ({}) ", sources[random.usize(..sources.len())]),
        _ => format!(" {piece} "),
    };
    chars.splice(start..end, inserted.chars());
}

#[test]
fn a_damaged_selector_prints_as_a_filter_or_is_refused() {
    let (sources, events) = (sources(), events());
    let accepted = (0..100_000).filter(|seed| {
        let random = &mut Rng::with_seed(*seed);
        let mut chars = sources[random.usize(..sources.len())].chars().collect();
        for _ in 0..random.u8(1..4) {
            mutate(random, &mut chars, &sources);
        }
        let source = String::from_iter(chars);
        match selector(&source) {
            Ok(expr) => {
                assert_round_trip(&expr);
                let event = &events[random.usize(..events.len())];
                assert_eq!(truth(&!expr.clone(), event), !truth(&expr, event), "{source:?}");
                true
            }
            Err(fault) => {
                assert!(source.get(fault.span.clone()).is_some(), "{source:?}: {fault:?}");
                assert!(!fault.hint.is_empty(), "{source:?}");
                assert!(fault.excerpt(&source).1.ends_with('^'), "{source:?}");
                false
            }
        }
    });
    assert!(accepted.count() > 2000);
}
