//! The `synced` workload: publishes that are each answered only after a sync, against Redis streams
//! with `appendfsync always`. Every publish is one event, in a message of its own with its own answer.

use super::{BODY_BYTES, number, redis, roomy_server};
use crate::engines::ours::TOPIC;
use crate::moving::load::{PATIENCE, plain_body};
use crate::moving::mqtt;
use crate::race::median;
use crate::report::{Table, Targets, figures, rate, ratio};
use crate::server::{self, Server};
use crate::{Options, process, websocket};
use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use std::time::{Duration, Instant};
use tidings_event::Event;
use tokio::time::timeout;

const TURN: Duration = Duration::from_millis(1200);
const IN_FLIGHT: u64 = 256;
/// Redis reads little from one connection before it syncs, so it also gets to race on several.
const CONNECTIONS: [usize; 3] = [1, 4, 16];

enum Client {
    WebSocket(websocket::Connection),
    Mqtt(mqtt::Connection),
    Redis(redis::Connection),
}

impl Client {
    fn unanswered(&self) -> usize {
        match self {
            Self::WebSocket(connection) => connection.unanswered,
            Self::Mqtt(connection) => connection.unanswered,
            Self::Redis(connection) => connection.unanswered,
        }
    }

    /// Sends `count` publishes, and waits for some answers.
    async fn exchange(&mut self, body: &[u8], count: usize) -> Result<()> {
        match self {
            Self::Mqtt(connection) => {
                (0..count).for_each(|_| connection.add(TOPIC, body));
                connection.exchange().await
            }
            Self::WebSocket(connection) => {
                for _ in 0..count {
                    connection.push_event(Event::new(TOPIC, body));
                    connection.publish();
                }
                connection.flush().await?;
                connection.receive(websocket::unasked).await
            }
            Self::Redis(connection) => {
                (0..count).for_each(|_| connection.add(body));
                connection.exchange().await
            }
        }
    }

    /// Keeps `window` publishes in flight until `end`, and gives how many were answered.
    async fn publish(&mut self, window: usize, end: Instant) -> Result<u64> {
        let (body, mut sent) = (plain_body(BODY_BYTES), 0);
        loop {
            let count = if Instant::now() < end { window - self.unanswered() } else { 0 };
            if count + self.unanswered() == 0 {
                return Ok(sent);
            }
            self.exchange(&body, count).await?;
            sent += count as u64;
        }
    }
}

struct Racer {
    server: Server,
    clients: Vec<Client>,
    answered: u64,
    /// For each turn, publishes a second and the server's nanoseconds for each.
    turns: Vec<(f64, f64)>,
}

impl Racer {
    async fn turn(&mut self, length: Duration, in_flight: usize) -> Result<()> {
        let (start, cpu_before, window) =
            (Instant::now(), self.server.cpu_time()?, in_flight.div_ceil(self.clients.len()));
        let all = try_join_all(
            self.clients.iter_mut().map(|client| client.publish(window, start + length)),
        );
        let answered: u64 =
            timeout(length + PATIENCE, all).await.context("the server has stalled")??.iter().sum();
        let (elapsed, cpu) = (start.elapsed(), self.server.cpu_time()? - cpu_before);
        self.answered += answered;
        self.turns.push((
            answered as f64 / elapsed.as_secs_f64(),
            cpu.as_nanos() as f64 / answered as f64,
        ));
        Ok(())
    }

    /// The medians, once the server has shown that it holds all that it answered.
    async fn result(self) -> Result<(f64, f64)> {
        let held = match self.clients[0] {
            Client::WebSocket(_) | Client::Mqtt(_) => {
                number(&self.server, "/v1/channels/**", "events")?
            }
            Client::Redis(_) => {
                redis::Connection::open(self.server.address).await?.stream_length().await?
            }
        };
        ensure!(
            held == self.answered,
            "a server answered {} publishes, and holds {held}",
            self.answered
        );
        // The first turn only lets buffers and files grow to their working size.
        let turns = &self.turns[1..];
        Ok((median(turns.iter().map(|turn| turn.0)), median(turns.iter().map(|turn| turn.1))))
    }
}

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## synced");
    process::run_load(async |core| rows(options, core, targets).await)
}

async fn rows(options: &Options, core: u32, targets: &mut Targets) -> Result<()> {
    let (peer, mut table, mut bests) =
        (server::version("redis-server")?, Table::new("connections"), [0.0; 3]);
    let (mut racers, in_flight) = (Vec::new(), options.size_or(IN_FLIGHT) as usize);
    for connections in
        CONNECTIONS.into_iter().filter(|count| count.to_string().contains(&options.rows))
    {
        for side in 0..if options.alone { 1 } else { 3 } {
            let server = if side < 2 {
                roomy_server(&options.tidings, Some(core))?
            } else {
                Server::redis(core)?
            };
            let mut clients = Vec::new();
            for _ in 0..connections {
                clients.push(match side {
                    0 => Client::Mqtt(mqtt::Connection::open(&server).await?),
                    1 => Client::WebSocket(websocket::Connection::open(&server).await?),
                    _ => Client::Redis(redis::Connection::open(server.address).await?),
                });
            }
            racers.push((side, Racer { server, clients, answered: 0, turns: Vec::new() }));
        }
    }
    for _ in 0..=options.rounds() {
        for (_, racer) in &mut racers {
            racer.turn(options.turn(TURN), in_flight).await?;
        }
    }
    let mut ours = 0.0;
    for (side, racer) in racers {
        let (row, name) = (racer.clients.len().to_string(), ["MQTT", "WebSocket", &peer][side]);
        let (per_second, cpu_ns) = racer.result().await?;
        table.set(&row, name, rate(per_second));
        table.set(&row, &format!("CPU ns, {name}"), figures(cpu_ns));
        bests[side] = per_second.max(bests[side]);
        match side {
            0 => ours = per_second,
            1 => {}
            _ => table.set(&row, "ratio, MQTT", ratio(ours / per_second)),
        }
    }
    table.print();
    println!(
        "\nPublishes of {BODY_BYTES} B a second, with {in_flight} in flight over all connections."
    );
    if !options.alone {
        targets.ratio("synced: MQTT's best row against Redis's best", bests[0] / bests[2], 3.0);
    }
    Ok(())
}
