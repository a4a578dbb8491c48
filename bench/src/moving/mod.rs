//! The `moving` workload: `tidings serve` against other brokers, over loopback and with no TLS.
//!
//! Each row starts the servers afresh, on one core. The load runs on another. They take turns, and
//! those that wait have nothing to do.

pub mod connections;
mod entrant;
pub mod latency;
pub mod links;
pub mod load;
pub mod mqtt;
mod nats;

use crate::accounts::generate::Accounts;
use crate::accounts::{self, BRUTE_FORCE_PAIRS};
use crate::race::median;
use crate::report::{Table, Targets, count, figures, rate, ratio};
use crate::{Options, check, process};
use anyhow::{Result, ensure};
use entrant::Entrant::{self, Mosquitto, NatsServer, Persistent, Rumqttd, Volatile};
use entrant::Protocol::{Mqtt, Nats, WebSocket};
use load::{Digest, Script, Shape, Turn, WINDOW_EVENTS, WRITE_EVENTS};
use std::time::Duration;

const TURN: Duration = Duration::from_millis(1200);

struct Row {
    name: String,
    shape: Shape,
    traffic: Traffic,
    entrants: &'static [Entrant],
    /// The least that the first entrant's rate should be against the best peer's.
    target: Option<f64>,
    /// Tidings runs on its one core, and then on all, which it shares with the load. It starts a worker
    /// thread for each.
    compares_workers: bool,
}

#[derive(Clone, Copy)]
pub enum Traffic {
    /// Bodies of this many bytes, and no filter.
    Plain(usize),
    /// The events of `accounts`. We have this many filters on them, and a peer has none.
    Accounts(u32),
}

const OVER_NATS: &[Entrant] = &[Volatile(Nats), Persistent(Nats), Volatile(WebSocket), NatsServer];

/// A size is the subscribers of a row that has many, the filters of one that has those, and else the window.
fn rows(options: &Options) -> [Row; 7] {
    let pair = Shape { window_events: options.size_or(WINDOW_EVENTS), ..Shape::fan(1) };
    let (fan, filters) = (options.size_or(100_u32), options.size_or(100_000));
    let row = |name: &str| Row {
        name: name.into(),
        shape: pair,
        traffic: Traffic::Plain(128),
        entrants: OVER_NATS,
        target: Some(2.0),
        compares_workers: false,
    };
    [
        row("1 to 1, 128 B"),
        Row { traffic: Traffic::Plain(1024), target: Some(1.3), ..row("1 to 1, 1 KiB") },
        Row { shape: Shape::fan(fan as usize), ..row(&format!("fan-out to {}", count(fan))) },
        Row {
            entrants: &[Volatile(Mqtt), Persistent(Mqtt), Rumqttd, Mosquitto],
            target: Some(5.0),
            ..row("1 to 1 over MQTT")
        },
        Row {
            shape: Shape::fan(1),
            traffic: Traffic::Accounts(filters),
            // NATS has an event sent again for each filter that it matches.
            entrants: &[Volatile(WebSocket), Persistent(WebSocket), Volatile(Nats), NatsServer],
            target: Some(0.5),
            ..row(&format!("{} filters", count(filters)))
        },
        Row {
            shape: Shape { publishers: 5000, write_events: 1, ..pair },
            entrants: &[Volatile(Nats), Persistent(Nats), NatsServer],
            target: None,
            ..row("10,000 connections")
        },
        Row {
            shape: Shape { publishers: 8, ..pair },
            entrants: &[Volatile(Nats), Persistent(Nats)],
            target: None,
            compares_workers: true,
            ..row("8 pairs")
        },
    ]
}

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## moving");
    process::run_load(async |core| {
        for row in rows(options).iter().filter(|row| row.name.contains(&options.rows)) {
            race(row, core, options, targets).await?;
        }
        Ok(())
    })?;
    println!(
        "\n{WRITE_EVENTS} events a write, or one with 10,000 connections, and usually at most {} ahead of \
         the slowest subscribers. None was lost or out of order. Fan-out counts deliveries. The row with \
         filters counts events taken in, and there nats-server has no filter.",
        count(WINDOW_EVENTS)
    );
    Ok(())
}

async fn race(row: &Row, core: u32, options: &Options, targets: &mut Targets) -> Result<()> {
    // `None` is all of them.
    let cores = if row.compares_workers { vec![Some(core), None] } else { vec![Some(core)] };
    let (script, mut racers) = (script(row.traffic, options)?, Vec::new());
    let entrants = &row.entrants[..if options.alone { 1 } else { row.entrants.len() }];
    // A process may not have the open files for more than one crowd.
    for together in entrants.chunks(if row.shape.publishers > 100 { 1 } else { entrants.len() }) {
        for (entrant, core) in
            together.iter().flat_map(|it| cores.iter().map(move |core| (it, core)))
        {
            let name = match core {
                _ if cores.len() == 1 => entrant.name()?,
                Some(_) => format!("{}, one worker", entrant.name()?),
                None => format!("{}, {} workers", entrant.name()?, process::cores()?.len()),
            };
            let racer = entrant.start(entrant.serve(options, *core)?, &script, row.shape).await?;
            racers.push((entrant, name, Some(racer), Vec::new()));
        }
        for _ in 0..=options.rounds() {
            for (.., racer, turns) in &mut racers {
                let Some(racer) = racer else { continue };
                turns.push(racer.turn(options.turn(TURN)).await?);
            }
        }
        racers.iter_mut().for_each(|it| it.2 = None);
    }
    // The first round only lets buffers grow to their working size.
    let middle = |turns: &[Turn], of: fn(&Turn) -> f64| median(turns[1..].iter().map(of));
    let rates = |turns: &[Turn]| middle(turns, |turn| turn.events_per_second);
    let best = racers.iter().filter(|it| it.0.is_peer()).map(|it| rates(&it.3)).reduce(f64::max);
    // With many subscribers, each delivery counts as an event.
    let (mut table, copies) = (Table::new(&row.name), row.shape.subscribers as f64);
    for (_, name, _, turns) in &racers {
        table.set(name, "per second", rate(rates(turns) * copies));
        best.iter().for_each(|best| table.set(name, "ratio", ratio(rates(turns) / best)));
        table.set(
            name,
            "CPU ns for each",
            figures(middle(turns, |it| it.server_ns_per_event) / copies),
        );
        table.set(name, "the load's", figures(middle(turns, |it| it.load_ns_per_event) / copies));
    }
    table.print();
    if let Some((target, best)) = row.target.zip(best) {
        targets.ratio(
            &format!("moving, {}: against the best peer", row.name),
            rates(&racers[0].3) / best,
            target,
        );
    }
    Ok(())
}

pub fn script(traffic: Traffic, options: &Options) -> Result<Script> {
    match traffic {
        Traffic::Plain(bytes) => Ok(Script::unfiltered(vec![load::plain_body(bytes)])),
        Traffic::Accounts(size) => {
            // "By hand" says what must arrive, once brute force has checked it.
            let accounts = Accounts::new(size);
            let (facts, bodies) = accounts.events();
            let subscriptions: Vec<_> = accounts.subscriptions().take(size as usize).collect();
            let mut by_hand = [accounts::Entrant::ByHand.build(&accounts, size)?];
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
