//! Builds one engine in a child process, before it may race.
//!
//! The child makes its subscriptions on the fly, so the growth of its resident memory is the
//! engine's own. The parent ends a child that takes too long or grows too large, which keeps a peer
//! that can't cope from taking the run down with it.

use super::Entrant;
use super::generate::Accounts;
use crate::engines::{Answers, BATCH_EVENTS};
use crate::process::{self, Owned};
use anyhow::{Context, Result};
use clap::ValueEnum;
use std::io::read_to_string;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const MEMORY_GIB_MAX: u64 = 4;
const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub enum Outcome {
    Built { bytes_per_subscription: f64 },
    Failed { reason: String },
}

pub fn run(entrant: Entrant, size: u32, patience: Duration) -> Result<Outcome> {
    let name = entrant.to_possible_value().context("the engine has no name")?;
    let child = Command::new(std::env::current_exe()?)
        .args(["--trial", name.get_name(), "--size", &size.to_string()])
        .env("RUST_BACKTRACE", "0")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let Owned(child) = &mut Owned(child);
    let failed = |reason| Ok(Outcome::Failed { reason });
    let start = Instant::now();
    while child.try_wait()?.is_none() {
        // A child that has just ended has no memory to read.
        if process::resident_bytes(child.id()).unwrap_or(0) > MEMORY_GIB_MAX << 30 {
            return failed(format!("it grew past {MEMORY_GIB_MAX} GiB"));
        }
        if start.elapsed() > patience {
            return failed(format!("it was not built in {} s", patience.as_secs()));
        }
        std::thread::sleep(LOOK_EVERY);
    }
    let status = child.wait()?;
    if !status.success() {
        let said = read_to_string(child.stderr.take().context("no standard error")?)?;
        let last = said.lines().rfind(|line| !line.is_empty() && !line.starts_with("note:"));
        return failed(format!("it failed with \"{}\" ({status})", last.unwrap_or("").trim()));
    }
    let bytes = read_to_string(child.stdout.take().context("no standard output")?)?;
    Ok(Outcome::Built { bytes_per_subscription: bytes.trim().parse::<f64>()? / f64::from(size) })
}

/// The child's side: prints how many bytes it grew by.
pub fn child(entrant: Entrant, size: u32) -> Result<()> {
    let accounts = Accounts::new(size);
    let (_facts, events) = accounts.events();
    let before = process::resident_bytes(std::process::id())?;
    let mut runner = entrant.build(&accounts, size)?;
    // An engine may put off some of its building until the first event.
    runner.engine.answer(&events[..BATCH_EVENTS], &mut Answers::default())?;
    println!("{}", process::resident_bytes(std::process::id())?.saturating_sub(before));
    // Freeing a large engine piece by piece would count against its time.
    std::process::exit(0)
}
