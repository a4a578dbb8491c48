//! The `latency` workload: from before a publish until its subscriber has it, at 1,000 events a second.

use super::entrant::Entrant::{self, Mosquitto, NatsServer, Persistent, Rumqttd, Volatile};
use super::entrant::Protocol::{Mqtt, Nats};
use super::load::{Script, Shape, plain_body};
use crate::report::{Table, Targets, figures};
use crate::{Options, process};
use anyhow::Result;
use std::time::Duration;

const TURN: Duration = Duration::from_secs(1);
const ENTRANTS: [Entrant; 6] =
    [Volatile(Mqtt), Volatile(Nats), Persistent(Mqtt), Mosquitto, NatsServer, Rumqttd];

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## latency");
    process::run_load(async |core| rows(options, core, targets).await)
}

async fn rows(options: &Options, core: u32, targets: &mut Targets) -> Result<()> {
    let (script, mut racers) = (Script::unfiltered(vec![plain_body(128)]), Vec::new());
    for entrant in ENTRANTS.into_iter().filter(|it| !options.alone || *it == ENTRANTS[0]) {
        let racer =
            entrant.start(entrant.serve(options, Some(core))?, &script, Shape::fan(1)).await?;
        racers.push((entrant, racer, Vec::new()));
    }
    for round in 0..=options.rounds() {
        for (_, racer, all) in &mut racers {
            let delays = racer.delays(options.turn(TURN), options.size_or(1)).await?;
            all.extend(delays.into_iter().filter(|_| round > 0));
        }
    }
    let (mut table, mut medians) = (Table::new("µs"), Vec::new());
    for (entrant, _, mut all) in racers {
        all.sort();
        let at = |percent: usize| all[all.len() * percent / 100].as_secs_f64() * 1e6;
        table.set(&entrant.name()?, "median", figures(at(50)));
        table.set(&entrant.name()?, "99th percentile", figures(at(99)));
        medians.push((entrant, at(50)));
    }
    table.print();
    if let Some(best) = medians.iter().filter(|it| it.0.is_peer()).map(|it| it.1).reduce(f64::min) {
        for (entrant, median) in medians.iter().filter(|it| matches!(it.0, Volatile(_))) {
            targets.at_most(
                &format!("latency: {}, against the best peer", entrant.name()?),
                median / best,
                1.0,
                "x",
            );
        }
    }
    Ok(())
}
