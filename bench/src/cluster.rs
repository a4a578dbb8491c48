//! The `cluster` workload: durable publishes against `COPY` into the same PostgreSQL, where a placed
//! channel is written, the shares of three nodes, and the time until a dead node's work resumes. All of it shares the machine's cores.

use crate::durable::{fill, number};
use crate::moving::load::{PATIENCE, plain_body};
use crate::race::median;
use crate::report::{Table, Targets, count, figures, rate, ratio};
use crate::server::{self, Server};
use crate::webhooks::receiver;
use crate::{Options, process};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// The bodies of one turn have so much in all.
const TURN_BYTES: usize = 64 << 20;
const SUBSCRIPTIONS: u64 = 3000;
const EVENTS_EACH: u64 = 10;
const POLL: Duration = Duration::from_millis(5);

struct Database(Server);

impl Database {
    fn url(&self, name: &str) -> String {
        format!("postgres://tidings@{}/{name}?sslmode=disable", self.0.address)
    }

    fn sql(&self, text: &str, input: &[u8]) -> Result<()> {
        let mut psql = Command::new("taskset");
        let cores = Vec::from_iter(process::cores()?.iter().map(u32::to_string)).join(",");
        let mut child = psql
            .args(["-c", &cores, "psql", "-Xq", "-c", text, &self.url("postgres")])
            .stdin(Stdio::piped())
            .spawn()?;
        child.stdin.take().context("no pipe")?.write_all(input)?;
        child.wait()?.success().then_some(()).with_context(|| format!("{text} failed"))
    }

    /// All that it has written to its write-ahead log.
    fn written_bytes(&self) -> Result<f64> {
        let (sql, url) = ("SELECT pg_current_wal_lsn() - '0/0'", self.url("postgres"));
        let answer = Command::new("psql").args(["-XAtc", sql, &url]).output()?;
        Ok(String::from_utf8(answer.stdout)?.trim().parse()?)
    }

    /// The first is the writer.
    fn cluster(
        &self,
        options: &Options,
        name: &str,
        size: usize,
        flags: &[&str],
    ) -> Result<Vec<Server>> {
        self.sql(&format!("CREATE DATABASE {name}"), &[])?;
        let start = |n: usize| {
            let node = Server::serve(
                &options.tidings,
                &[&["--store", &self.url(name), "--node", &n.to_string()], flags].concat(),
                None,
            )?;
            node.request("GET", "/healthz", "").map(|_| node)
        };
        let nodes = (0..size).map(start).collect::<Result<Vec<_>>>()?;
        nodes[0].request("PUT", "/v1/channels/**", r#"{"max_size":"1TiB"}"#)?;
        settle(&nodes[0], size).map(|_| nodes)
    }
}

/// Waits until so many nodes have equal shares.
fn settle(node: &Server, size: usize) -> Result<Vec<Value>> {
    let start = Instant::now();
    loop {
        let nodes = node
            .request("GET", "/v1/cluster", "")
            .ok()
            .and_then(|it| it["nodes"].as_array().cloned())
            .unwrap_or_default();
        let shares = nodes.iter().filter_map(|it| it["shards"].as_u64());
        if nodes.len() == size
            && shares.clone().sum::<u64>() == 256
            && shares.min() >= Some(256 / size as u64)
        {
            return Ok(nodes);
        }
        ensure!(start.elapsed() < PATIENCE, "the cluster has not settled: {}", node.log());
        std::thread::sleep(POLL);
    }
}

/// A sequence, a topic and a body for each, in COPY's binary format.
fn rows(events: u64, body: &[u8]) -> Vec<u8> {
    let mut bytes = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0".to_vec();
    for sequence in 0..events {
        bytes.extend(3_i16.to_be_bytes());
        for field in [&sequence.to_be_bytes(), &b"t"[..], body] {
            bytes.extend((field.len() as i32).to_be_bytes().iter().chain(field));
        }
    }
    [&bytes[..], &[0xff; 2]].concat()
}

async fn publishes(options: &Options, database: &Database, targets: &mut Targets) -> Result<()> {
    let (one, three, matching, mut table) = (
        database.cluster(options, "one", 1, &[])?,
        database.cluster(options, "three", 3, &[])?,
        database.cluster(options, "matching", 3, &[])?,
        Table::new("events a second"),
    );
    let line = |n| format!("{}\n", json!({"name": format!("s{n}"), "where": "@type = 'other'"}));
    matching[0].request("POST", "/v1/subscriptions", &String::from_iter((0..60).map(line)))?;
    let (racers, mut sent) = (
        [
            ("one node", &one[0]),
            ("three nodes, through one that doesn't order", &three[2]),
            ("the same, each matching every event", &matching[2]),
        ],
        0,
    );
    for body_bytes in [128, 1024] {
        let turn_bytes = options.size.map_or(TURN_BYTES, |mebibytes| (mebibytes as usize) << 20);
        let (events, body) = ((turn_bytes / body_bytes) as u64, plain_body(body_bytes));
        let (input, mut turns) = (rows(events, &body), [const { Vec::new() }; 4]);
        for _ in 0..=options.rounds() {
            database.sql("SET client_min_messages = error; DROP TABLE IF EXISTS copied; CREATE TABLE copied (sequence bigint, topic text, body bytea)", &[])?;
            for (at, turns) in turns.iter_mut().enumerate() {
                // So that nobody pays for what another wrote.
                database.sql("CHECKPOINT", &[])?;
                let start = Instant::now();
                match racers.get(at) {
                    Some((_, node)) => fill(node, "t", &mut [body.clone()], events).await?,
                    None => database.sql("COPY copied FROM STDIN (FORMAT binary)", &input)?,
                }
                turns.push(events as f64 / start.elapsed().as_secs_f64());
            }
            sent += events;
        }
        let ([ours @ .., copy], column) =
            (turns.map(|it| median(it[1..].iter().copied())), format!("{body_bytes} B"));
        table.set("COPY", &column, rate(copy));
        for ((name, node), ours) in racers.iter().zip(ours) {
            ensure!(
                number(node, "/v1/channels/**", "events")? == sent,
                "the database lacks events that were answered"
            );
            table.set(name, &column, rate(ours));
            table.set(name, &format!("ratio, {column}"), ratio(ours / copy));
            targets.ratio(&format!("cluster: {column} against COPY, {name}"), ours / copy, 0.5);
        }
    }
    table.print();
    Ok(())
}

/// Publishes through three nodes at once to a channel that is placed on a second server.
async fn placed(options: &Options, main: &Database, side: &Database) -> Result<()> {
    const BODY_BYTES: usize = 1024;
    let flags = ["--database", &format!("side={}", side.url("postgres"))];
    let (nodes, mut table) = (
        main.cluster(options, "placed", 3, &flags)?,
        Table::new("MiB written, of a placed channel"),
    );
    nodes[0].request("PUT", "/v1/channels/t", r#"{"database":"side"}"#)?;
    main.sql("CHECKPOINT", &[])?;
    let before = [main.written_bytes()?, side.written_bytes()?];
    let publish = async |node| {
        fill(node, "t", &mut [plain_body(BODY_BYTES)], (TURN_BYTES / BODY_BYTES) as u64).await
    };
    tokio::try_join!(publish(&nodes[0]), publish(&nodes[1]), publish(&nodes[2]))?;
    let mut set = |name: &str, bytes: f64| table.set(name, "", figures(bytes / f64::from(1 << 20)));
    for node in settle(&nodes[0], 3)? {
        let bytes = node["written_bytes"].as_f64().context("a node has no figure")?;
        set(&format!("by the node {}", node["name"].as_str().unwrap_or_default()), bytes);
    }
    set("to the main server's WAL", main.written_bytes()? - before[0]);
    set("to the second server's WAL", side.written_bytes()? - before[1]);
    table.print();
    Ok(())
}

async fn shares(options: &Options, database: &Database, targets: &mut Targets) -> Result<()> {
    let (mut nodes, (address, tally)) =
        (database.cluster(options, "shares", 3, &[])?, receiver::listen().await?);
    let subscriptions = options.size_or(SUBSCRIPTIONS);
    let line = |n| {
        format!(
            "{}\n",
            json!({"name": format!("s{n}"), "topic": "t", "to": format!("http://{address}/{n}")})
        )
    };
    for some in Vec::from_iter((0..subscriptions).map(line)).chunks(SUBSCRIPTIONS as usize) {
        nodes[0].request("POST", "/v1/subscriptions", &some.concat())?;
    }
    let patience = PATIENCE * subscriptions.div_ceil(SUBSCRIPTIONS) as u32;
    let deliver = async |node: &Server, events: u64| {
        let (start, expected) = (Instant::now(), tally.borrow().requests + events * subscriptions);
        while fill(node, "t", &mut [plain_body(128)], events).await.is_err() {
            ensure!(start.elapsed() < PATIENCE, "publishes are refused: {}", node.log());
        }
        while tally.borrow().requests < expected {
            ensure!(start.elapsed() < patience, "deliveries have stalled: {}", node.log());
            tokio::time::sleep(POLL).await;
        }
        // Until all are acknowledged, a node's death has them sent again.
        let took = start.elapsed();
        tokio::time::sleep(Duration::from_secs(1)).await;
        anyhow::Ok(took)
    };
    deliver(&nodes[0], EVENTS_EACH).await?;
    let (mut table, mut worst) = (Table::new("node"), 0.0_f64);
    for node in settle(&nodes[0], 3)? {
        for (what, all) in
            [("subscriptions", subscriptions), ("deliveries", subscriptions * EVENTS_EACH)]
        {
            let own = node[what].as_u64().context("a node has no figure")?;
            table.set(node["name"].as_str().unwrap_or_default(), what, count(own));
            worst = worst.max((own as f64 / all as f64 * 100.0 - 100.0 / 3.0).abs());
        }
    }
    table.print();
    targets.at_most("cluster: a node's share, away from a third", worst, 3.0, "points");

    let mut table = Table::new("seconds until every subscription has sent an event");
    table.set("no fault", "", figures(deliver(&nodes[0], 1).await?.as_secs_f64()));
    for (signal, is_writer) in [("KILL", true), ("KILL", false), ("STOP", true), ("STOP", false)] {
        let victim = settle(&nodes[0], 3)?
            .iter()
            .position(|it| it["writer"] == is_writer)
            .context("no such node")?;
        nodes[victim].signal(signal)?;
        let seconds = deliver(&nodes[(victim + 1) % 3], 1).await?.as_secs_f64();
        let name = format!(
            "{} is {}",
            if is_writer { "the writer" } else { "another node" },
            if signal == "KILL" { "killed" } else { "paused" }
        );
        table.set(&name, "", figures(seconds));
        targets.at_most(&format!("cluster: work resumes when {name}"), seconds, 5.0, "s");
        nodes[victim].crash_and_restart()?;
    }
    table.print();
    Ok(())
}

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## cluster\n\nOn {}, with its usual settings.", server::version("postgres")?);
    let (database, side) = (Database(Server::postgres()?), Database(Server::postgres()?));
    let outcome = process::run_load(async |_| {
        if "placed".contains(&options.rows) {
            placed(options, &database, &side).await?;
        }
        if "COPY".contains(&options.rows) {
            publishes(options, &database, targets).await?;
        }
        if "shares".contains(&options.rows) {
            shares(options, &database, targets).await?;
        }
        Ok(())
    });
    database.0.signal("QUIT").and(side.0.signal("QUIT")).and(outcome)
}
