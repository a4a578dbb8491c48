//! The workloads with sign-in: what grants cost, and what one tenant can do to another's latency.

mod costly;
mod grants;
mod neighbours;
mod noise;

use crate::report::Targets;
use crate::server::Server;
use crate::{Options, process};
use anyhow::{Context, Result};
use serde_json::Value;

pub fn run_grants(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## grants");
    process::run_load(async |core| grants::measure(options, core, targets).await)
}

pub fn run_neighbours(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## neighbours");
    let costliest = costly::measure()?;
    process::run_load(async |core| neighbours::measure(options, &costliest, core, targets).await)
}

fn make_token(server: &Server, settings: &Value) -> Result<String> {
    let made = server.request("POST", "/v1/tokens", &settings.to_string())?;
    Ok(made["token"].as_str().context("the answer has no token")?.into())
}
