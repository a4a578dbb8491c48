//! `tidings match`: grep for events, with one filter or a file of subscriptions. It runs the
//! server's own index, so it also shows what a server would deliver.

use crate::input::{self, Input, Step};
use crate::output::Output;
use crate::{Status, filter};
use anyhow::{Context, anyhow, bail};
use serde::de::IgnoredAny;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use tidings_event::body::Document;
use tidings_event::file::{Form, Item};
use tidings_event::{TopicPattern, View};
use tidings_filter::{Dialect, Expr};
use tidings_matcher::{Index, Scratch};

const USAGE: &str = "tidings match [OPTIONS] <EXPR> [FILE]...
       tidings match [OPTIONS] --subscriptions <SUBS> [FILE]...";

#[derive(Debug, clap::Args)]
#[command(
    override_usage = USAGE,
    after_help = "Exits 0 if an event matched, 1 if none did, and 2 after any error."
)]
pub struct Args {
    /// The filter, such as "total > 100 AND region = 'eu'"
    #[arg(allow_hyphen_values = true, required_unless_present = "subscriptions")]
    expr: Option<OsString>,

    /// Files of events: JSON Lines, a JSON array, JSON or XML [default: standard input]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// For each event, print the names of the subscriptions in this file that it matches
    #[arg(long, value_name = "SUBS")]
    subscriptions: Option<PathBuf>,

    /// Print only how many events match
    #[arg(long, conflicts_with = "subscriptions")]
    count: bool,

    /// The filter's language
    #[arg(long, value_name = "NAME", default_value = "tidings")]
    dialect: Dialect,
}

pub fn run(mut args: Args) -> anyhow::Result<Status> {
    if let Some(subscriptions) = &args.subscriptions {
        // There is no filter, so what stands in its place is the first file.
        args.files.splice(..0, args.expr.map(PathBuf::from));
        return match_subscriptions(subscriptions, &args.files, args.dialect);
    }
    let source = args.expr.as_deref().and_then(|source| source.to_str());
    let expr = filter::parse(source.context("the filter is not UTF-8")?, args.dialect)?;
    filter::warn_of_absent_states([&expr]);
    match_filter(&expr, &args.files, args.count)
}

fn match_filter(expr: &Expr, files: &[PathBuf], count_alone: bool) -> anyhow::Result<Status> {
    let index = Index::default();
    index.change(|editor| editor.insert(&TopicPattern::everything(), expr, 0));
    let snapshot = index.snapshot();
    let (mut scratch, mut document) = (Scratch::default(), Document::default());
    let (mut output, mut matches) = (Output::new(), 0);
    let faults = input::for_each_event(files, &mut output, |item, output| {
        let event = item.event.as_event();
        let mut is_match = false;
        if event.topic.starts_with('$') {
            // No topic was asked for, but `**` leaves out the server's own, such as a gap's.
            is_match = expr.matches(&View::new(event, None, document.read(&event, None)));
        } else {
            snapshot.each_match(&event, None, &mut scratch, |_| is_match = true);
        }
        matches += u64::from(is_match);
        match item.form {
            _ if count_alone || !is_match => Ok(()),
            Form::Json | Form::CloudEvent => output.json(&item.text),
            Form::Xml => output.text(item.text.trim()),
        }
    })?;
    if count_alone {
        output.text(&matches.to_string())?;
        output.flush()?;
    }
    Ok(Status::of_search(matches, faults))
}

fn match_subscriptions(path: &Path, files: &[PathBuf], dialect: Dialect) -> anyhow::Result<Status> {
    if input::is_standard_input(path)
        && (files.is_empty() || files.iter().any(|file| input::is_standard_input(file)))
    {
        bail!("subscriptions and events can't both come from standard input; name a file for one");
    }
    let Some(subscriptions) = read_subscriptions(path, dialect)? else {
        return Ok(Status::Failure);
    };
    filter::warn_of_absent_states(subscriptions.iter().map(|each| &each.expr));
    let index = Index::default();
    index.change(|editor| {
        for (member, Subscription { topic, expr, .. }) in (0..).zip(&subscriptions) {
            editor.insert(topic, expr, member);
        }
    });
    let names: Vec<Vec<u8>> = subscriptions.into_iter().map(|each| each.name_json).collect();
    let (mut scratch, mut members) = (Scratch::default(), Vec::new());
    let faults = input::for_each_event(files, &mut Output::new(), |item, output| {
        members.clear();
        index.tune();
        index.snapshot().each_match(&item.event.as_event(), None, &mut scratch, |member| {
            members.push(member as usize);
        });
        // The file's order, so that two runs can be compared.
        members.sort_unstable();
        output.json_with(|out| {
            out.push(b'[');
            for (place, member) in members.iter().enumerate() {
                out.extend((place > 0).then_some(b','));
                out.extend_from_slice(&names[*member]);
            }
            out.push(b']');
        })
    })?;
    Ok(if faults == 0 { Status::Success } else { Status::Failure })
}

/// A subscription as it is written.
#[derive(Debug, serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: String,
    topic: Option<String>,
    #[serde(rename = "where")]
    filter: Option<String>,
    dialect: Option<String>,
    /// These have no bearing on what matches.
    #[serde(default, rename = "from")]
    _from: IgnoredAny,
    #[serde(default, rename = "to")]
    _to: IgnoredAny,
}

#[derive(Debug)]
struct Subscription {
    name_json: Vec<u8>,
    topic: TopicPattern,
    expr: Expr,
}

/// Reports every subscription that is broken, and gives `None` if any is.
fn read_subscriptions(path: &Path, dialect: Dialect) -> anyhow::Result<Option<Vec<Subscription>>> {
    let mut input = Input::open(path)?;
    let (mut subscriptions, mut lines) = (Vec::new(), HashMap::new());
    loop {
        match input.step() {
            Step::Event(item, faults) => match read_subscription(item, dialect, &mut lines) {
                Ok(subscription) => subscriptions.push(subscription),
                Err(fault) => faults.report_line(item.line, fault),
            },
            Step::Broken => {}
            Step::End => return Ok((input.faults.count == 0).then_some(subscriptions)),
        }
    }
}

/// `lines` has the line of each name so far.
fn read_subscription(
    item: &Item,
    dialect: Dialect,
    lines: &mut HashMap<String, usize>,
) -> anyhow::Result<Subscription> {
    if !item.text.trim_start().starts_with('{') {
        bail!(
            r#"a subscription is a JSON object, such as {{"name": "big", "where": "total > 9"}}"#
        );
    }
    let written: Written = serde_json::from_str(&item.text).map_err(|fault| {
        // Its place counts from the start of the subscription, not of the file.
        let place = format!(" at line {} column {}", fault.line(), fault.column());
        anyhow!(fault.to_string().trim_end_matches(&place).to_owned())
    })?;
    let dialect = written.dialect.map_or(Ok(dialect), |name| name.parse());
    let dialect = dialect.map_err(anyhow::Error::msg)?;
    let topic = TopicPattern::parse(written.topic.as_deref().unwrap_or("**"))?;
    let expr = match &written.filter {
        Some(source) => filter::parse(source, dialect)?,
        None => Expr::everything(),
    };
    let mut name_json = Vec::new();
    tidings_event::json::write_string(&written.name, &mut name_json);
    if let Some(line) = lines.get(&written.name) {
        bail!("the name `{}` is taken by line {line}; choose another", written.name);
    }
    lines.insert(written.name, item.line);
    Ok(Subscription { name_json, topic, expr })
}
