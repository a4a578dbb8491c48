//! `tidings hooks`: the addresses at which other services publish, with their own signatures.

use crate::remote::Remote;
use crate::{Status, flags, report, table};
use serde_json::json;
use std::path::PathBuf;
use tidings_client::HookSettings;

const COLUMNS: &[&str] = &["name", "verify", "owner", "topic"];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print each hook as a line of JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Define a hook, or replace the fields of one; it prints a secret that the server made up
    Add {
        name: String,
        /// Where its events are published
        #[arg(long)]
        topic: String,
        /// How the sender proves who it is
        #[arg(long, value_parser = ["github", "stripe", "standard", "token"])]
        verify: String,
        /// A file with the sender's secret, or - for standard input [default: keep it, or make one up]
        #[arg(long, value_name = "FILE")]
        secret_file: Option<PathBuf>,
        /// Free text
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
    },
    /// List the hooks, without their secrets
    List,
    /// Show a hook
    Show { name: String },
    /// Remove a hook
    Remove { name: String },
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    args.remote.with_api(async |api| match &args.action {
        Action::Add { name, topic, verify, secret_file, description } => {
            let secret = super::read_secret(secret_file.as_deref())?;
            let fields = json!({"topic": topic, "verify": verify, "secret": secret, "description": description});
            let hook = api.put_hook(name, &flags::settings(&fields, HookSettings::from_json)?).await?;
            report::note(format_args!("The hook {name} takes posts at {}/v1/hooks/{name}", args.remote.server()?));
            super::print_made(&hook, args.json)
        }
        Action::List => super::list(&api.hooks().await?, COLUMNS, "hooks", args.json),
        Action::Show { name } => table::show(&api.hook(name).await?.json, args.json),
        Action::Remove { name } => {
            api.delete_hook(name).await?;
            report::note(format_args!("The hook {name} is removed."));
            Ok(())
        }
    })?;
    Ok(Status::Success)
}
