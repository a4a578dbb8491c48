//! `tidings check`: verifies every checksum in a data folder that no server is using.

use crate::output::{self, Output};
use crate::report::{self, counted};
use crate::{Status, serve};
use serde_json::{Value, json};
use std::ops::Range;
use std::path::PathBuf;
use tidings_store::{Damage, Fault, Report, TornTail};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits 0 if the folder is sound, 1 if it is damaged, and 2 after any error."
)]
pub struct Args {
    /// The data folder, which no server may be using
    #[arg(long, value_name = "DIR", default_value = serve::DEFAULT_DATA)]
    data: PathBuf,

    /// Print the findings as a line of JSON
    #[arg(long)]
    json: bool,

    /// If the tables are too damaged to start, first set them aside and keep the rows that are sound
    #[arg(long)]
    salvage: bool,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    if args.salvage && tidings_store::salvage(&args.data)? {
        report::warning(
            "the damaged tables were set aside, and their sound rows kept; subscriptions, \
             acknowledgements, channels or state may be missing",
        );
    }
    let found = match tidings_store::check(&args.data) {
        Err(Fault::Damaged(damage)) => Report { damage: vec![damage], ..Report::default() },
        found => found?,
    };
    // A crash leaves a torn tail, and nothing in it was answered.
    let has_lost_tail = found.torn_tail.as_ref().is_some_and(|tail| tail.was_synced);
    let is_sound = found.damage.is_empty() && !found.needs_salvage && !has_lost_tail;
    let printed = match args.json {
        true => output::print(&as_json(&found, is_sound)),
        false => print(&args, &found, is_sound),
    };
    match printed {
        // The status is the verdict, whether or not anybody read on.
        Err(error) if !error.is::<output::ClosedPipe>() => Err(error),
        _ => Ok(if is_sound { Status::Success } else { Status::No }),
    }
}

fn print(args: &Args, found: &Report, is_sound: bool) -> anyhow::Result<()> {
    let mut output = Output::new();
    for damage in &found.damage {
        output.text(&damage.to_string())?;
    }
    if let Some(tail) = &found.torn_tail {
        output.text(&format!("{tail}; the next start cuts it off"))?;
    }
    output.text(&format!(
        "{} is {}: {} and {} can be read, in {} and {} of format {}",
        args.data.display(),
        if is_sound { "sound" } else { "damaged" },
        counted(found.events, "event"),
        counted(found.rows, "row"),
        counted(found.segments, "segment"),
        counted(found.bytes, "byte"),
        found.format,
    ))?;
    output.flush()?;
    if found.needs_salvage {
        report::note("No server can start on it. Restore a backup, or run this with --salvage.");
    }
    Ok(())
}

fn as_json(found: &Report, is_sound: bool) -> Value {
    let range = |range: &Range<u64>| json!({"from": range.start, "to": range.end});
    let damage = found.damage.iter().map(|Damage { file, bytes, cause, .. }| {
        output::without_nulls(
            &json!({"file": file, "bytes": bytes.as_ref().map(range), "cause": cause}),
        )
    });
    let torn_tail = found.torn_tail.as_ref().map(|TornTail { file, bytes, was_synced }| {
        json!({"file": file, "bytes": range(bytes), "was_synced": was_synced})
    });
    json!({
        "sound": is_sound,
        "format": found.format,
        "segments": found.segments,
        "events": found.events,
        "rows": found.rows,
        "bytes": found.bytes,
        "damage": damage.collect::<Vec<_>>(),
        "torn_tail": torn_tail,
        "needs_salvage": found.needs_salvage,
    })
}
