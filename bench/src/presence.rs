//! The `presence` workload: XMPP clients in a ring, each watched by its 20 neighbours, against Prosody. And the
//! memory of 100,000 such people.

use crate::durable::mebibytes;
use crate::moving::load::PATIENCE;
use crate::race::median;
use crate::report::{Table, Targets, count, figures, rate, ratio};
use crate::server::Server;
use crate::{Options, process};
use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::try_join_all;
use memchr::memmem;
use serde_json::json;
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const CLIENTS: usize = 1000;
const PEOPLE: u32 = 100_000;
const WATCHERS: usize = 20;
const TURN: Duration = Duration::from_secs(2);
const HEADER: &str = "<stream:stream to='localhost' version='1.0' xmlns='jabber:client' xmlns:stream='http://etherx.jabber.org/streams'>";
const FILLERS: usize = 16;

fn neighbours(own: usize, all: usize) -> impl Iterator<Item = usize> {
    (1..=WATCHERS / 2).flat_map(move |step| [(own + step) % all, (own + all - step) % all])
}

fn befriend(server: &Server, own: usize, all: usize) -> Result<()> {
    let contacts = Vec::from_iter(
        neighbours(own, all)
            .map(|it| json!({"address": format!("u{it}"), "watch": true, "allow": true})),
    );
    server
        .request(
            "POST",
            &format!("/v1/people/u{own}/contacts"),
            &json!({"contacts": contacts}).to_string(),
        )
        .map(drop)
}

struct Client {
    stream: TcpStream,
    unread: Vec<u8>,
}

impl Client {
    /// Sends a text, and reads until an end has come so many times. It gives the sum of the numbers before those.
    async fn exchange(&mut self, text: &str, end: &str, times: usize) -> Result<u64> {
        self.stream.write_all(text.as_bytes()).await?;
        let (finder, mut sum, mut used) = (memmem::Finder::new(end), 0, 0);
        for _ in 0..times {
            let at = loop {
                match finder.find(&self.unread[used..]) {
                    Some(at) => break used + at,
                    None => ensure!(
                        self.stream.read_buf(&mut self.unread).await? > 0,
                        "the server hung up: {}",
                        String::from_utf8_lossy(&self.unread)
                    ),
                }
            };
            let digits =
                self.unread[used..at].rsplit(|it| !it.is_ascii_digit()).next().unwrap_or_default();
            (sum, used) = (sum + std::str::from_utf8(digits)?.parse().unwrap_or(0), at + end.len());
        }
        self.unread.drain(..used);
        Ok(sum)
    }

    async fn open(address: SocketAddr, own: usize) -> Result<Self> {
        let mut client = Self {
            stream: TcpStream::connect(address).await?,
            unread: Vec::with_capacity(16 << 10),
        };
        client.stream.set_nodelay(true)?;
        let plain = BASE64_STANDARD.encode(format!("\0u{own}\0password"));
        for (text, end) in [
            (HEADER, "</stream:features>"),
            (
                &format!(
                    "<auth xmlns='urn:ietf:params:xml:ns:xmpp-sasl' mechanism='PLAIN'>{plain}</auth>"
                ),
                "<success",
            ),
            (HEADER, "</stream:features>"),
            (
                "<iq type='set' id='b'><bind xmlns='urn:ietf:params:xml:ns:xmpp-bind'><resource>r</resource></bind></iq>",
                "</iq>",
            ),
            ("<presence><priority>1</priority></presence>", "</priority>"),
        ] {
            client.exchange(text, end, 1).await?;
        }
        Ok(client)
    }
}

/// In each wave, every client changes its status once, and hears that of its neighbours and its own.
async fn turn(
    server: &Server,
    clients: &mut [Client],
    wave: &mut usize,
    length: Duration,
) -> Result<(f64, f64)> {
    let (start, cpu, first, all) = (Instant::now(), server.cpu_time()?, *wave, clients.len());
    while start.elapsed() < length {
        *wave += 1;
        let base = *wave * all;
        let one = async |(own, client): (usize, &mut Client)| {
            let sum = client
                .exchange(
                    &format!("<presence><status>{}</status></presence>", base + own),
                    "</status>",
                    WATCHERS + 1,
                )
                .await?;
            ensure!(
                sum as usize
                    == neighbours(own, all).chain([own]).map(|it| base + it).sum::<usize>(),
                "a client heard the wrong statuses"
            );
            Ok(())
        };
        tokio::time::timeout(PATIENCE, try_join_all(clients.iter_mut().enumerate().map(one)))
            .await
            .context("the server has stalled")??;
    }
    let stanzas = ((*wave - first) * all * (WATCHERS + 1)) as f64;
    Ok((
        stanzas / start.elapsed().as_secs_f64(),
        (server.cpu_time()? - cpu).as_micros() as f64 / stanzas,
    ))
}

async fn fan_out(options: &Options, core: u32, targets: &mut Targets) -> Result<()> {
    let files = (0..CLIENTS).flat_map(|own| {
        let items: String = neighbours(own, CLIENTS)
            .map(|it| format!(r#"["u{it}@localhost"] = {{subscription = "both", groups = {{}}}},"#))
            .collect();
        [
            (format!("localhost/accounts/u{own}.dat"), r#"return {password = "password"}"#.into()),
            (format!("localhost/roster/u{own}.dat"), format!("return {{{items}}}")),
        ]
    });
    let (ours, prosody, mut racers) =
        (Server::xmpp(&options.tidings, core)?, Server::prosody(files, core)?, Vec::new());
    (0..CLIENTS).try_for_each(|own| befriend(&ours.0, own, CLIENTS))?;
    for (name, server, address) in
        [("Tidings", &ours.0, ours.1), ("Prosody", &prosody, prosody.address)]
    {
        let mut clients = Vec::new();
        for own in 0..CLIENTS {
            clients.push(
                tokio::time::timeout(PATIENCE, Client::open(address, own))
                    .await
                    .with_context(|| server.log())??,
            );
        }
        racers.push((name, server, clients, 0, Vec::new()));
    }
    for _ in 0..=options.rounds() {
        for (_, server, clients, wave, turns) in &mut racers {
            turns.push(turn(server, clients, wave, options.turn(TURN)).await?);
        }
    }
    let (mut table, mut rates) = (Table::new("server"), Vec::new());
    for (name, server, .., turns) in &racers {
        rates.push(median(turns[1..].iter().map(|it| it.0)));
        table.set(name, "stanzas a second", rate(rates[rates.len() - 1]));
        table.set(name, "CPU µs for each", figures(median(turns[1..].iter().map(|it| it.1))));
        table.set(name, "MiB", figures(mebibytes(server.memory_bytes()?.0)));
    }
    table.set("Tidings", "ratio", ratio(rates[0] / rates[1]));
    table.print();
    targets.ratio("presence: fan-out against Prosody", rates[0] / rates[1], 5.0);
    Ok(())
}

fn memory(options: &Options, targets: &mut Targets) -> Result<()> {
    let (server, all, start) = (
        Server::tidings(&options.tidings, None)?,
        options.size_or(PEOPLE) as usize,
        Instant::now(),
    );
    let for_all = |work: &(dyn Fn(usize) -> Result<()> + Sync)| {
        std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..FILLERS).map(|first| {
                scope.spawn(move || (first..all).step_by(FILLERS).try_for_each(work))
            }));
            threads
                .into_iter()
                .try_for_each(|it| it.join().map_err(|_| anyhow!("the load panicked"))?)
        })
    };
    for_all(&|own| befriend(&server, own, all))?;
    for_all(&|own| {
        server
            .request(
                "PUT",
                &format!("/v1/people/u{own}/devices/phone"),
                r#"{"note": "At my desk", "lease": "1h"}"#,
            )
            .map(drop)
    })?;
    let contacts = server.request("GET", "/v1/people/u7/contacts", "")?;
    let present = contacts["contacts"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|it| it["watcher"] == "allowed" && it["presence"]["note"] == "At my desk");
    ensure!(present.count() == WATCHERS, "a person has the wrong contacts: {contacts}");
    let (now, peak) = server.memory_bytes().map(|it| (mebibytes(it.0), mebibytes(it.1)))?;
    println!(
        "\n{} people, each present and with {WATCHERS} watchers, take {} MiB, and took {} s to make.",
        count(all),
        figures(now),
        start.elapsed().as_secs()
    );
    targets.at_most("presence: the peak memory of those people", peak, 1024.0, "MiB");
    Ok(())
}

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## presence");
    process::run_load(async |core| fan_out(options, core, targets).await)?;
    memory(options, targets)
}
