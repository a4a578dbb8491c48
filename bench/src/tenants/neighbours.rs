//! A quiet tenant's latency, alone and then beside a noisy one on the same core and channel.
//!
//! The quiet one publishes an event each millisecond, whether or not the last has arrived. A latency
//! runs from before the publish until its subscriber has the event. One that has not arrived after twice
//! the turn's length counts with the time that it has waited.

use super::costly::rich_body;
use super::make_token;
use super::noise::{NOISES, Noise, Noisy, OWN_TOPIC, QUIET_TOPIC};
use crate::Options;
use crate::durable::{fill, mebibytes};
use crate::moving::load::{self, SEQUENCE, mark, plain_body};
use crate::race::median;
use crate::report::{Table, Targets, figures};
use crate::server::Server;
use crate::websocket::Connection;
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::cell::RefCell;
use std::time::{Duration, Instant};
use tidings_event::Event;
use tidings_event::frame::DeliveryReader;
use tokio::time::{interval, timeout};

const TURN: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(1);
const BODY_BYTES: usize = 128;
/// What there is to replay.
const STORED_EVENTS: u64 = 300_000;

struct Quiet {
    publisher: Connection,
    subscriber: Connection,
}

impl Quiet {
    async fn connect(server: &Server, token: &str) -> Result<Self> {
        let open =
            async || Connection::over(load::connect(server.address).await?, Some(token)).await;
        let (publisher, mut subscriber) = (open().await?, open().await?);
        subscriber.request(&json!({"op": "subscribe", "id": 0, "topic": QUIET_TOPIC}));
        subscriber.all_answers().await?;
        Ok(Self { publisher, subscriber })
    }

    /// The median and the 99th percentile, in microseconds.
    async fn latencies(&mut self, length: Duration) -> Result<[f64; 2]> {
        let (count, sent) = (length.div_duration_f64(TICK) as usize, RefCell::new(Vec::new()));
        let publish = async {
            let mut timer = interval(TICK);
            for sequence in 0..count {
                let mut body = rich_body();
                body[SEQUENCE].copy_from_slice(&mark(sequence as u64));
                self.publisher.push_event(Event::new(QUIET_TOPIC, &body));
                timer.tick().await;
                sent.borrow_mut().push(Instant::now());
                load::Publisher::write(&mut self.publisher).await?;
            }
            self.publisher.all_answers().await
        };
        let mut latencies = Vec::new();
        let receive = async {
            while latencies.len() < count {
                let each = |delivery: &[u8]| {
                    for delivered in DeliveryReader::new(delivery)? {
                        let at = latencies.len();
                        let is_next = delivered?.event.body[SEQUENCE] == mark(at as u64);
                        ensure!(is_next, "an event is lost or out of order");
                        latencies.push(sent.borrow()[at].elapsed().as_secs_f64() * 1e6);
                    }
                    Ok(())
                };
                self.subscriber.receive(each).await?;
            }
            Ok(())
        };
        let start = Instant::now();
        match timeout(length * 2, async { tokio::try_join!(publish, receive) }).await {
            Ok(outcome) => drop(outcome?),
            Err(_) => ensure!(!latencies.is_empty(), "the server has stalled"),
        }
        let waited = |at: usize| (start + TICK * at as u32).elapsed().as_secs_f64() * 1e6;
        latencies.extend((latencies.len()..count).map(waited));
        latencies.sort_by(f64::total_cmp);
        Ok([latencies[count / 2], latencies[count * 99 / 100]])
    }
}

/// One round's latencies, the share of its core that the server used during the noise, and its memory.
struct Round {
    alone: [f64; 2],
    beside: [f64; 2],
    busy: f64,
    peak_bytes: u64,
}

async fn round(
    noise: Noise,
    connections: u64,
    costliest: &[String],
    channel: &str,
    options: &Options,
    core: u32,
) -> Result<Round> {
    let server = Server::guarded(&options.tidings, core)?;
    server.request("PUT", "/v1/channels/**", channel)?;
    let token = |name: &str, readable: &[&str]| {
        let readable: Vec<_> = readable.iter().map(|topic| json!({"topic": topic})).collect();
        let settings = json!({"name": name, "publish": [{"topic": name}], "subscribe": readable});
        make_token(&server, &settings)
    };
    if noise == Noise::Replays {
        fill(&server, OWN_TOPIC, &mut [plain_body(BODY_BYTES)], STORED_EVENTS).await?;
    }
    let mut quiet = Quiet::connect(&server, &token(QUIET_TOPIC, &[QUIET_TOPIC])?).await?;
    let token = token(OWN_TOPIC, &[OWN_TOPIC, QUIET_TOPIC])?;
    let noisy = Noisy { address: server.address, token, connections, costliest: costliest.into() };
    let length = options.turn(TURN);
    let alone = quiet.latencies(length / 2).await?;
    let running = noisy.start(noise).await;
    let (start, before) = (Instant::now(), server.cpu_time()?);
    let beside = quiet.latencies(length).await?;
    let busy = (server.cpu_time()? - before).div_duration_f64(start.elapsed());
    running.stop()?;
    Ok(Round { alone, beside, busy, peak_bytes: server.memory_bytes()?.1 })
}

pub async fn measure(
    options: &Options,
    costliest: &[String],
    core: u32,
    targets: &mut Targets,
) -> Result<()> {
    let mut table = Table::new("latency, µs");
    for (name, noise, connections) in NOISES {
        let connections = if connections == 0 { 0 } else { options.size_or(connections) };
        for (kind, channel) in [("persistent", "{}"), ("volatile", r#"{"template":"volatile"}"#)] {
            let (name, mut rounds) = (format!("{name}, {kind}"), Vec::new());
            if !name.contains(&options.rows) {
                continue;
            }
            for _ in 0..options.rounds.unwrap_or(3) {
                rounds.push(
                    round(noise, connections, costliest, channel, options, core)
                        .await
                        .context(name.clone())?,
                );
            }
            table.set(&name, "connections", connections);
            let middle = |of: &dyn Fn(&Round) -> f64| median(rounds.iter().map(of));
            for (at, rank) in ["median", "p99"].into_iter().enumerate() {
                table.set(&name, &format!("{rank} alone"), figures(middle(&|it| it.alone[at])));
                table.set(&name, &format!("{rank} beside"), figures(middle(&|it| it.beside[at])));
                let growth = middle(&|it| it.beside[at] / it.alone[at]);
                targets.at_most(&format!("neighbours, {name}: {rank}"), growth, 2.0, "x");
            }
            table.set(&name, "server busy, %", figures(middle(&|it| it.busy * 100.0)));
            table.set(&name, "MiB at the most", figures(middle(&|it| mebibytes(it.peak_bytes))));
        }
    }
    table.print();
    Ok(())
}
