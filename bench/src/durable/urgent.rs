//! The `urgent` workload: bulk events come twice as fast as a subscriber handles them, and an urgent
//! one comes now and then. A delay runs from before the publish until the subscriber gets to the event.

use super::{BODY_BYTES, Reader, mebibytes, roomy_server};
use crate::engines::ours::TOPIC;
use crate::moving::load::{PATIENCE, SEQUENCE, mark, plain_body};
use crate::race::median;
use crate::report::{Table, Targets, figures};
use crate::server::Server;
use crate::websocket::Connection;
use crate::{Options, process};
use anyhow::{Context, Result, ensure};
use std::cell::RefCell;
use std::time::{Duration, Instant};
use tidings_event::{AttributesBuf, Event};
use tokio::time::{interval, sleep_until, timeout};

const ALL_BULK_EVENTS: u64 = 400_000;
/// At each tick, this many bulk events are published, and one urgent one.
const TICK: Duration = Duration::from_millis(5);
const BULK_EVENTS: usize = 500;
/// What the subscriber spends on an event.
const HANDLING: Duration = Duration::from_micros(20);
const WINDOW: usize = 1000;

/// When each tick's events were published.
type Ticks = RefCell<Vec<Instant>>;

async fn publish(server: &Server, ticks: &Ticks, count: usize) -> Result<()> {
    let (mut connection, mut body) = (Connection::open(server).await?, plain_body(BODY_BYTES));
    let (mut timer, mut urgent) = (interval(TICK), AttributesBuf::default());
    urgent.set_text("priority", "urgent");
    for tick in 0..count {
        timer.tick().await;
        ticks.borrow_mut().push(Instant::now());
        for sequence in tick * BULK_EVENTS..(tick + 1) * BULK_EVENTS {
            body[SEQUENCE].copy_from_slice(&mark(sequence as u64));
            connection.push_event(Event::new(TOPIC, &body));
        }
        connection.publish();
        body[SEQUENCE].copy_from_slice(&mark(tick as u64));
        connection
            .push_event(Event { attributes: urgent.as_attributes(), ..Event::new(TOPIC, &body) });
        connection.publish();
        connection.flush().await?;
    }
    connection.all_answers().await
}

/// The delays of bulk and of urgent events, in milliseconds, until the last urgent one has come. Bulk
/// events that are still waiting then would only raise their median.
async fn handle(mut reader: Reader, ticks: &Ticks, count: usize) -> Result<[Vec<f64>; 2]> {
    let (mut delays, mut busy_until) = ([Vec::new(), Vec::new()], Instant::now());
    while delays[1].len() < count {
        let read = reader.read(|event| {
            let is_urgent = event.attributes.get("priority").is_some();
            let delays = &mut delays[usize::from(is_urgent)];
            ensure!(
                event.body[SEQUENCE] == mark(delays.len() as u64),
                "an event is lost or out of order"
            );
            busy_until = busy_until.max(Instant::now()) + HANDLING;
            let published = ticks.borrow()[delays.len() / if is_urgent { 1 } else { BULK_EVENTS }];
            delays.push((busy_until - published).as_secs_f64() * 1e3);
            Ok(())
        });
        timeout(PATIENCE, read).await.context("the server has stalled, or has lost events")??;
        sleep_until(busy_until.into()).await;
    }
    Ok(delays)
}

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## urgent");
    process::run_load(async |core| measure(options, core, targets).await)
}

async fn measure(options: &Options, core: u32, targets: &mut Targets) -> Result<()> {
    let count = (options.size_or(ALL_BULK_EVENTS) as usize).div_ceil(BULK_EVENTS);
    let mut table = Table::new("median delay, ms");
    for (kind, receive_bytes) in
        [("durable", None), ("live", None), ("live, 128 KiB buffer", Some(128 << 10))]
    {
        let (mut medians, mut peak_bytes) = ([Vec::new(), Vec::new()], 0);
        for _ in 0..3 {
            let (server, ticks) = (roomy_server(&options.tidings, Some(core))?, Ticks::default());
            let reader = if kind != "durable" {
                Reader::live(&server, receive_bytes).await?
            } else {
                server.request("PUT", "/v1/subscriptions/slow", "")?;
                Reader::durable(&server, "slow", WINDOW).await?
            };
            let ((), delays) =
                tokio::try_join!(publish(&server, &ticks, count), handle(reader, &ticks, count))?;
            medians
                .iter_mut()
                .zip(delays)
                .for_each(|(medians, delays)| medians.push(median(delays)));
            peak_bytes = peak_bytes.max(server.memory_bytes()?.1);
        }
        let [bulk_ms, urgent_ms] = medians.map(median);
        table.set(kind, "bulk", figures(bulk_ms));
        table.set(kind, "urgent", figures(urgent_ms));
        table.set(kind, "MiB resident at the most", figures(mebibytes(peak_bytes)));
        targets.at_most(
            &format!("urgent, {kind}: delay against the bulk's"),
            urgent_ms / bulk_ms * 100.0,
            10.0,
            "%",
        );
    }
    table.print();
    Ok(())
}
