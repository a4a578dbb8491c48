//! A million deadlines in one second, on a server with one core, while a publisher goes on.
//!
//! No publisher could arm so many in a second, so the pattern goes by times that the orders state.

use super::{body, publish, unpaid};
use crate::durable::{mebibytes, number, roomy_server};
use crate::engines::ours::TOPIC;
use crate::moving::load::PATIENCE;
use crate::report::{Table, Targets, count, figures, rate};
use crate::server::Server;
use crate::websocket::Connection;
use crate::{Options, process};
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::cell::Cell;
use std::time::{Duration, Instant, SystemTime};
use tidings_event::frame::DeliveryReader;
use tokio::time::{sleep, timeout};

const PATH: &str = "/v1/subscriptions/unpaid";
const TOLERANCE_S: i64 = 10;
/// Long enough for the server to have finished arming.
const WINDOW_S: i64 = 12;
/// The other publisher sends so many payments, waits for the answer, and rests until its next turn.
const OTHER_EVENTS: u64 = 100;
const OTHER_EVERY: Duration = Duration::from_millis(10);

fn now_us() -> Result<i64> {
    Ok(SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?.as_micros() as i64)
}

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    let size = options.size_or(1_000_000);
    let mut table = Table::new(&format!("{} timers", count(size)));
    process::run_load(async |core| {
        for (name, is_live) in [("durable, recorded", false), ("live, received", true)] {
            let server = roomy_server(&options.tidings, Some(core))?;
            let (seconds, answers) = measure(&server, size, is_live).await?;
            let slowest = answers.iter().max().context("nothing was published meanwhile")?;
            table.set(name, "seconds from the first deadline to the last firing", figures(seconds));
            let published = answers.len() as f64 * OTHER_EVENTS as f64 / seconds;
            table.set(name, "published a second meanwhile", rate(published));
            table.set(name, "slowest answer, ms", figures(slowest.as_secs_f64() * 1e3));
            table.set(
                name,
                "MiB resident at the most",
                figures(mebibytes(server.memory_bytes()?.1)),
            );
            targets.at_most(&format!("patterns: timers, {name}"), seconds, 5.0, "s");
        }
        Ok(())
    })?;
    table.print();
    Ok(())
}

/// Gives the seconds until all have fired, and how long each other publish meanwhile took.
async fn measure(server: &Server, size: u64, is_live: bool) -> Result<(f64, Vec<Duration>)> {
    let mut fields = json!({
        "topic": TOPIC, "where": unpaid(&format!("{WINDOW_S}s")), "time": "at", "tolerance": format!("{TOLERANCE_S}s"),
    });
    let mut subscriber = Connection::open(server).await?;
    if is_live {
        (fields["op"], fields["id"]) = (json!("subscribe"), json!(0));
        subscriber.request(&fields);
        subscriber.all_answers().await?;
    } else {
        server.request("PUT", PATH, &fields.to_string())?;
    }
    // They may come that much early, which leaves the more time to publish them.
    let first_us = now_us()? + (TOLERANCE_S - 1) * 1_000_000;
    let mut publisher = Connection::open(server).await?;
    let order = |number: u64| body("order", number, first_us + (number * 999_999 / size) as i64);
    publish(&mut publisher, (0..size).map(order)).await?;
    ensure!(now_us()? < first_us + TOLERANCE_S * 1_000_000, "publishing took too long");
    let due_us = first_us + (TOLERANCE_S + WINDOW_S) * 1_000_000;
    sleep(Duration::from_micros((due_us - now_us()?).try_into().context("arming took too long")?))
        .await;

    let (is_done, mut answers) = (Cell::new(false), Vec::new());
    let others = async {
        while !is_done.get() {
            let (start, at_us) = (Instant::now(), now_us()?);
            publish(&mut publisher, (0..OTHER_EVENTS).map(|it| body("payment", size + it, at_us)))
                .await?;
            answers.push(start.elapsed());
            sleep(OTHER_EVERY.saturating_sub(start.elapsed())).await;
        }
        anyhow::Ok(())
    };
    let firings = async {
        let mut fired = 0;
        while fired < size && is_live {
            let counted = |delivery: &[u8]| {
                DeliveryReader::new(delivery)?.try_for_each(|delivered| {
                    ensure!(delivered?.event.topic == TOPIC, "a gap came");
                    fired += 1;
                    Ok(())
                })
            };
            subscriber.receive(counted).await?;
        }
        while fired < size {
            sleep(Duration::from_millis(100)).await;
            fired = server.metric("pattern_firings_total")?;
        }
        // That is answered once they are all on the disk.
        ensure!(is_live || number(server, PATH, "pending")? == size, "not all were recorded");
        is_done.set(true);
        now_us()
    };
    let both = timeout(PATIENCE, async { tokio::try_join!(others, firings) });
    let ((), end_us) = both.await.context("not all timers fired")??;
    Ok(((end_us - due_us) as f64 / 1e6, answers))
}
