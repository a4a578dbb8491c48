//! The `connections` workload: what an idle connection adds to a server's resident memory. Each has
//! subscribed to a topic of its own.

use super::entrant::Entrant::{self, Mosquitto, NatsServer, Persistent};
use super::entrant::Protocol::{self, Mqtt, Nats, WebSocket};
use super::load::{self, Subscriber};
use super::{mqtt, nats};
use crate::report::{Table, Targets, count, figures};
use crate::server::Server;
use crate::{Options, process, websocket};
use anyhow::{Result, ensure};
use std::any::Any;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const CONNECTIONS: u32 = 10_000;
/// These are not counted, so that neither is what a server sets up once.
const FIRST: u32 = 100;
/// For an allocator to give back what the handshakes took.
const REST: Duration = Duration::from_secs(2);

/// With no protocol, it is a stream of server-sent events.
async fn subscribe(
    server: &Server,
    protocol: Option<Protocol>,
    topic: &str,
) -> Result<Box<dyn Any>> {
    Ok(match protocol {
        Some(Nats) => Box::new(nats::Connection::connect(server, topic, &[]).await?),
        Some(Mqtt) => Box::new(mqtt::Connection::connect(server, topic, &[]).await?),
        Some(WebSocket) => Box::new(websocket::Connection::connect(server, topic, &[]).await?),
        None => {
            let (mut stream, mut answer) =
                (load::connect(server.address).await?, Vec::with_capacity(1024));
            let request = format!(
                "GET /v1/events?topic={topic} HTTP/1.1\r\nHost: localhost\r\nAccept: text/event-stream\r\n\r\n"
            );
            stream.write_all(request.as_bytes()).await?;
            stream.read_buf(&mut answer).await?;
            ensure!(answer.starts_with(b"HTTP/1.1 200"), "a stream got {}", answer.escape_ascii());
            Box::new(stream)
        }
    })
}

async fn kibibytes_each(server: &Server, protocol: Option<Protocol>, count: u32) -> Result<f64> {
    let (mut all, mut resident) = (Vec::new(), Vec::new());
    for numbers in [0..FIRST, FIRST..FIRST + count] {
        for number in numbers {
            all.push(subscribe(server, protocol, &format!("device{number}")).await?);
        }
        tokio::time::sleep(REST).await;
        resident.push(server.memory_bytes()?.0 as f64);
    }
    Ok((resident[1] - resident[0]) / 1024.0 / f64::from(count))
}

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## connections");
    let rows: [(Entrant, bool, f64); 6] = [
        (Persistent(Mqtt), false, 4.0),
        (Persistent(Nats), false, 4.0),
        (Persistent(WebSocket), false, 16.0),
        (Persistent(WebSocket), true, 16.0),
        (Mosquitto, false, 0.0),
        (NatsServer, false, 0.0),
    ];
    let (size, mut table) = (options.size_or(CONNECTIONS), Table::new("server"));
    process::run_load(async |core| {
        for (entrant, is_http, most) in
            rows.into_iter().filter(|row| !options.alone || !row.0.is_peer())
        {
            let name = if is_http {
                "Tidings, server-sent events".into()
            } else {
                entrant.name()?.replace(", default channel", "")
            };
            if name.contains(&options.rows) {
                let (server, protocol) =
                    (entrant.serve(options, Some(core))?, (!is_http).then_some(entrant.protocol()));
                let each = kibibytes_each(&server, protocol, size).await?;
                table.set(&name, "KiB for each", figures(each));
                if !entrant.is_peer() {
                    targets.at_most(
                        &format!("connections: an idle one, {name}"),
                        each,
                        most,
                        "KiB",
                    );
                }
            }
        }
        Ok(())
    })?;
    table.print();
    println!("\nAmong {} connections.", count(size));
    Ok(())
}
