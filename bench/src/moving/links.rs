//! The `links` workload: the load of `moving`, with its publisher and its subscriber at different brokers.
//!
//! All the brokers share one core, so what is compared is each one's processor time for an event.

use super::entrant::Entrant::{self, Persistent, Volatile};
use super::entrant::Protocol::{Nats, WebSocket};
use super::entrant::Racer;
use super::load::{Script, Shape, Turn};
use super::{TURN, Traffic, script};
use crate::race::median;
use crate::report::{Table, Targets, count, figures, rate, ratio};
use crate::{Options, process};
use anyhow::{Context, Result};
use std::time::Duration;

const ENDS: [(&str, Entrant, Traffic); 6] = [
    ("128 B, volatile", Volatile(Nats), Traffic::Plain(128)),
    ("128 B, default channel", Persistent(Nats), Traffic::Plain(128)),
    ("1 KiB, volatile", Volatile(Nats), Traffic::Plain(1024)),
    ("1 KiB, default channel", Persistent(Nats), Traffic::Plain(1024)),
    ("100,000 filters, volatile", Volatile(WebSocket), Traffic::Accounts(100_000)),
    ("100,000 filters, default channel", Persistent(WebSocket), Traffic::Accounts(100_000)),
];
const TRANSIT_FILTERS: [usize; 3] = [1, 1000, 100_000];

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## links");
    process::run_load(async |core| {
        ends(options, core, targets).await?;
        if "transit".contains(&options.rows) {
            transit(options, core, targets).await
        } else {
            Ok(())
        }
    })
}

/// So many brokers in a row, with the publisher at the first and the subscriber at the last.
async fn chain(
    entrant: Entrant,
    brokers: usize,
    script: &Script,
    options: &Options,
    core: u32,
) -> Result<Racer> {
    let mut servers = Vec::<crate::server::Server>::new();
    for place in 0..brokers {
        let mut flags = vec![format!("--name=b{place}")];
        flags.extend(servers.last().map(|before| format!("--link=http://{}", before.address)));
        let server = entrant.serve_with(
            options,
            &Vec::from_iter(flags.iter().map(String::as_str)),
            Some(core),
        )?;
        while server.request("GET", "/v1/brokers", "")?["brokers"]
            .as_array()
            .is_some_and(|it| it.len() < place)
        {
            std::thread::sleep(Duration::from_millis(10));
        }
        servers.push(server);
    }
    let last = servers.pop().context("a chain has a broker")?;
    entrant.start_linked(servers, last, script, Shape::fan(1)).await
}

/// For each round but a first, which lets buffers grow, each racer's turn.
async fn rounds(racers: &mut [Racer], options: &Options) -> Result<Vec<Vec<Turn>>> {
    let mut rounds = Vec::new();
    for _ in 0..=options.rounds() {
        let mut turns = Vec::new();
        for racer in racers.iter_mut() {
            turns.push(racer.turn(options.turn(TURN)).await?);
        }
        rounds.push(turns);
    }
    Ok(rounds.split_off(1))
}

async fn ends(options: &Options, core: u32, targets: &mut Targets) -> Result<()> {
    let mut table = Table::new("CPU ns for each event");
    for (name, entrant, traffic) in ENDS.into_iter().filter(|it| it.0.contains(&options.rows)) {
        let script = script(traffic, options)?;
        let mut racers = [
            chain(entrant, 1, &script, options, core).await?,
            chain(entrant, 2, &script, options, core).await?,
        ];
        let rounds = rounds(&mut racers, options).await?;
        let middle = |of: &dyn Fn(&[Turn]) -> f64| median(rounds.iter().map(|it| of(it)));
        table.set(name, "one broker", figures(middle(&|it| it[0].server_ns_per_event)));
        type Cost = fn(&Turn) -> f64;
        let ends: [(_, Cost); 2] = [
            ("publisher's end", |it| it.upstream_ns_per_event[0]),
            ("subscriber's end", |it| it.server_ns_per_event),
        ];
        for (end, time) in ends {
            let share = middle(&|it| time(&it[1]) / it[0].server_ns_per_event);
            table.set(
                name,
                end,
                format!("{} ({})", figures(middle(&|it| time(&it[1]))), ratio(share)),
            );
            targets.add(
                &format!("links, {name}: the {end}"),
                "at most 1.4x".into(),
                ratio(share),
                share <= 1.4,
            );
        }
    }
    table.print();
    Ok(())
}

/// One filter takes every event. The others are on the same topic, and it covers none of them.
async fn transit(options: &Options, core: u32, targets: &mut Targets) -> Result<()> {
    let (mut racers, mut table) = (Vec::new(), Table::new("subscriptions beyond a transit broker"));
    let sizes = options.size.map_or(TRANSIT_FILTERS.into(), |it| vec![1, it as usize]);
    for &size in &sizes {
        let others =
            (1..size).map(|account| format!("account = {account} AND total > {}", account % 100));
        let filters = ["EXISTS id".into()].into_iter().chain(others).collect();
        let script = Script { filters, ..script(Traffic::Plain(128), options)? };
        racers.push(chain(Volatile(WebSocket), 3, &script, options, core).await?);
    }
    let rounds = rounds(&mut racers, options).await?;
    for (place, size) in sizes.into_iter().enumerate() {
        let time = |turns: &[Turn], place: usize| turns[place].upstream_ns_per_event[1];
        let (name, own) = (count(size), median(rounds.iter().map(|it| time(it, place))));
        let share = median(rounds.iter().map(|it| time(it, 0) / time(it, place)));
        table.set(&name, "its CPU ns for each event", figures(own));
        table.set(&name, "so a second of its core carries", rate(1e9 / own));
        table.set(&name, "ratio", ratio(share));
        if place > 0 {
            targets.ratio(
                &format!("links, transit rate with {name} subscriptions: against one"),
                share,
                0.9,
            );
        }
    }
    table.print();
    Ok(())
}
