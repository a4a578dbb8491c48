//! The `open` workload: no field is common to all subscriptions, and half have no equality.
//!
//! No peer can express these filters, so the index races itself: a large one and a small one take
//! turns, with the same matches per event. Brute force is the plain evaluator, on the whole body.

mod generate;

use crate::engines::ours::{self, Ours};
use crate::race::{self, Runner};
use crate::report::{Table, Targets, count, figures, mean_bytes, rate};
use crate::{Options, check};
use anyhow::{Result, ensure};
use std::collections::{BTreeSet, HashMap};
use tidings_event::body::Document;
use tidings_event::{Event, View};
use tidings_filter::Expr;

const SIZES: [u32; 2] = [1_000, 100_000];
/// The least that the rate at the greater size should be, against that at the smaller.
const TARGET: f64 = 0.25;
const BRUTE_FORCE_PAIRS: usize = 30_000_000;

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## open");
    let sizes = options.sizes(&SIZES);
    let mut table = Table::new("subscriptions");
    let mut entries = Vec::new();
    for &size in &sizes {
        let least = generate::SIZE_MIN;
        ensure!(size >= least, "`open` needs a size of at least {least}");
        let (events, texts) = (generate::events(size), generate::filters(size));
        let mut runner = Runner::new(ours::NAME, Ours::build(texts.iter())?);
        if !options.alone {
            describe(&mut runner, &events, &texts, options, &mut table)?;
        }
        entries.push((runner, events));
    }
    let mut lanes: Vec<_> =
        entries.iter_mut().map(|(runner, events)| (runner, &events[..])).collect();
    let rates = race::in_turns(&mut lanes, options)?;
    for (size, per_second) in sizes.iter().zip(&rates) {
        table.set("**Tidings, events/s**", &count(size), rate(*per_second));
    }
    table.print();
    if let [small, large] = rates[..] {
        let what = format!("open: {} against {}", count(SIZES[1]), count(SIZES[0]));
        targets.ratio(&what, large / small, TARGET);
    }
    Ok(())
}

/// Checks the answers at one size, and notes the workload's shape.
fn describe(
    runner: &mut Runner,
    events: &[Vec<u8>],
    texts: &[String],
    options: &Options,
    table: &mut Table,
) -> Result<()> {
    let filters = texts.iter().map(|text| ours::parse(text)).collect::<Result<Vec<_>>>()?;
    let sample = options.sample(BRUTE_FORCE_PAIRS, filters.len() as u32);
    let mut document = Document::default();
    let checked = check::engines(std::slice::from_mut(runner), events, sample, |event| {
        let event = Event::new(ours::TOPIC, &events[event]);
        let view = View::new(event, None, document.read(&event, None));
        filters
            .iter()
            .zip(0..)
            .filter(|(filter, _)| filter.matches(&view))
            .map(|(_, id)| id)
            .collect()
    })?;

    let has_equality = |text: &str| [" = ", " != ", " IN ("].iter().any(|sign| text.contains(sign));
    let without_equality = texts.iter().filter(|text| !has_equality(text)).count();
    let share = |part: usize| format!("{}%", part * 100 / texts.len());
    let users = users_of_fields(&filters);
    let column = &count(texts.len());
    table.set("events", column, count(events.len()));
    table.set("bytes an event", column, mean_bytes(events));
    table.set("fields that filters name", column, users.len());
    table.set(
        "filters that name the commonest",
        column,
        share(users.into_values().max().unwrap_or(0)),
    );
    table.set("filters with no equality", column, share(without_equality));
    table.set("matches an event", column, figures(checked.matches_per_event));
    table.set("events checked by brute force", column, checked.extent);
    Ok(())
}

/// How many filters name each field.
fn users_of_fields(filters: &[Expr]) -> HashMap<String, usize> {
    let mut users = HashMap::new();
    for filter in filters {
        let mut fields = BTreeSet::new();
        filter.body_paths(&mut |path| {
            fields.insert(path.keys().collect::<Vec<_>>().join("."));
        });
        fields.into_iter().for_each(|field| *users.entry(field).or_default() += 1);
    }
    users
}
