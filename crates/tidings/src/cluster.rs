//! `tidings cluster`: which node holds what, and draining one.

use crate::remote::Remote;
use crate::{Status, report, table};
use std::time::{Duration, Instant};
use tidings_client::Api;

const COLUMNS: &[&str] = &[
    "name",
    "address",
    "version",
    "writer",
    "draining",
    "shards",
    "subscriptions",
    "observers",
    "streams",
    "deliveries",
    "written_bytes",
];
const HANDING_OVER_MAX: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print each node as a line of JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the nodes, which is also what `tidings cluster` alone does
    List,
    /// Have a node hand its work to the others and fail its health check, and wait until it has
    Drain { node: String },
    /// Let a drained node take work again
    Resume { node: String },
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    args.remote.with_api(async |api| {
        match args.action.as_ref().unwrap_or(&Action::List) {
            Action::List => table::list(
                COLUMNS,
                "nodes",
                api.nodes().await?.iter().map(|it| &it.json),
                args.json,
            )?,
            Action::Drain { node } => return drain(api, node).await,
            Action::Resume { node } => {
                api.resume_node(node).await?;
                report::note(format_args!("The node {node} takes work again."));
            }
        }
        Ok(Status::Success)
    })
}

async fn drain(api: &Api, name: &str) -> anyhow::Result<Status> {
    let (began, mut is_asked) = (Instant::now(), false);
    while began.elapsed() < HANDING_OVER_MAX {
        let nodes = if is_asked { api.nodes().await } else { api.drain_node(name).await };
        match nodes {
            // The writer is changing.
            Err(error) if error.code() == Some("unavailable") => {}
            Err(error) => return Err(error.into()),
            Ok(nodes) if nodes.iter().any(|it| it.name == name && (it.writer || it.shards > 0)) => {
                is_asked = true
            }
            Ok(_) => {
                report::note(format_args!(
                    "The node {name} is drained. It serves the clients that it has until it is stopped."
                ));
                return Ok(Status::Success);
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    report::note(format_args!(
        "The node {name} is not drained yet. `tidings cluster` shows what it holds."
    ));
    Ok(Status::No)
}
