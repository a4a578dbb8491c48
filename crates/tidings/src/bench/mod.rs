//! `tidings bench`: puts a load on a server, and says what came of it.

mod load;

use crate::output::Output;
use crate::remote::{Remote, block_on};
use crate::{Status, flags, report};
use anyhow::ensure;
use clap::value_parser;
use hdrhistogram::Histogram;
use load::Tally;
use serde_json::{Value, json};
use std::time::Duration;
use tidings_broker::{INBOXES, units};
use tidings_event::limits::BODY_BYTES_MAX;

const PERCENTILES: [(&str, f64); 5] =
    [("p50", 50.0), ("p90", 90.0), ("p99", 99.0), ("p99.9", 99.9), ("max", 100.0)];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The topic to publish on. Its channel stores the events, which may push older ones out [default: a volatile one]
    topic: Option<String>,
    /// How long to publish for
    #[arg(long, default_value = "10s", value_parser = flags::duration)]
    duration: Duration,
    /// Events a second, from all publishers together [default: as many as the server takes]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    rate: Option<u64>,
    /// The size of each body, such as 256 or 4KiB
    #[arg(long, default_value = "128", value_parser = size)]
    size: usize,
    /// Connections that publish
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..=10_000))]
    publishers: u64,
    /// Connections that each subscribe to the topic
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(0..=10_000))]
    subscribers: u64,
    /// The most events in one publish
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u64).range(1..=10_000))]
    batch: u64,
    /// The subscribers' filter. Each body has a field `n`, which counts from 0 to 99 again and again
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

fn size(text: &str) -> Result<usize, String> {
    let bytes = units::size_bytes("size", text).map_err(|fault| fault.to_string())?;
    let bytes = usize::try_from(bytes)
        .ok()
        .filter(|it| (load::BODY_BYTES_MIN..=BODY_BYTES_MAX).contains(it));
    bytes.ok_or(format!("a body has from {} bytes to 16MiB", load::BODY_BYTES_MIN))
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    ensure!(!args.duration.is_zero(), "--duration must be more than 0");
    if let Some(filter) = &args.filter {
        tidings_filter::parse(filter)?;
    }
    // Each connection takes a file descriptor. If there are too few, connecting says so.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let topic = args.topic.clone().unwrap_or_else(|| format!("{INBOXES}/bench"));
    let (tally, elapsed) = block_on(load::run(&args, &topic))?;
    let missed = args
        .filter
        .is_none()
        .then(|| (tally.published * args.subscribers).saturating_sub(tally.delivered));
    let [published, delivered] =
        [(tally.published, &tally.answers), (tally.delivered, &tally.deliveries)]
            .map(|(events, latencies)| figures(events, latencies, elapsed));
    let mut output = Output::new();
    if args.json {
        let Tally { gaps, .. } = tally;
        let result = json!({"topic": topic, "seconds": elapsed.as_secs_f64(), "published": published, "delivered": delivered, "gaps": gaps, "missed": missed});
        output.json(&result.to_string())?;
    } else {
        output.lines(&table(&[("published", published), ("delivered", delivered)]))?;
    }
    output.flush()?;
    if tally.gaps == 0 && missed.unwrap_or(0) == 0 {
        return Ok(Status::Success);
    }
    let count = missed.map_or("events".into(), |count| report::counted(count, "event"));
    report::warning(format_args!(
        "subscribers missed {count}, and were told of {}",
        report::counted(tally.gaps, "gap")
    ));
    Ok(Status::No)
}

fn figures(events: u64, latencies: &Histogram<u64>, elapsed: Duration) -> Value {
    let at = |(name, percent)| (name, latencies.value_at_percentile(percent));
    let latency_us = (events > 0).then(|| Value::from_iter(PERCENTILES.map(at)));
    json!({"events": events, "per_second": (events as f64 / elapsed.as_secs_f64()).round() as u64, "latency_us": latency_us})
}

fn table(rows: &[(&str, Value)]) -> String {
    let line = |name: &str, cells: Vec<String>| {
        cells.iter().fold(format!("{name:9}"), |line, cell| format!("{line} {cell:>10}")) + "\n"
    };
    let mut text = line(
        "",
        ["events", "a second"]
            .into_iter()
            .chain(PERCENTILES.map(|it| it.0))
            .map(String::from)
            .collect(),
    );
    for (name, row) in rows {
        let latencies = PERCENTILES.map(|(name, _)| match row["latency_us"][name].as_f64() {
            Some(us @ ..1e3) => format!("{us} µs"),
            Some(us @ ..1e6) => format!("{:.1} ms", us / 1e3),
            Some(us) => format!("{:.1} s", us / 1e6),
            None => "-".into(),
        });
        text += &line(
            name,
            [row["events"].to_string(), row["per_second"].to_string()]
                .into_iter()
                .chain(latencies)
                .collect(),
        );
    }
    text
}
