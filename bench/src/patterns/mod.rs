//! The `patterns` workload: orders, nearly all of which are paid in time.

mod engine;
pub mod keys;
mod rate;
mod timers;

use crate::Options;
use crate::durable::BATCHES_IN_FLIGHT;
use crate::engines::ours::TOPIC;
use crate::moving::load::WRITE_EVENTS;
use crate::report::Targets;
use crate::websocket::{Connection, unasked};
use anyhow::Result;
use tidings_event::Event;

const ORDER: &str = "kind = 'order'";
const PAYMENT: &str = "kind = 'payment'";

fn unpaid(window: &str) -> String {
    format!("({ORDER}) WITHOUT ({PAYMENT}) WITHIN {window} BY id")
}

/// An order or a payment, of 200 to 260 bytes. `at_us` is its time of occurrence.
fn body(kind: &str, number: u64, at_us: i64) -> Vec<u8> {
    // Ids don't come in order, and neither do their places in any table.
    let (id, mut random) = (number * 2_654_435_761 % (1 << 40), fastrand::Rng::with_seed(number));
    let (customer, cents, items) =
        (random.u32(..1_000_000), random.u32(100..100_000), random.u8(1..9));
    let note = "x".repeat(random.usize(..64));
    let (seconds, micros) = (at_us / 1_000_000, at_us % 1_000_000);
    format!(
        r#"{{"kind":"{kind}","id":"ord-{id:010x}","at":{seconds}.{micros:06},"customer":"cus-{customer:06}","total":{}.{:02},"currency":"EUR","items":{items},"region":"eu-west","channel":"web","method":"card","note":"{note}"}}"#,
        cents / 100,
        cents % 100
    )
    .into_bytes()
}

/// Publishes in batches, and waits for all the answers.
async fn publish(
    connection: &mut Connection,
    bodies: impl Iterator<Item = impl AsRef<[u8]>>,
) -> Result<()> {
    let mut bodies = bodies.peekable();
    while bodies.peek().is_some() {
        for body in bodies.by_ref().take(WRITE_EVENTS as usize) {
            connection.push_event(Event::new(TOPIC, body.as_ref()));
        }
        connection.publish();
        connection.flush().await?;
        while connection.unanswered >= BATCHES_IN_FLIGHT {
            connection.receive(unasked).await?;
        }
    }
    connection.all_answers().await
}

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## patterns");
    rate::run(options, targets)?;
    if options.alone {
        return Ok(());
    }
    keys::run(options, targets)?;
    timers::run(options, targets)
}
