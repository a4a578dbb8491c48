//! The `idle` workload: a million durable subscriptions that nobody consumes. They have the filters of
//! `accounts`, and the server has all the cores.

use super::{fill, mebibytes, number, roomy_server};
use crate::accounts::generate::Accounts;
use crate::engines::ours::TOPIC;
use crate::race::median;
use crate::report::{Table, Targets, count, figures, rate, ratio};
use crate::server::Server;
use crate::{Options, accounts};
use anyhow::{Result, ensure};
use serde_json::json;
use std::time::Instant;

const PUT_TOGETHER: usize = 10_000;
const TURN_EVENTS: u64 = 500_000;
/// The subscriptions of the server that the full one is compared with.
const FEW: usize = 10;
const MATCHED_EVENTS: u64 = 200_000;

fn subscribe(server: &Server, filters: &[String]) -> Result<()> {
    let line = |(number, filter)| {
        json!({"name": format!("s{number}"), "topic": TOPIC, "where": filter}).to_string()
    };
    let lines: Vec<String> = filters.iter().enumerate().map(line).collect();
    lines.chunks(PUT_TOGETHER).try_for_each(|some| {
        server.request("POST", "/v1/subscriptions", &some.join("\n")).map(drop)
    })
}

async fn publish_rate(server: &Server, bodies: &mut [Vec<u8>], events: u64) -> Result<f64> {
    let start = Instant::now();
    fill(server, TOPIC, bodies, events).await?;
    Ok(events as f64 / start.elapsed().as_secs_f64())
}

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## idle");
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(measure(options, targets))
}

async fn measure(options: &Options, targets: &mut Targets) -> Result<()> {
    let size = options.size_or(1_000_000);
    let accounts = Accounts::new(size);
    let (facts, mut bodies) = accounts.events();
    let subscriptions: Vec<_> = accounts.subscriptions().take(size as usize).collect();
    let filters: Vec<String> = accounts::texts(subscriptions.iter().copied()).collect();
    let (mut full, few) =
        (roomy_server(&options.tidings, None)?, roomy_server(&options.tidings, None)?);
    let mut table = Table::new(&format!("{} subscriptions", count(size)));
    let mut row = |what: &str, value: String| table.set(what, "measured", value);

    subscribe(&few, &filters[..FEW.min(filters.len())])?;
    let start = Instant::now();
    subscribe(&full, &filters)?;
    row("made, a second", rate(f64::from(size) / start.elapsed().as_secs_f64()));

    // The same events, but of accounts that nobody has subscribed to.
    let stranger = |body: &Vec<u8>| {
        String::from_utf8_lossy(body).replace(r#""account":""#, r#""account":"x"#).into_bytes()
    };
    let mut unwanted: Vec<Vec<u8>> = bodies.iter().map(stranger).collect();
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..options.rounds() {
        for (server, rates) in [&full, &few].into_iter().zip(&mut rates) {
            rates.push(publish_rate(server, &mut unwanted, TURN_EVENTS).await?);
        }
    }
    let [among_all, among_few] = rates.map(median);
    row("events that none wants, a second", rate(among_all));
    row(&format!("the same with {FEW} subscriptions"), rate(among_few));
    row("ratio", ratio(among_all / among_few));
    row(
        "events that some want, a second",
        rate(publish_rate(&full, &mut bodies, MATCHED_EVENTS).await?),
    );

    let (_, mut peak_bytes) = full.memory_bytes()?;
    let mut restarts = Vec::new();
    for _ in 0..3 {
        restarts.push(full.crash_and_restart()?.as_secs_f64());
        peak_bytes = peak_bytes.max(full.memory_bytes()?.1);
    }
    let restart_s = median(restarts);
    row("seconds from a kill until it is ready", figures(restart_s));
    row("MiB resident after that", figures(mebibytes(full.memory_bytes()?.0)));
    row("MiB resident at the most", figures(mebibytes(peak_bytes)));

    // Some subscriptions show that they kept their events through the kills, and are in force.
    fill(&full, TOPIC, &mut bodies, facts.len() as u64).await?;
    let copies = MATCHED_EVENTS / facts.len() as u64 + 1;
    let matched = facts.iter().take(20).flat_map(|event| event.brute_force(&subscriptions));
    for place in matched.map(|place| place as usize).take(100) {
        let wanted = facts
            .iter()
            .filter(|event| !event.brute_force(&subscriptions[place..=place]).is_empty())
            .count();
        let pending = number(&full, &format!("/v1/subscriptions/s{place}"), "pending")?;
        ensure!(
            pending == wanted as u64 * copies,
            "s{place} has {pending} events, and should have {copies} times {wanted}"
        );
    }
    table.print();
    targets.at_most("idle: memory at the most", mebibytes(peak_bytes), 1024.0, "MiB");
    targets.at_most("idle: ready after a kill", restart_s, 10.0, "s");
    targets.ratio(
        &format!("idle: publishing, against {FEW} subscriptions"),
        among_all / among_few,
        1.0,
    );
    Ok(())
}
