//! `tidings roles`: the rights that many principals share.

use super::rights::Rights;
use crate::remote::Remote;
use crate::{Status, flags, report, table};
use tidings_client::RoleSettings;

const COLUMNS: &[&str] = &["name", "description", "publish", "subscribe"];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print each role as a line of JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Define a role, or replace all the rights of one; `anonymous` is for clients with no token
    Add {
        name: String,
        /// Free text
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        #[command(flatten)]
        rights: Box<Rights>,
    },
    /// List all the roles
    List,
    /// Show a role's rights
    Show { name: String },
    /// Remove a role, which takes its rights from all who hold it
    Remove { name: String },
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    args.remote.with_api(async |api| match &args.action {
        Action::Add { name, description, rights } => {
            let mut fields = rights.fields()?;
            fields.insert("description".into(), description.clone().into());
            let role =
                api.put_role(name, &flags::settings(&fields, RoleSettings::from_json)?).await?;
            report::note(format_args!("The role {name} is in force."));
            super::print_made(&role, args.json)
        }
        Action::List => super::list(&api.roles().await?, COLUMNS, "roles", args.json),
        Action::Show { name } => table::show(&api.role(name).await?.json, args.json),
        Action::Remove { name } => {
            api.delete_role(name).await?;
            report::note(format_args!("The role {name} is removed."));
            Ok(())
        }
    })?;
    Ok(Status::Success)
}
