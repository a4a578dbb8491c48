//! The `real` workload: GitHub's webhooks and the USGS's earthquakes, each under filters drawn from
//! its own values. Brute force tries every filter on serde_json's tree of every event.

mod draw;

use crate::engines::atree::{self, ATree};
use crate::engines::ours::{self, Ours};
use crate::engines::parsers;
use crate::engines::quamina::{self, Quamina};
use crate::portable::{Field, Filter, Test};
use crate::race::{self, Runner};
use crate::report::{Table, Targets, count, figures, mean_bytes, rate, ratio};
use crate::{Options, check};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use serde_json::value::RawValue;
use std::collections::HashMap;
use std::path::Path;

const SIZE: u32 = 1_000;
/// The least that our rate should be against the faster peer.
const TARGET: f64 = 2.0;
/// Each set's folder, and the member of a line that is the event, if it is not the whole line.
const SETS: [(&str, Option<&str>); 2] =
    [("github-webhooks", Some("payload")), ("usgs-earthquakes", None)];

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## real");
    let size = options.size_or(SIZE);
    let [mut shape, mut rates, mut ratios] =
        ["data", "events/s", "Tidings against"].map(Table::new);
    for (set, member) in SETS {
        let file = options.data.join(set).join("events.jsonl");
        let what = format!("real, {set}: against the faster peer");
        if !file.exists() {
            println!(
                "\n{set} is left out: there is no {}. Name its place with --data.",
                file.display()
            );
            targets.add(&what, format!("at least {TARGET}x"), "no data".into(), false);
            continue;
        }
        let events = read(&file, member).with_context(|| format!("in {}", file.display()))?;
        let trees = events.iter().map(|event| serde_json::from_slice(event));
        let trees = trees.collect::<Result<Vec<Value>, _>>()?;
        let (fields, filters) = draw::filters(&trees, size);

        let texts = filters.iter().map(|filter| ours::text(&fields, filter));
        let mut runners = vec![Runner::new(ours::NAME, Ours::build(texts)?)];
        if !options.alone {
            runners.push(Runner::new(
                quamina::NAME,
                Quamina::build(&fields, filters.iter().cloned())?,
            ));
            runners.push(Runner::new(atree::NAME, ATree::build(&fields, filters.iter().cloned())?));
            let checked = check::engines(&mut runners, &events, events.len(), |event| {
                brute_force(&fields, &filters, &trees[event])
            })?;
            shape.set("events", set, count(events.len()));
            shape.set("bytes an event", set, mean_bytes(&events));
            shape.set("subscriptions", set, count(filters.len()));
            shape.set("fields that filters name", set, count(fields.len()));
            shape.set("matches an event", set, figures(checked.matches_per_event));
            shape.set("events checked by brute force", set, checked.extent);
            runners.extend(parsers::all(&fields));
        }

        let measured = race::on_same(&mut runners, &events, options)?;
        for (runner, per_second) in runners.iter().zip(&measured) {
            rates.set(runner.name, set, rate(*per_second));
        }
        if let [ours, of_quamina, of_atree, ..] = measured[..] {
            ratios.set(quamina::NAME, set, ratio(ours / of_quamina));
            ratios.set(atree::NAME, set, ratio(ours / of_atree));
            if size == SIZE {
                targets.ratio(&what, ours / of_quamina.max(of_atree), TARGET);
            }
        }
    }
    [shape, rates, ratios].iter().for_each(Table::print);
    Ok(())
}

/// The events of a JSON Lines file, byte for byte.
fn read(file: &Path, member: Option<&str>) -> Result<Vec<Vec<u8>>> {
    let event = |line: &str| {
        let Some(member) = member else { return Ok(line.into()) };
        let members: HashMap<&str, &RawValue> = serde_json::from_str(line)?;
        Ok(members.get(member).with_context(|| format!("a line has no `{member}`"))?.get().into())
    };
    let events = std::fs::read_to_string(file)?.lines().map(event).collect::<Result<Vec<_>>>()?;
    ensure!(!events.is_empty(), "there are no events");
    Ok(events)
}

fn brute_force(fields: &[Field], filters: &[Filter], event: &Value) -> Vec<u32> {
    let values: Vec<_> = fields.iter().map(|field| field.find(event)).collect();
    let passes =
        |(field, test): &(usize, Test)| values[*field].is_some_and(|value| test.passes(value));
    filters
        .iter()
        .zip(0..)
        .filter(|(filter, _)| filter.iter().all(passes))
        .map(|(_, id)| id)
        .collect()
}
