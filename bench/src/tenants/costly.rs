//! The slowest filters that the default quotas admit. This is what the prices of conditions go by:
//! a whole quota of any one kind should take about as long as that of another.

use crate::engines::ours::{Ours, parse};
use crate::race::{self, Runner};
use crate::report::{Table, figures};
use anyhow::Result;
use std::time::Duration;
use tidings_filter::cost::SOURCE_BYTES_PER_UNIT;

/// The default quotas.
const FILTER_COST: u64 = 50_000;
pub const SUBSCRIPTIONS: usize = 1000;
/// In one filter, so that cheap conditions don't run out of subscriptions first.
const CONDITIONS: u32 = 2;
const TURN: Duration = Duration::from_millis(60);
const TEXT_BYTES: usize = 128;

/// A name, and a condition for each number. All differ. Each is made so that no key rules it out,
/// and so that it reads all of its field.
type Kind = (&'static str, fn(u32) -> String);

const KINDS: [Kind; 19] = [
    ("comparisons", |n| format!("n > -{n}")),
    ("comparisons on a list", |n| format!("NOT list.n < {}", n + 8)),
    ("IN", |n| format!("n NOT IN (7, {n}.1, {n}.2)")),
    ("IN, on a list", |n| format!("list.n NOT IN (4, {n}.1, {n}.2)")),
    ("EXISTS", |n| format!("NOT list.a{n} IS NULL")),
    ("arithmetic", |n| format!("n * {n} < 0")),
    ("arithmetic on a list", |n| format!("list.n * {n} < 0")),
    ("times", |n| format!("at > TIME '2000-01-01T00:00:00.{n:06}Z'")),
    ("CONTAINS", |n| format!("text CONTAINS '{}'", letters(n, 20))),
    ("LIKE", |n| format!("text LIKE '%{}%'", letters(n, 20))),
    ("LIKE, with gaps", |n| format!("text LIKE '%{}%'", letters(n, 20).replace('y', "_y"))),
    ("ILIKE", |n| format!("text ILIKE '%{}%'", letters(n, 20))),
    ("ILIKE, with gaps", |n| format!("text ILIKE '%x_{}%'", letters(n, 20))),
    ("MATCHES", |n| format!("text MATCHES '[xy][0-9{}]'", rare(n))),
    ("MATCHES, with a gap of 6", |n| format!("text MATCHES 'x[xy]{{6}}[0-9{}]'", rare(n))),
    ("MATCHES, with a gap of 10", |n| format!("text MATCHES 'x[xy]{{10}}[0-9{}]'", rare(n))),
    ("ANY", |n| format!("NOT ANY list (n < {})", n + 8)),
    ("two lists", |n| format!("list.n > list.n + {}", n + 8)),
    ("distances", |n| format!("NOT DISTANCE(n, n, 7, 7) < {}", n + 1)),
];

fn letters(bits: u32, count: u32) -> String {
    let bits = bits.wrapping_mul(0x9E37_79B1);
    (0..count).map(|at| if bits >> at & 1 == 0 { 'x' } else { 'y' }).collect()
}

fn rare(number: u32) -> char {
    char::from_u32(0x4E00 + number).unwrap_or_default()
}

/// Has something for each kind, and text that keeps an automaton from settling into a few states.
pub fn rich_body() -> Vec<u8> {
    let text: String = (0..TEXT_BYTES / 32).map(|_| letters(fastrand::u32(..), 32)).collect();
    let rest = r#""n":7,"at":"2030-01-01T00:00:00Z","list":[{"n":1},{"n":2},{"n":3},{"n":4}]"#;
    format!(r#"{{"id":"sequence",{rest},"text":"{text}"}}"#).into()
}

/// As many as fit the quotas.
fn fill(condition: fn(u32) -> String) -> Result<Vec<String>> {
    let (mut filters, mut left, mut numbers) = (Vec::new(), FILTER_COST, 0..);
    for count in [CONDITIONS, 1] {
        while filters.len() < SUBSCRIPTIONS {
            let conditions = numbers.by_ref().take(count as usize).map(condition);
            let filter = conditions.collect::<Vec<_>>().join(" OR ");
            let cost = parse(&filter)?.cost().max((filter.len() / SOURCE_BYTES_PER_UNIT) as u64);
            let Some(rest) = left.checked_sub(cost) else { break };
            left = rest;
            filters.push(filter);
        }
    }
    Ok(filters)
}

/// Times a whole quota of each kind in the index alone, and gives the filters of the slowest.
pub fn measure() -> Result<Vec<String>> {
    let (mut table, events) = (Table::new("a whole quota of"), [(); 4096].map(|()| rich_body()));
    let mut slowest = (0.0, Vec::new());
    for (name, condition) in KINDS {
        let filters = fill(condition)?;
        let mut runner = Runner::new(name, Ours::build(filters.iter())?);
        let time_us = 1e6
            / race::median(
                [(); 3]
                    .map(|()| runner.turn(&events, TURN))
                    .into_iter()
                    .collect::<Result<Vec<_>>>()?,
            );
        table.set(name, "each costs", parse(&condition(0))?.cost().to_string());
        table.set(name, "µs for an event", figures(time_us));
        if time_us > slowest.0 {
            slowest = (time_us, filters);
        }
    }
    table.print();
    Ok(slowest.1)
}
