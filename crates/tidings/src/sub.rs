//! `tidings sub`: prints a subscription's events, through any number of broken connections.

use crate::output::Output;
use crate::remote::{self, Remote};
use crate::{Status, filter, report};
use tidings_client::{Event, Follower, Server, Subscription, Update};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The topic, in which the level * is any one level and ** is any number
    topic: String,

    /// Print only the events that pass this filter, such as "total > 100"
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    filter: Option<String>,

    /// The filter's language [default: tidings]
    #[arg(long, value_name = "NAME")]
    dialect: Option<String>,

    /// Where to start: now, earliest, a duration ago (10m), an RFC 3339 time, or after a position
    #[arg(long, value_name = "START", default_value = "now")]
    from: String,

    /// Stop after this many events
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// Print the bodies alone
    #[arg(long)]
    body: bool,

    #[command(flatten)]
    remote: Remote,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    let server = args.remote.server()?;
    if let Some(warning) = foreign_wildcard(&args.topic) {
        report::warning(warning);
    }
    remote::block_on(async {
        let follower = start(&args, &server).await?;
        report::note(format_args!("Subscribed to {} at {server}.", args.topic));
        follow(follower, &args).await?;
        Ok(Status::Success)
    })
}

async fn start(args: &Args, server: &Server) -> anyhow::Result<Follower> {
    let mut subscription = Subscription::new(&args.topic).start(&args.from);
    if let Some(filter) = &args.filter {
        subscription = subscription.filter(filter);
    }
    if let Some(dialect) = &args.dialect {
        subscription = subscription.dialect(dialect);
    }
    // The server judges the filter, since it may be of a later version. It is parsed here only to
    // draw the fault.
    Follower::start(server, subscription).await.map_err(|error| {
        let dialect = args.dialect.as_deref().map_or(Ok(Default::default()), str::parse);
        let drawn = match (&args.filter, dialect, error.code()) {
            (Some(source), Ok(dialect), None | Some("invalid_filter" | "too_deep")) => {
                filter::parse(source, dialect).err()
            }
            _ => None,
        };
        drawn.unwrap_or_else(|| remote::advise(error))
    })
}

async fn follow(mut follower: Follower, args: &Args) -> anyhow::Result<()> {
    let mut output = Output::new();
    let mut wanted = args.count.unwrap_or(u64::MAX);
    while wanted > 0 {
        match follower.next().await? {
            Update::Events(delivery) => {
                for event in delivery.iter() {
                    if event.is_gap() {
                        output.flush()?;
                        report::warning(describe_gap(event.body()));
                    } else {
                        wanted -= 1;
                    }
                    print(event, args.body, &mut output)?;
                    if wanted == 0 {
                        break;
                    }
                }
                output.flush()?;
            }
            Update::Interrupted(error) => report::warning(format_args!("{error}; trying again")),
            Update::Resumed => report::note("Resumed."),
            _ => {}
        }
    }
    Ok(())
}

fn print(event: Event<'_>, body_alone: bool, output: &mut Output) -> anyhow::Result<()> {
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
    let missed = match (data["count"].as_u64(), data["at_most"].as_u64()) {
        (Some(count), _) => format!("missed {}", report::counted(count, "event")),
        (None, Some(count)) => format!("missed up to {}", report::counted(count, "event")),
        (None, None) => "may have missed events".into(),
    };
    let cause = match data["reason"].as_str() {
        Some("slow") => "this subscriber fell further behind than the server's log reaches",
        Some("retention") => "the server's log no longer reaches that far back",
        Some("restart") => "the server was restarted",
        other => other.unwrap_or("the server gave no reason"),
    };
    format!("gap: {missed}: {cause}")
}

/// A warning for a level that is an ordinary name here, though it was likely meant as a wildcard.
fn foreign_wildcard(topic: &str) -> Option<String> {
    topic.split('/').find_map(|level| {
        let mend = match level {
            "*" | "**" => return None,
            _ if level.starts_with('~') => return None,
            "#" | ">" => "for any number of levels, write `**`",
            "+" => "for any one level, write `*`",
            _ if level.ends_with(".>") || level.ends_with(".#") || level.contains(".*") => {
                "levels are joined by `/`, as in `orders/*` or `orders/**`"
            }
            _ if level.contains('*') => {
                "`*` stands only for a whole level; for part of one, use --where with `@topic LIKE`"
            }
            _ => return None,
        };
        Some(format!("`{level}` is not a wildcard here, and matches only itself; {mend}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_likely_wildcards_are_warned_of() {
        for topic in ["a/#", "a/+/b", "a/>", "a*", "orders.>", "orders.*.new"] {
            assert!(foreign_wildcard(topic).is_some(), "{topic}");
        }
        for topic in ["a/*/**", "a/~*", "c++/c#", "example.org/a"] {
            assert_eq!(foreign_wildcard(topic), None);
        }
    }
}
