//! A keyed pattern against its filters alone. Nearly every event passes one of them, and
//! half of all events are held, which is about the worst case.

use super::engine::Running;
use super::{ORDER, PAYMENT, body, publish, unpaid};
use crate::durable::{number, roomy_server};
use crate::engines::ours::{Ours, TOPIC};
use crate::engines::{Answers, Engine};
use crate::race::{self, Runner, median};
use crate::report::{Table, Targets, count, rate, ratio};
use crate::websocket::Connection;
use crate::{Options, process};
use anyhow::{Result, ensure};
use serde_json::json;
use std::time::Instant;

/// In one pass. Their ids come round again, long after their windows have ended.
const ORDERS: u64 = 256_000;
/// How many later orders come before one's payment, and so about how many keys are armed.
const WAITING: [u64; 2] = [1_000, 100_000];
const UNPAID_ONE_IN: u64 = 100;

fn events(waiting: u64) -> Vec<Vec<u8>> {
    let pair = |order: u64| {
        let earlier = (order + ORDERS - waiting) % ORDERS;
        let kind = if earlier.is_multiple_of(UNPAID_ONE_IN) { "refusal" } else { "payment" };
        [body("order", order, 1_800_000_000_000_000), body(kind, earlier, 1_800_000_000_000_000)]
    };
    (0..ORDERS).flat_map(pair).collect()
}

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    let mut table = Table::new("events a second");
    let mut row = |what: String, [filters, pattern]: [f64; 2]| {
        table.set(&what, "filters alone", rate(filters));
        table.set(&what, "pattern", rate(pattern));
        table.set(&what, "ratio", ratio(pattern / filters));
        targets.ratio(&format!("patterns: {what}, against its filters"), pattern / filters, 0.5);
    };
    for waiting in WAITING {
        let events = events(waiting);
        row(
            format!("no server, {} keys", count(waiting)),
            with_no_server(&events, waiting, options)?,
        );
        for template in ["persistent", "volatile"].into_iter().filter(|_| !options.alone) {
            let mut rates = [0.0; 2];
            process::run_load(async |core| {
                rates = on_a_server(&events, waiting, template, core, options).await?;
                Ok(())
            })?;
            row(format!("{template} channel, {} keys", count(waiting)), rates);
        }
    }
    table.print();
    Ok(())
}

fn with_no_server(events: &[Vec<u8>], waiting: u64, options: &Options) -> Result<[f64; 2]> {
    let window_ms = waiting * 2 / 1000 + 10;
    let mut running = Running::new(&unpaid(&format!("{window_ms}ms")))?;
    for _ in 0..2 {
        running.answer(events, &mut Answers::default())?;
    }
    let due = 2 * ORDERS - window_ms * 1000 / 2;
    let (fired, expected) = (running.run.totals().fired, due.div_ceil(UNPAID_ONE_IN));
    ensure!(fired == expected, "{fired} orders were found unpaid, and {expected} were");
    let filters = Ours::build([ORDER, PAYMENT].iter())?;
    let mut runners = [Runner::new("filters", filters), Runner::new("pattern", running)];
    let rates = race::on_same(&mut runners, events, options)?;
    Ok([rates[0], rates[1]])
}

/// Each is a durable subscription with no consumer. A turn ends once it has had every event.
async fn on_a_server(
    events: &[Vec<u8>],
    waiting: u64,
    template: &str,
    core: u32,
    options: &Options,
) -> Result<[f64; 2]> {
    const PATH: &str = "/v1/subscriptions/unpaid";
    let mut sides = Vec::new();
    // Refusals make it fire, so that the number of firings doesn't depend on the server's speed.
    let pattern = format!("({ORDER}) WITHOUT ({PAYMENT}) THEN (kind = 'refusal') WITHIN 1h BY id");
    for filter in [format!("{ORDER} OR {PAYMENT} OR kind = 'refusal'"), pattern] {
        let server = roomy_server(&options.tidings, Some(core))?;
        if template == "volatile" {
            server.request(
                "PUT",
                &format!("/v1/channels/{TOPIC}"),
                r#"{"template":"volatile"}"#,
            )?;
        }
        server.request("PUT", PATH, &json!({"topic": TOPIC, "where": filter}).to_string())?;
        sides.push((Connection::open(&server).await?, server, Vec::new()));
    }
    for _ in 0..options.rounds() {
        for (has_pattern, (connection, server, rates)) in [false, true].into_iter().zip(&mut sides)
        {
            let start = Instant::now();
            publish(connection, events.iter()).await?;
            if has_pattern {
                server.request("GET", &format!("{PATH}/firing"), "")?;
            }
            rates.push(events.len() as f64 / start.elapsed().as_secs_f64());
        }
    }
    let expected = (ORDERS * u64::from(options.rounds()) - waiting) / UNPAID_ONE_IN;
    let fired = number(&sides[1].1, PATH, "pending")?;
    ensure!(fired == expected, "{fired} orders were found refused, and {expected} were");
    Ok([0, 1].map(|side| median(sides[side].2.iter().copied())))
}
