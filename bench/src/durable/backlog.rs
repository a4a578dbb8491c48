//! The `backlog` workload: a subscription that has been away for ten million events, against one that
//! has been away for one million. They drain in turns, a like share each time, and acknowledge all.

use super::{BODY_BYTES, Reader, fill, mebibytes, number, roomy_server};
use crate::engines::ours::TOPIC;
use crate::moving::load::{PATIENCE, SEQUENCE, mark, plain_body};
use crate::race::median;
use crate::report::{Table, Targets, count, figures, rate};
use crate::server::Server;
use crate::{Options, process};
use anyhow::{Context, Result, ensure};
use std::time::Instant;
use tokio::time::timeout;

const NAME: &str = "away";
const WINDOW: usize = 10_000;

struct Drain {
    server: Server,
    reader: Reader,
    events: u64,
    next: u64,
    rates: Vec<f64>,
}

impl Drain {
    async fn until(&mut self, end: u64) -> Result<()> {
        let (start, first) = (Instant::now(), self.next);
        while self.next < end {
            let Self { reader, next, .. } = self;
            let read = reader.read(|event| {
                ensure!(
                    event.body[SEQUENCE] == mark(*next),
                    "event {next} was not the next to come"
                );
                *next += 1;
                Ok(())
            });
            timeout(PATIENCE, read)
                .await
                .context("the server has stalled, or has lost events")??;
        }
        self.rates.push((self.next - first) as f64 / start.elapsed().as_secs_f64());
        Ok(())
    }
}

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## backlog");
    process::run_load(async |core| measure(options, core, targets).await)
}

async fn measure(options: &Options, core: u32, targets: &mut Targets) -> Result<()> {
    let (large, mut table, mut drains) =
        (options.size_or(10_000_000), Table::new("backlog"), Vec::new());
    let path = format!("/v1/subscriptions/{NAME}");
    for events in [large / 10, large] {
        let mut server = roomy_server(&options.tidings, Some(core))?;
        // One that waits for its turn must not get its events twice.
        server.request("PUT", &path, r#"{"ack_timeout":"1h"}"#)?;
        let start = Instant::now();
        fill(&server, TOPIC, &mut [plain_body(BODY_BYTES)], events).await?;
        table.set(
            &count(events),
            "published a second",
            rate(events as f64 / start.elapsed().as_secs_f64()),
        );
        table.set(
            &count(events),
            "MiB resident then",
            figures(mebibytes(server.memory_bytes()?.0)),
        );
        table.set(
            &count(events),
            "seconds to restart",
            figures(server.crash_and_restart()?.as_secs_f64()),
        );
        ensure!(number(&server, &path, "pending")? == events, "the backlog is not whole");
        drains.push(Drain {
            reader: Reader::durable(&server, NAME, WINDOW).await?,
            server,
            events,
            next: 0,
            rates: Vec::new(),
        });
    }
    let rounds = u64::from(options.rounds());
    for round in 1..=rounds {
        for drain in &mut drains {
            drain.until(drain.events * round / rounds).await?;
        }
    }
    let mut rates = Vec::new();
    for mut drain in drains {
        drain.reader.connection.all_answers().await?;
        ensure!(
            number(&drain.server, &path, "acknowledged")? == drain.events,
            "not all were acknowledged"
        );
        rates.push(median(drain.rates));
        table.set(&count(drain.events), "drained a second", rate(rates[rates.len() - 1]));
        table.set(
            &count(drain.events),
            "MiB at the most, draining",
            figures(mebibytes(drain.server.memory_bytes()?.1)),
        );
    }
    table.print();
    targets.ratio("backlog: draining, against a tenth as many", rates[1] / rates[0], 1.0);
    Ok(())
}
