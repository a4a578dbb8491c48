//! The `plugins` workload: what a plug-in that reads each event and lets it pass adds to the server's time.

use crate::durable::{fill, mebibytes, number, roomy_server};
use crate::moving::load::plain_body;
use crate::race::median;
use crate::report::{Table, Targets, figures};
use crate::server::Server;
use crate::{Options, process};
use anyhow::{Result, ensure};
use std::time::Duration;

const EVENTS: u64 = 200_000;
const BODY_BYTES: usize = 256;
const CODE: &str = r#"(module
    (import "tidings" "read" (func $read (param i32 i32 i32 i32 i32) (result i32)))
    (memory (export "memory") 1)
    (func (export "on_event")
        (if (i32.ne (call $read (i32.const 1) (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 1024)) (i32.const 256))
            (then unreachable))))"#;

/// The server's microseconds for each event, until the topic's subscription has republished them all, if it has one.
async fn turn(server: &Server, topic: &str, events: u64) -> Result<f64> {
    let cpu_before = server.cpu_time()?;
    fill(server, topic, &mut [plain_body(BODY_BYTES)], events).await?;
    while topic.starts_with("out")
        && number(server, &format!("/v1/subscriptions/{topic}"), "pending")? > 0
    {
        // The server counts the backlog for each answer, so a longer one is asked about less often.
        tokio::time::sleep(Duration::from_micros(events / 2)).await;
    }
    Ok((server.cpu_time()? - cpu_before).as_secs_f64() * 1e6 / events as f64)
}

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## plugins");
    let events = options.size_or(EVENTS);
    process::run_load(async |core| {
        let (server, mut table) =
            (roomy_server(&options.tidings, Some(core))?, Table::new("µs for an event"));
        server.request("PUT", "/v1/plugins/pass", CODE)?;
        server.request("PUT", "/v1/channels/in", "{}")?;
        server.request("PUT", "/v1/channels/in-plugged", r#"{"plugin": "pass"}"#)?;
        server.request("PUT", "/v1/subscriptions/out", r#"{"topic": "out", "to": "topic:end"}"#)?;
        server.request(
            "PUT",
            "/v1/subscriptions/out-plugged",
            r#"{"topic": "out-plugged", "to": "topic:end", "plugin": "pass"}"#,
        )?;
        for (place, topic) in [("on a channel", "in"), ("on a subscription", "out")] {
            let (mut plain, mut plugged) = (Vec::new(), Vec::new());
            for _ in 0..options.rounds() {
                plain.push(turn(&server, topic, events).await?);
                plugged.push(turn(&server, &format!("{topic}-plugged"), events).await?);
            }
            let (plain, plugged) = (median(plain), median(plugged));
            table.set(place, "without", figures(plain));
            table.set(place, "with", figures(plugged));
            targets.at_most(&format!("What a plug-in adds {place}"), plugged - plain, 5.0, "µs");
        }
        ensure!(server.metric("plugin_failures_total")? == 0, "the plug-in failed");
        table.print();
        println!("\nResident at the most: {} MiB.", figures(mebibytes(server.memory_bytes()?.1)));
        Ok(())
    })
}
