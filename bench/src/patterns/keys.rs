//! The memory of an armed key: the growth of a child process, less the records of the events it holds.

use super::engine::Running;
use super::{ORDER, body, unpaid};
use crate::engines::ours::TOPIC;
use crate::engines::{Answers, BATCH_EVENTS, Engine};
use crate::report::{Table, Targets, count, figures};
use crate::{Options, process};
use anyhow::{Result, ensure};
use std::process::Command;
use tidings_event::Event;

/// Prints the bytes for each key.
pub fn child(pattern: &str, size: u32) -> Result<()> {
    let (mut running, mut answers, mut record) =
        (Running::new(pattern)?, Answers::default(), Vec::new());
    let (before_bytes, mut events_bytes) = (process::resident_bytes(std::process::id())?, 0);
    for first in (0..u64::from(size)).step_by(BATCH_EVENTS) {
        let numbers = first..u64::from(size).min(first + BATCH_EVENTS as u64);
        let bodies: Vec<_> = numbers.map(|number| body("order", number, 0)).collect();
        for body in &bodies {
            record.clear();
            Event::new(TOPIC, body).write(&mut record);
            events_bytes += record.len() as u64;
        }
        answers.clear();
        running.answer(&bodies, &mut answers)?;
    }
    let armed = running.run.totals().keys;
    ensure!(armed == u64::from(size), "`{pattern}` met a limit at {} keys", count(armed));
    let grown_bytes = process::resident_bytes(std::process::id())? - before_bytes;
    println!("{}", (grown_bytes - events_bytes) as f64 / f64::from(size));
    Ok(())
}

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    let size = options.size_or(1_000_000_u32);
    let (mut table, mut most) = (Table::new(&format!("{} armed keys", count(size))), 0.0_f64);
    for (form, pattern) in [
        ("WITHOUT", unpaid("1h")),
        ("SILENCE", "SILENCE FOR 1h BY id".into()),
        ("FOR", format!("({ORDER}) FOR 1h BY id")),
    ] {
        let mut command = Command::new(std::env::current_exe()?);
        let output = command.args(["--arm", &pattern, "--size", &size.to_string()]).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let bytes: f64 = String::from_utf8(output.stdout)?.trim().parse()?;
        table.set(form, "bytes for each, besides its event", figures(bytes));
        most = most.max(bytes);
    }
    table.print();
    targets.at_most("patterns: an armed key", most, 256.0, "B");
    Ok(())
}
