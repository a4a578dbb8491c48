//! `tidings tokens`: makes, changes and revokes tokens, and bans the principals of outside issuers.

use super::rights::Rights;
use crate::remote::Remote;
use crate::{Status, flags, report, table};
use serde_json::{Map, Value};
use std::path::PathBuf;
use std::time::Duration;
use tidings_client::{Described, TokenSettings};

const COLUMNS: &[&str] = &["name", "roles", "expires", "publish", "subscribe"];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print each token as a line of JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Make a token, and print it; it is never shown again
    Add {
        name: String,
        #[command(flatten)]
        fields: Box<Fields>,
    },
    /// List the tokens, without their secrets
    List,
    /// Show a token's rights
    Show { name: String },
    /// Replace all of a token's rights, and keep its secret
    Change {
        name: String,
        #[command(flatten)]
        fields: Box<Fields>,
    },
    /// Give a token a new secret, and print that
    Rotate {
        name: String,
        /// How long the old secret goes on working
        #[arg(long, value_name = "DURATION", value_parser = flags::duration, default_value = "0s")]
        grace: Duration,
        /// A new expiry: a duration, a time or never [default: as it is]
        #[arg(long, value_name = "WHEN")]
        expires: Option<String>,
    },
    /// End a token, its connections and what is pending for it
    #[command(visible_alias = "remove")]
    Revoke { name: String },
    /// Shut out one who signs in by JWT or certificate, such as corp:alice or cert:sensor-7
    Ban { principal: String },
    /// End a ban
    Unban { principal: String },
    /// List the bans
    Bans,
}

#[derive(Debug, clap::Args)]
struct Fields {
    /// A role whose rights it has too; may be repeated
    #[arg(long, value_name = "NAME")]
    role: Vec<String>,
    /// A value for grants to use as $claims.NAME, as text or as JSON; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = flags::pair)]
    claim: Vec<(String, String)>,
    /// When it stops working: a duration such as 90d, an RFC 3339 time, or never, as for a new token
    #[arg(long, value_name = "WHEN")]
    expires: Option<String>,
    /// A file with a password that signs in too, under the token's name, or - for standard input
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Free text
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    #[command(flatten)]
    rights: Rights,
}

impl Fields {
    fn settings(&self) -> anyhow::Result<TokenSettings> {
        let claim = |(name, text): &(String, String)| {
            (name.clone(), tidings_pattern::Key::json_of_text(text))
        };
        let claims =
            (!self.claim.is_empty()).then(|| Value::from_iter(self.claim.iter().map(claim)));
        let mut fields = self.rights.fields()?;
        for (name, value) in [
            ("roles", Value::from((!self.role.is_empty()).then(|| self.role.clone()))),
            ("claims", claims.into()),
            ("expires", self.expires.clone().into()),
            ("password", super::read_secret(self.password_file.as_deref())?.into()),
            ("description", self.description.clone().into()),
        ] {
            fields.insert(name.into(), value);
        }
        flags::settings(&fields, TokenSettings::from_json)
    }
}

fn fields_of(token: &Described) -> Map<String, Value> {
    serde_json::from_str(&token.json).unwrap_or_default()
}

/// A change replaces all fields, which is easy to forget.
fn losses(before: &Described, after: &Described) -> String {
    let kept = fields_of(after);
    let lost = fields_of(before).into_iter().filter(|(name, _)| !kept.contains_key(name));
    let lost: Vec<String> = lost.map(|(name, value)| format!("{name} {value}")).collect();
    if lost.is_empty() { String::new() } else { format!(" It no longer has {}.", lost.join(", ")) }
}

fn note_missing_claims(token: &Described) {
    let fields = fields_of(token);
    let missing = fields.get("missing_claims").and_then(Value::as_array);
    for claim in missing.into_iter().flatten().filter_map(Value::as_str) {
        report::note(format!(
            "One of its grants gives nothing, since the claim `{claim}` is missing or doesn't fit; see --claim."
        ));
    }
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    args.remote.with_api(async |api| {
        let (made, note) = match &args.action {
            Action::List => {
                return table::pages(COLUMNS, "tokens", args.json, async |after| {
                    let page = api.tokens(after).await?;
                    Ok((page.items.into_iter().map(|it| it.json).collect(), page.next))
                })
                .await;
            }
            Action::Bans => {
                return super::list(&api.bans().await?, &["name", "since"], "bans", args.json);
            }
            Action::Show { name } => return table::show(&api.token(name).await?.json, args.json),
            Action::Add { name, fields } => (
                Some(api.create_token(name, &fields.settings()?).await?),
                format!(
                    "The token {name} is in force. Keep it now, since it is never shown again."
                ),
            ),
            Action::Change { name, fields } => {
                let (settings, before) = (fields.settings()?, api.token(name).await?);
                let after = api.change_token(name, &settings).await?;
                let note =
                    format!("The token {name} has its new rights.{}", losses(&before, &after));
                (Some(after), note)
            }
            Action::Rotate { name, grace, expires } => (
                Some(api.rotate_token(name, *grace, expires.as_deref()).await?),
                format!(
                    "The token {name} has a new secret. Keep it now, since it is never shown again."
                ),
            ),
            Action::Revoke { name } => (
                api.revoke_token(name).await.map(|()| None)?,
                format!("The token {name} is revoked."),
            ),
            Action::Ban { principal } => {
                (api.ban(principal).await.map(|()| None)?, format!("{principal} is banned."))
            }
            Action::Unban { principal } => (
                api.lift_ban(principal).await.map(|()| None)?,
                format!("{principal} is no longer banned."),
            ),
        };
        report::note(note);
        made.iter().for_each(note_missing_claims);
        made.map_or(Ok(()), |made| super::print_made(&made, args.json))
    })?;
    Ok(Status::Success)
}
