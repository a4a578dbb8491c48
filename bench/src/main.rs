//! Races Tidings against its peers, checks every answer, and prints the results as Markdown.
//!
//! Identical runs on shared machines differ by up to 2x, so every target is a ratio between engines
//! that take turns in one run. A missed target is reported; a wrong answer fails the run.

mod accounts;
mod check;
mod churn;
mod cluster;
mod durable;
mod engines;
mod eventbridge;
mod moving;
mod observers;
mod open;
mod patterns;
mod plugins;
mod portable;
mod presence;
mod process;
mod race;
mod real;
mod report;
mod server;
mod tenants;
mod webhooks;
mod websocket;
mod xpath;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use report::Targets;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// One allocator for all engines alike.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Workload {
    /// Flat events, and subscriptions that each name an account
    Accounts,
    /// Nested events, and subscriptions with no field in common
    Open,
    /// GitHub's webhooks and the USGS's earthquakes
    Real,
    /// XPath on CAP alerts, against parsing alone and libxml2
    Xpath,
    /// The subscriptions of `accounts` as EventBridge patterns
    Eventbridge,
    /// Adding and removing among a million subscriptions
    Churn,
    /// The server against nats-server, rumqttd and mosquitto, on loopback
    Moving,
    /// The time from a publish to its delivery, against the same
    Latency,
    /// The memory of an idle connection
    Connections,
    /// Each end of a link against one broker, and a transit broker
    Links,
    /// Publishes that each wait for a sync, against Redis
    Synced,
    /// A million durable subscriptions: memory, restart, and the cost to a publish
    Idle,
    /// Draining ten million events, against one million
    Backlog,
    /// Urgent events among bulk traffic that saturates a subscriber
    Urgent,
    /// A keyed pattern against its filters, a million armed keys, and a million timers at once
    Patterns,
    /// A tenant with grants and quotas, against a server with no sign-in
    Grants,
    /// One tenant's latency, while another floods or has its costliest filters
    Neighbours,
    /// Signed, durable webhooks against wrk, and beside a thousand dead endpoints
    Webhooks,
    /// Delivery by WS-Eventing and WS-Notification, against plain webhooks
    Soap,
    /// Ten thousand observers, and comparing long lists
    Observers,
    /// What a plug-in adds to each event
    Plugins,
    /// A cluster on PostgreSQL against COPY, its nodes' shares, and how soon a dead one's work resumes
    Cluster,
    /// Presence fan-out over XMPP against Prosody, and the memory of 100,000 people
    Presence,
}

/// Races Tidings against its peers, and checks every answer.
#[derive(Debug, Parser)]
#[command(bin_name = "bench/run")]
struct Options {
    /// What to run [default: everything]
    workloads: Vec<Workload>,
    /// Three short rounds, smaller samples for brute force, and less patience with slow peers
    #[arg(long)]
    quick: bool,
    /// Run only with this many subscriptions, or of whatever else the workload counts
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000_000))]
    size: Option<u32>,
    /// For a profiler: run only Tidings, in longer rounds and without brute force
    #[arg(long)]
    alone: bool,
    /// Of `moving`, `connections`, `links`, `synced`, `grants`, `neighbours` and `cluster`, run only the rows whose names have this text
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    rows: String,
    /// Turns that each engine takes [default: 5]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(3..))]
    rounds: Option<u32>,
    /// The length of one turn, in milliseconds
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u64).range(10..=10_000))]
    turn: Option<u64>,
    /// The folder that holds github-webhooks/, usgs-earthquakes/ and xml-cap-alerts/
    #[arg(long, value_name = "DIR", default_value_os_t = checkout().join("../shared/data"))]
    data: PathBuf,
    /// The `tidings` binary to race
    #[arg(long, value_name = "FILE", default_value_os_t = checkout().join("target/release/tidings"))]
    tidings: PathBuf,
    /// Be the child process that builds one `accounts` engine.
    #[arg(long, hide = true, requires = "size")]
    trial: Option<accounts::Entrant>,
    /// Be the child process that arms the keys of this pattern.
    #[arg(long, hide = true, requires = "size")]
    arm: Option<String>,
}

fn checkout() -> &'static Path {
    let bench = Path::new(env!("CARGO_MANIFEST_DIR"));
    bench.parent().unwrap_or(bench)
}

impl Options {
    fn rounds(&self) -> u32 {
        self.rounds.unwrap_or(if self.quick { 3 } else { 5 })
    }

    /// The length of a turn, given a workload's usual one.
    fn turn(&self, usual: Duration) -> Duration {
        match self.turn {
            Some(ms) => Duration::from_millis(ms),
            None if self.quick => usual / 3,
            None if self.alone => Duration::from_secs(2),
            None => usual,
        }
    }

    fn size_or<T: From<u32>>(&self, usual: T) -> T {
        self.size.map_or(usual, T::from)
    }

    fn sizes(&self, usual: &[u32]) -> Vec<u32> {
        self.size.map_or_else(|| usual.to_vec(), |size| vec![size])
    }

    /// How many events brute force gets through, if it may try `pairs` of event and subscription.
    fn sample(&self, pairs: usize, subscriptions: u32) -> usize {
        (pairs / if self.quick { 5 } else { 1 } / subscriptions as usize).max(1)
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let (Some(entrant), Some(size)) = (options.trial, options.size) {
        return accounts::trial::child(entrant, size);
    }
    if let (Some(pattern), Some(size)) = (&options.arm, options.size) {
        return patterns::keys::child(pattern, size);
    }
    println!("# Benchmarks\n");
    println!(
        "{}. Each rate is the median of {} rounds, in which the engines take turns.",
        process::machine(),
        options.rounds()
    );
    let mut targets = Targets::default();
    for workload in Workload::value_variants() {
        if options.workloads.is_empty() || options.workloads.contains(workload) {
            let run = match workload {
                Workload::Accounts => accounts::run,
                Workload::Open => open::run,
                Workload::Real => real::run,
                Workload::Xpath => xpath::run,
                Workload::Eventbridge => eventbridge::run,
                Workload::Churn => churn::run,
                Workload::Moving => moving::run,
                Workload::Latency => moving::latency::run,
                Workload::Connections => moving::connections::run,
                Workload::Links => moving::links::run,
                Workload::Synced => durable::synced::run,
                Workload::Idle => durable::idle::run,
                Workload::Backlog => durable::backlog::run,
                Workload::Patterns => patterns::run,
                Workload::Urgent => durable::urgent::run,
                Workload::Grants => tenants::run_grants,
                Workload::Neighbours => tenants::run_neighbours,
                Workload::Webhooks => webhooks::run,
                Workload::Soap => webhooks::soap::run,
                Workload::Observers => observers::run,
                Workload::Plugins => plugins::run,
                Workload::Cluster => cluster::run,
                Workload::Presence => presence::run,
            };
            run(&options, &mut targets)?;
        }
    }
    targets.print();
    Ok(())
}
