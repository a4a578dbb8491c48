//! The load of `moving` as a tenant, against the same load on a server with no sign-in.
//!
//! The tenant has every quota, so that all are counted, but none is low enough to slow it. Where a
//! grant has a filter, the open server's subscriber has that filter as its own.

use super::make_token;
use crate::Options;
use crate::engines::ours::TOPIC;
use crate::moving::load::{Load, Script, Shape, Turn};
use crate::moving::{self, Traffic};
use crate::race::median;
use crate::report::{Table, Targets, count, figures, rate, ratio};
use crate::server::Server;
use crate::websocket::Connection;
use anyhow::Result;
use serde_json::{Value, json};
use std::time::Duration;

const TURN: Duration = Duration::from_millis(500);
const BODY_BYTES: usize = 128;
const HIDDEN: &str = r#""card":"4242424242424242","#;
const OF_TENANT: &str = "tenant = $claims.tenant";

struct Row {
    name: String,
    subscribers: usize,
    open: Script,
    granted: Script,
    publish: Value,
    subscribe: Value,
}

/// A size is the subscribers of the row that has many, and the filters of the one that has those.
fn rows(options: &Options) -> Result<Vec<Row>> {
    let mut body = format!(r#"{{"id":"sequence","tenant":"acme",{HIDDEN}"padding":""#).into_bytes();
    body.resize(BODY_BYTES - 2, b'x');
    body.extend_from_slice(br#""}"#);
    let plain = Script::unfiltered(vec![body]);
    let filtered = Script { filters: vec!["tenant = 'acme'".into()], ..plain.clone() };
    let (fan, filters) = (options.size_or(100_u32), options.size_or(100_000));
    let accounts = moving::script(Traffic::Accounts(filters), options)?;
    let topic = || json!({"topic": TOPIC});
    let with = |filter: &str| json!({"topic": TOPIC, "where": filter});
    let own = || with("@publishertenant = $claims.tenant");
    let row = |name: &str| Row {
        name: name.into(),
        subscribers: 1,
        open: plain.clone(),
        granted: plain.clone(),
        publish: topic(),
        subscribe: topic(),
    };
    Ok(vec![
        row("topics, 1 to 1"),
        Row { subscribers: fan as usize, ..row(&format!("topics, fan-out to {}", count(fan))) },
        Row { subscribe: own(), ..row("by the publisher's tenant") },
        Row {
            open: filtered.clone(),
            subscribe: with(OF_TENANT),
            ..row("a filter on subscribing")
        },
        Row {
            open: filtered.clone(),
            publish: with(OF_TENANT),
            subscribe: with(OF_TENANT),
            ..row("a filter on both")
        },
        Row {
            open: accounts.clone(),
            granted: accounts,
            subscribe: own(),
            ..row(&format!("{} filters", count(filters)))
        },
        Row {
            open: filtered.clone(),
            granted: Script { hidden_bytes: HIDDEN.len(), ..filtered },
            subscribe: json!({"topic": TOPIC, "hide": ["card"]}),
            ..row("a hidden field")
        },
    ])
}

pub async fn measure(options: &Options, core: u32, targets: &mut Targets) -> Result<()> {
    let mut table = Table::new("per second");
    for row in rows(options)? {
        for (kind, channel) in [("persistent", "{}"), ("volatile", r#"{"template":"volatile"}"#)] {
            let (name, copies) = (format!("{}, {kind}", row.name), row.subscribers as f64);
            if !name.contains(&options.rows) {
                continue;
            }
            let turns = race(&row, channel, options, core).await?;
            let middle = |side: usize, of: fn(&Turn) -> f64| {
                median(turns.iter().map(|round| of(&round[side])))
            };
            let shares =
                turns.iter().map(|[open, it]| it.events_per_second / open.events_per_second);
            let share = median(shares);
            for (side, who) in ["open", "tenant"].into_iter().enumerate() {
                table.set(&name, who, rate(middle(side, |it| it.events_per_second) * copies));
            }
            table.set(&name, "ratio", ratio(share));
            for (side, who) in ["CPU ns, open", "CPU ns, tenant"].into_iter().enumerate() {
                table.set(&name, who, figures(middle(side, |it| it.server_ns_per_event) / copies));
            }
            targets.ratio(&format!("grants, {name}: against none"), share, 0.9);
        }
    }
    table.print();
    Ok(())
}

/// For each round, the open server's turn and the tenant's.
async fn race(row: &Row, channel: &str, options: &Options, core: u32) -> Result<Vec<[Turn; 2]>> {
    let open = Server::tidings(&options.tidings, Some(core))?;
    let mut guarded = Server::guarded(&options.tidings, core)?;
    for server in [&open, &guarded] {
        server.request("PUT", "/v1/channels/**", channel)?;
    }
    let settings = json!({
        "name": "acme",
        "claims": {"tenant": "acme"},
        "publish": [row.publish],
        "subscribe": [row.subscribe],
        "quotas": {
            "rate": 1_000_000_000,
            "bytes": "1TiB",
            "cpu": 1000,
            "connections": 100_000,
            "subscriptions": 1_000_000,
            "filter_cost": 100_000_000,
        },
    });
    guarded.token = Some(make_token(&guarded, &settings)?);
    let start = |server, script: &Script| {
        Load::<Connection>::start(server, script.clone(), Shape::fan(row.subscribers))
    };
    let (mut open, mut tenant) =
        (start(open, &row.open).await?, start(guarded, &row.granted).await?);
    let (length, mut turns) = (options.turn(TURN), Vec::new());
    for _ in 0..=options.rounds() {
        turns.push([open.turn(length).await?, tenant.turn(length).await?]);
    }
    // The first round only lets buffers grow to their working size.
    Ok(turns.split_off(1))
}
