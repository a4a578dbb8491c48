//! Which of a file's subscriptions each event matches.

use crate::input::{self, Input, Step};
use crate::output::Output;
use crate::{Status, filter};
use anyhow::{anyhow, bail};
use serde::de::IgnoredAny;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use tidings_event::TopicPattern;
use tidings_event::file::Item;
use tidings_filter::{Dialect, Expr, Query};
use tidings_matcher::{Index, Scratch};

pub fn run(path: &Path, files: &[PathBuf], dialect: Dialect) -> anyhow::Result<Status> {
    if input::is_standard_input(path)
        && (files.is_empty() || files.iter().any(|file| input::is_standard_input(file)))
    {
        bail!("subscriptions and events can't both come from standard input; name a file for one");
    }
    let Some(subscriptions) = read_subscriptions(path, dialect)? else {
        return Ok(Status::Failure);
    };
    if subscriptions.iter().any(|each| each.expr.reads_state()) {
        filter::warn_of_absent_states();
    }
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
    let expr = match written.filter.map(|source| filter::parse(&source, dialect)).transpose()? {
        Some(Query::Filter(expr)) => expr,
        Some(Query::Pattern(_)) => bail!(
            "a pattern has firings and no matches; try it by itself, as `tidings match PATTERN FILE`"
        ),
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
