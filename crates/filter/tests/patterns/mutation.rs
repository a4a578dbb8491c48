//! The cases with words and characters changed at random give a pattern, a filter or a placed error.

use crate::grammar::{ACCEPTED, REFUSED, cases};
use crate::spelling::spelled;
use fastrand::Rng;
use tidings_filter::pattern::Pattern;
use tidings_filter::{Query, parse_query};

const USUAL_SEEDS: u64 = 20_000;
const ODD_CHARS: &str = "()'`@.,*/-#?019LWé\n\0";

fn words(source: &str) -> Vec<String> {
    let spaced = source.replace(['«', '»'], "").replace('(', " ( ").replace(')', " ) ");
    spaced.split_whitespace().map(str::to_owned).collect()
}

fn mutate(words: &mut Vec<String>, other: &[String], rng: &mut Rng) {
    let (at, from) = (rng.usize(..words.len()), rng.usize(..other.len()));
    match rng.u8(..7) {
        0 if words.len() > 1 => drop(words.remove(at)),
        1 => words.insert(at, other[from].clone()),
        2 => words[at].clone_from(&other[from]),
        3 => words.extend_from_slice(&other[from..]),
        4 => drop(words.splice(at..=at, other.iter().cloned())),
        5 => words.truncate(at + 1),
        _ => {
            let (mut chars, odd) =
                (Vec::from_iter(words[at].chars()), Vec::from_iter(ODD_CHARS.chars()));
            chars.insert(rng.usize(..=chars.len()), rng.choice(odd).unwrap());
            words[at] = chars.into_iter().collect();
        }
    }
}

/// The spelling puts no backticks on a field that has a step's name, or that is like a keyword.
fn can_be_spelled(pattern: &Pattern, source: &str) -> bool {
    !source.contains('`')
        && pattern.names.iter().all(|(name, _)| !source.contains(&format!("{name}.")))
}

/// Gives whether it is a pattern.
fn examine(source: &str) -> bool {
    match parse_query(source) {
        Ok(Query::Filter(_)) => false,
        Ok(Query::Pattern(pattern)) => {
            assert_eq!(pattern.nodes.last().unwrap().watches, 0..pattern.watches.len(), "{source}");
            assert!(pattern.nodes.iter().all(|node| !node.watches.is_empty()), "{source}");
            if can_be_spelled(&pattern, source) {
                spelled(source).unwrap_or_else(|fault| panic!("{fault}"));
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
fn no_mutation_makes_the_parser_panic() {
    let seeds = std::env::var("TIDINGS_SEEDS").map_or(USUAL_SEEDS, |count| count.parse().unwrap());
    let sources: Vec<_> =
        cases(ACCEPTED).chain(cases(REFUSED)).map(|case| words(case[0])).collect();
    let accepted = (0..seeds).filter(|seed| {
        let rng = &mut Rng::with_seed(*seed);
        let mut words = rng.choice(&sources).unwrap().clone();
        for _ in 0..rng.u8(1..4) {
            mutate(&mut words, rng.choice(&sources).unwrap(), rng);
        }
        examine(&words.join(" "))
    });
    assert!(accepted.count() as u64 >= seeds / 100);
}

#[test]
fn nor_does_a_pattern_that_is_cut_anywhere() {
    let sources = cases(ACCEPTED).map(|case| case[0]);
    let starts = sources.flat_map(|source| source.char_indices().map(|(at, _)| &source[..at]));
    assert!(starts.filter(|start| examine(start)).count() > 0);
}
