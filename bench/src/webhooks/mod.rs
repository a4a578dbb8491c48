//! The `webhooks` workload: signed, durable webhooks against `wrk`, which sends one of those very
//! requests again and again from the same core. And the same beside a thousand dead endpoints.

pub mod receiver;
pub mod soap;

use crate::durable::{fill, mebibytes, number, roomy_server};
use crate::moving::load::{PATIENCE, plain_body};
use crate::race::median;
use crate::report::{Table, Targets, figures, rate, ratio};
use crate::server::Server;
use crate::{Options, process};
use anyhow::{Context, Result, ensure};
use receiver::Tally;
use serde_json::json;
use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

const EVENTS: u64 = 100_000;
const BODY_BYTES: usize = 256;
const CONNECTIONS: usize = 64;
const DEAD: usize = 1000;
/// Each turn also publishes so many events on this topic.
const OTHER: &str = "other";
const OTHER_EVENTS: u64 = 1000;
const SECRET: &str = "whsec_dGhlLWJlbmNobWFya3Mtb3duLXNlY3JldC0wMTIzNDU=";

/// For each turn, requests a second, and the sender's microseconds for each.
type Turns = Vec<(f64, f64)>;

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## webhooks");
    process::run_load(async |core| rows(options, core, targets).await)
}

/// The healthy subscription is on the topic `t`. Dead ones there have each of its events queued too.
fn sender(
    options: &Options,
    core: u32,
    healthy: SocketAddr,
    (dead, dead_topic): (&[SocketAddr], &str),
) -> Result<Server> {
    let server = roomy_server(&options.tidings, Some(core))?;
    let line = |(name, to): (String, &SocketAddr)| {
        let (to, topic) =
            (format!("http://{to}/{name}"), if name == "healthy" { "t" } else { dead_topic });
        json!({"name": name, "topic": topic, "to": to, "secret": SECRET, "concurrency": CONNECTIONS})
            .to_string()
            + "\n"
    };
    let dead = (0..DEAD).map(|n| format!("dead{n}")).zip(dead.iter().cycle());
    let lines: String = dead.chain([("healthy".into(), &healthy)]).map(line).collect();
    server.request("POST", "/v1/subscriptions", &lines)?;
    Ok(server)
}

/// From the first publish until the last event has arrived. Its acknowledgement is checked after.
async fn turn(server: &Server, tally: &RefCell<Tally>, events: u64) -> Result<(f64, f64)> {
    let acknowledged = || number(server, "/v1/subscriptions/healthy", "acknowledged");
    tally.take();
    let (before, cpu_before, start) = (acknowledged()?, server.cpu_time()?, Instant::now());
    fill(server, OTHER, &mut [plain_body(BODY_BYTES)], OTHER_EVENTS).await?;
    fill(server, "t", &mut [plain_body(BODY_BYTES)], events).await?;
    let wait = async || {
        tokio::time::sleep(Duration::from_millis(2)).await;
        (start.elapsed() < 4 * PATIENCE).then_some(()).context("the server has stalled")
    };
    while tally.borrow().requests < events {
        wait().await?;
    }
    let (elapsed, cpu) = (start.elapsed(), server.cpu_time()? - cpu_before);
    while acknowledged()? < before + events {
        wait().await?;
    }
    tally.borrow().check(events, 1)?;
    Ok((events as f64 / elapsed.as_secs_f64(), cpu.as_micros() as f64 / events as f64))
}

async fn wrk(core: u32, address: SocketAddr, request: &str) -> Result<f64> {
    ensure!(request.contains("webhook-signature: v1,"), "a webhook was not signed");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/webhook.lua");
    let (head, body) = request.split_once("\r\n\r\n").context("no body")?;
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    let headers = headers.filter(|(name, _)| !["host", "content-length"].contains(name));
    let headers: String =
        headers.map(|(name, value)| format!("wrk.headers[{name:?}] = {value:?}\n")).collect();
    std::fs::write(&script, format!("wrk.method = \"POST\"\nwrk.body = {body:?}\n{headers}"))?;
    let mut command = Command::new("taskset");
    command.args([
        "-c",
        &core.to_string(),
        "wrk",
        "-t1",
        &format!("-c{CONNECTIONS}"),
        "-d2s",
        "-s",
    ]);
    command.arg(script).arg(format!("http://{address}/healthy"));
    let output = tokio::task::spawn_blocking(move || command.output()).await??;
    let text = String::from_utf8_lossy(&output.stdout);
    let rate =
        text.lines().find_map(|line| line.strip_prefix("Requests/sec:")?.trim().parse().ok());
    rate.filter(|_| !text.contains("errors")).with_context(|| format!("wrk said: {output:?}"))
}

async fn rows(options: &Options, core: u32, targets: &mut Targets) -> Result<()> {
    let (address, tally) = receiver::listen().await?;
    let refusing = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let mut senders =
        vec![("Tidings".to_owned(), sender(options, core, address, (&[], ""))?, Turns::new())];
    if !options.alone {
        let dead = [refusing, receiver::stall().await?];
        for (topic, whose) in [(OTHER, "events of their own"), ("t", "all the same events")] {
            let server = sender(options, core, address, (&dead, topic))?;
            senders.push((
                format!("with 1,000 dead endpoints that get {whose}"),
                server,
                Turns::new(),
            ));
        }
    }
    let (events, mut peer) = (options.size_or(EVENTS), Vec::new());
    for _ in 0..=options.rounds() {
        for (_, server, turns) in &mut senders {
            turns.push(turn(server, &tally, events).await?);
        }
        let sample = tally.take().sample.context("no request came")?;
        if !options.alone {
            peer.push(wrk(core, address, &sample).await?);
        }
    }
    let (mut table, mut rates) = (Table::new("sender"), Vec::new());
    for (name, server, turns) in &senders {
        // The first turn only opens connections, and lets files grow.
        let [per_second, cpu_us] = [|it: &(f64, f64)| it.0, |it: &(f64, f64)| it.1]
            .map(|part| median(turns[1..].iter().map(part)));
        table.set(name, "requests a second", rate(per_second));
        table.set(name, "CPU µs for each", figures(cpu_us));
        table.set(name, "peak MiB", figures(mebibytes(server.memory_bytes()?.1)));
        rates.push(per_second);
    }
    if let [alone, ref others @ ..] = rates[..]
        && !others.is_empty()
    {
        let peer = median(peer[1..].iter().copied());
        table.set("wrk", "requests a second", rate(peer));
        table.set(&senders[0].0, "ratio", ratio(alone / peer));
        targets.ratio("webhooks: signed and durable, against wrk", alone / peer, 0.5);
        for ((name, ..), per_second) in senders[1..].iter().zip(others) {
            table.set(name, "ratio", ratio(per_second / alone));
            targets.ratio(&format!("webhooks: {name}"), per_second / alone, 0.9);
        }
    }
    table.print();
    Ok(())
}
