//! The `soap` workload: delivery to SOAP subscribers, against as many plain webhooks that keep order too.

use super::receiver::{self, Tally};
use super::{BODY_BYTES, CONNECTIONS};
use crate::durable::fill;
use crate::moving::load::{PATIENCE, plain_body};
use crate::race::median;
use crate::report::{Table, Targets, rate, ratio};
use crate::server::Server;
use crate::{Options, process};
use anyhow::{Result, ensure};
use serde_json::json;
use std::cell::RefCell;
use std::time::{Duration, Instant};

const EVENTS: u64 = 2000;
const KINDS: [&str; 3] = ["webhooks", "ws-eventing", "ws-notification"];

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## soap");
    process::run_load(async |core| rows(options, core, targets).await)
}

/// To the topic that has the kind's name.
fn subscribe(server: &Server, kind: &str, number: usize, to: &str) -> Result<String> {
    let to_of = |name| {
        format!(
            r#"<{name}><Address xmlns="http://www.w3.org/2005/08/addressing">{to}</Address></{name}>"#
        )
    };
    let request = match kind {
        "webhooks" => {
            let fields = json!({"topic": format!("{kind}/t"), "to": to}).to_string();
            return server.request_text("PUT", &format!("/v1/subscriptions/s{number}"), &fields);
        }
        "ws-eventing" => format!(
            r#"<Subscribe xmlns="http://schemas.xmlsoap.org/ws/2004/08/eventing"><Delivery>{}</Delivery></Subscribe>"#,
            to_of("NotifyTo")
        ),
        _ => format!(
            r#"<Subscribe xmlns="http://docs.oasis-open.org/wsn/b-2">{}</Subscribe>"#,
            to_of("ConsumerReference")
        ),
    };
    let envelope = format!(
        r#"<Envelope xmlns="http://www.w3.org/2003/05/soap-envelope"><Body>{request}</Body></Envelope>"#
    );
    server.request_text("POST", &format!("/{kind}/{kind}/t"), &envelope)
}

/// Requests a second, from the first publish until the last has arrived.
async fn turn(
    server: &Server,
    tally: &RefCell<Tally>,
    kind: &str,
    body: &[u8],
    events: u64,
) -> Result<f64> {
    let (requests, start) = (events * CONNECTIONS as u64, Instant::now());
    fill(server, &format!("{kind}/t"), &mut [body.to_vec()], events).await?;
    while tally.borrow().requests < requests {
        tokio::time::sleep(Duration::from_millis(2)).await;
        ensure!(start.elapsed() < 4 * PATIENCE, "the server has stalled");
    }
    let elapsed = start.elapsed();
    tally.take().check(events, CONNECTIONS as u64)?;
    Ok(requests as f64 / elapsed.as_secs_f64())
}

async fn rows(options: &Options, core: u32, targets: &mut Targets) -> Result<()> {
    let (address, tally) = receiver::listen().await?;
    let server = Server::serve(
        &options.tidings,
        &["--gateway=ws-eventing", "--gateway=ws-notification"],
        Some(core),
    )?;
    for (kind, number) in KINDS.iter().flat_map(|kind| (0..CONNECTIONS).map(move |it| (kind, it))) {
        subscribe(&server, kind, number, &format!("http://{address}/"))?;
    }
    let xml = format!(
        "<order>sequence{}</order>",
        r#"<item sku="a1">padding</item>"#.repeat(BODY_BYTES / 32)
    );
    let (mut table, events) = (Table::new("requests a second"), options.size_or(EVENTS));
    for (format, body) in [("JSON", plain_body(BODY_BYTES)), ("XML", xml.into())] {
        let mut turns = KINDS.map(|_| Vec::new());
        for _ in 0..=options.rounds() {
            for (kind, turns) in KINDS.iter().zip(&mut turns) {
                turns.push(turn(&server, &tally, kind, &body, events).await?);
            }
        }
        let rates = turns.map(|it| median(it[1..].iter().copied()));
        table.set(KINDS[0], format, rate(rates[0]));
        for (kind, own) in KINDS.iter().zip(rates).skip(1) {
            table.set(kind, format, format!("{}, {}", rate(own), ratio(own / rates[0])));
            targets.ratio(
                &format!("soap: {kind} of {format}, against webhooks"),
                own / rates[0],
                0.5,
            );
        }
    }
    table.print();
    Ok(())
}
