//! The `moving` workload: `tidings serve` against nats-server, over loopback and with no TLS.
//!
//! Each row starts the servers afresh, on one core. The load runs on another. They take turns, and
//! those that wait have nothing to do. nats-server keeps nothing, and so races a volatile channel.

pub mod load;
mod nats;

use crate::accounts::generate::Accounts;
use crate::accounts::{self, BRUTE_FORCE_PAIRS, Entrant};
use crate::race::median;
use crate::report::{Table, Targets, count, figures, rate, ratio};
use crate::server::{self, Server};
use crate::{Options, check, process, websocket};
use anyhow::{Result, ensure};
use load::{Digest, Load, Script, Turn, WINDOW_EVENTS, WRITE_EVENTS};
use std::time::Duration;

const TURN: Duration = Duration::from_millis(1200);

struct Row {
    name: &'static str,
    subscribers: u32,
    traffic: Traffic,
    /// The least that our rate should be against nats-server's.
    target: f64,
}

#[derive(Clone, Copy)]
pub enum Traffic {
    /// Bodies of this many bytes, and no filter.
    Plain(usize),
    /// The events of `accounts`. We have this many filters on them, and nats-server has none.
    Accounts(u32),
}

const ROWS: [Row; 4] = [
    Row { name: "1 to 1, 128 B", subscribers: 1, traffic: Traffic::Plain(128), target: 1.0 },
    Row { name: "1 to 1, 1 KiB", subscribers: 1, traffic: Traffic::Plain(1024), target: 1.0 },
    Row { name: "1 to 100, 128 B", subscribers: 100, traffic: Traffic::Plain(128), target: 1.0 },
    Row {
        name: "100,000 filters",
        subscribers: 1,
        traffic: Traffic::Accounts(100_000),
        target: 0.5,
    },
];

impl Row {
    fn subscriptions(&self) -> u32 {
        match self.traffic {
            Traffic::Plain(_) => self.subscribers,
            Traffic::Accounts(filters) => filters,
        }
    }
}

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## moving");
    process::run_load(async |core| rows(options, core, targets).await)
}

async fn rows(options: &Options, core: u32, targets: &mut Targets) -> Result<()> {
    let peer = server::version("nats-server")?;
    let mut rates = Table::new("per second");
    let mut costs = Table::new("CPU ns an event");
    for row in ROWS.iter().filter(|row| options.size.is_none_or(|size| size == row.subscriptions()))
    {
        let mut measured = Vec::new();
        for (name, turns) in
            ["Tidings", "persistent", &peer].into_iter().zip(race(row, options, core).await?)
        {
            // With many subscribers, each delivery counts as an event.
            let copies = f64::from(row.subscribers);
            let middle = |of: fn(&Turn) -> f64| median(turns.iter().map(of));
            let per_second = middle(|turn| turn.events_per_second) * copies;
            rates.set(row.name, name, rate(per_second));
            costs.set(row.name, name, figures(middle(|turn| turn.server_ns_per_event) / copies));
            let load_ns = middle(|turn| turn.load_ns_per_event) / copies;
            costs.set(row.name, &format!("load for {name}"), figures(load_ns));
            measured.push(per_second);
        }
        if let [ours, _, theirs] = measured[..] {
            rates.set(row.name, "ratio", ratio(ours / theirs));
            targets.ratio(
                &format!("moving, {}: against nats-server", row.name),
                ours / theirs,
                row.target,
            );
        }
    }
    rates.print();
    costs.print();
    println!(
        "\n{WRITE_EVENTS} events a write, at most {} ahead of the slowest subscriber. None was lost or \
         out of order. 1 to 100 counts deliveries. The row with filters counts events taken in, and \
         there nats-server has no filter.",
        count(WINDOW_EVENTS)
    );
    Ok(())
}

/// Our turns on a volatile channel and on the default one, and nats-server's unless we run alone.
async fn race(row: &Row, options: &Options, core: u32) -> Result<Vec<Vec<Turn>>> {
    use {nats::Connection as Nats, websocket::Connection as WebSocket};
    let script = script(row.traffic, options)?;
    let subscribers = row.subscribers as usize;
    let mut theirs = None;
    if !options.alone {
        let script = Script::unfiltered(script.bodies.clone());
        theirs = Some(Load::<Nats>::start::<Nats>(Server::nats(core)?, script, subscribers).await?);
    }
    let mut ours = Vec::new();
    for channel in [r#"{"template":"volatile"}"#, "{}"] {
        let server = Server::tidings(&options.tidings, Some(core))?;
        server.request("PUT", "/v1/channels/**", channel)?;
        ours.push(
            Load::<WebSocket>::start::<WebSocket>(server, script.clone(), subscribers).await?,
        );
    }

    let length = options.turn(TURN);
    let mut turns = vec![Vec::new(); 2 + usize::from(theirs.is_some())];
    for _ in 0..=options.rounds() {
        for (load, turns) in ours.iter_mut().zip(&mut turns) {
            turns.push(load.turn(length).await?);
        }
        if let Some(theirs) = &mut theirs {
            turns[2].push(theirs.turn(length).await?);
        }
    }
    // The first round only lets buffers grow to their working size.
    Ok(turns.into_iter().map(|mut turns| turns.split_off(1)).collect())
}

pub fn script(traffic: Traffic, options: &Options) -> Result<Script> {
    match traffic {
        Traffic::Plain(bytes) => Ok(Script::unfiltered(vec![load::plain_body(bytes)])),
        Traffic::Accounts(size) => {
            // "By hand" says what must arrive, once brute force has checked it.
            let accounts = Accounts::new(size);
            let (facts, bodies) = accounts.events();
            let subscriptions: Vec<_> = accounts.subscriptions().take(size as usize).collect();
            let mut by_hand = [Entrant::ByHand.build(&accounts, size)?];
            let sample = options.sample(BRUTE_FORCE_PAIRS, size);
            let checked = check::engines(&mut by_hand, &bodies, sample, |event| {
                facts[event].brute_force(&subscriptions)
            })?;
            ensure!(checked.matches_per_event > 0.0, "no event matches any filter");
            let answers = check::answers(&mut by_hand[0], &bodies, Duration::MAX)?;
            Ok(Script {
                bodies,
                hidden_bytes: 0,
                filters: accounts::texts(subscriptions.into_iter()).collect(),
                matches: answers.into_iter().map(Digest::of).collect(),
            })
        }
    }
}
