//! A server's events on their way to standard output, and the words for what interrupts them.

use crate::output::Output;
use crate::report;
use tidings_client::{Delivery, Event, Update};

/// Prints and flushes events until no more are `wanted`, and warns of each gap among them. Gives
/// how many of the delivery that took, gaps included.
pub fn print_some(
    delivery: &Delivery,
    wanted: &mut u64,
    body_alone: bool,
    output: &mut Output,
) -> anyhow::Result<usize> {
    let mut printed = 0;
    for event in delivery.iter() {
        if *wanted == 0 {
            break;
        } else if event.is_gap() {
            output.flush()?;
            report::warning(describe_gap(event.body()));
        } else {
            *wanted -= 1;
        }
        print(event, body_alone, output)?;
        printed += 1;
    }
    output.flush().map(|()| printed)
}

pub fn tell_of_connection(update: &Update) {
    match update {
        Update::Interrupted(error) => report::warning(format_args!("{error}; trying again")),
        Update::Resumed => report::note("Resumed."),
        _ => {}
    }
}

pub fn print(event: Event<'_>, body_alone: bool, output: &mut Output) -> anyhow::Result<()> {
    if !body_alone {
        return output.json_with(|out| event.write_json(out));
    }
    match event.text() {
        // Among bare bodies, a gap's would pass for a publisher's.
        _ if event.is_gap() => Ok(()),
        Some(json) if event.is_json() => output.json(&json),
        Some(text) => output.text(&text),
        None => output.bytes(event.body()),
    }
}

fn describe_gap(body: &[u8]) -> String {
    let data: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    if let Some((count, detail)) = data["count"].as_u64().zip(data["detail"].as_str()) {
        return format!(
            "gap: the pattern could not take {}: {detail}",
            report::counted(count, "event")
        );
    }
    let missed = match (data["count"].as_u64(), data["at_most"].as_u64()) {
        (Some(count), _) => format!("missed {}", report::counted(count, "event")),
        (None, Some(count)) => format!("missed up to {}", report::counted(count, "event")),
        (None, None) => "may have missed events".into(),
    };
    let cause = match data["reason"].as_str() {
        Some("slow") => "this subscriber fell further behind than the server's log reaches",
        Some("retention") => "the server's log no longer reaches that far back",
        Some("restart") => "the server was restarted or restored",
        Some("missed") => "they went by retention, by damage or with a volatile channel",
        Some("expired") => "they expired",
        Some("damage") => "part of the server's log is damaged",
        other => other.unwrap_or("the server gave no reason"),
    };
    format!("gap: {missed}: {cause}")
}
