//! `tidings pub`: publishes one body, or the events of a file in pipelined batches.

use crate::input::{Input, Step};
use crate::output::Output;
use crate::remote::{self, Remote};
use crate::{Status, report};
use anyhow::{Context, bail};
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use std::collections::VecDeque;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use tidings_client::{Batch, Client, Error, Message, Pending, Published, Server};
use tidings_event::file::{Form, Item};
use tidings_event::{EventBuf, body, topic};
use tokio::sync::mpsc;

/// A batch goes once it has this much, or as soon as the next event would have to be waited for.
const BATCH_BYTES: usize = 256 << 10;
/// Batches that are read and not yet sent.
const BATCHES_QUEUED_MAX: usize = 4;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The topic, such as orders/new
    topic: String,

    /// The event's body: JSON, XML or any text
    #[arg(allow_negative_numbers = true, conflicts_with = "file")]
    body: Option<OsString>,

    /// Publish each event in this file, or in standard input for -
    #[arg(long)]
    file: Option<PathBuf>,

    /// The body's media type [default: judged by its looks]
    #[arg(long, value_name = "TYPE", conflicts_with = "file")]
    content_type: Option<String>,

    /// An attribute for the event, such as type=order.created; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = attribute, conflicts_with = "file")]
    attribute: Vec<(String, String)>,

    /// Store the event once, however often it is published with this key
    #[arg(long, value_name = "KEY", value_parser = NonEmpty::new(), conflicts_with = "file")]
    idempotency_key: Option<String>,

    #[command(flatten)]
    remote: Remote,
}

fn attribute(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    topic::check(&args.topic)?;
    let server = args.remote.server()?;
    if let Some(body) = args.body.as_deref().and_then(|body| body.to_str())
        && (body == "-" || body.strip_prefix('@').is_some_and(|path| Path::new(path).is_file()))
    {
        report::warning(
            "the body is taken as it is written; to read a file or standard input, use --file",
        );
    }
    match (&args.body, &args.file) {
        (Some(body), _) => remote::block_on(publish_body(body.as_encoded_bytes(), &args, &server)),
        (None, Some(path)) => remote::block_on(publish_file(path, &args.topic, &server)),
        (None, None) => bail!(
            "there is nothing to publish; give a body, as in `tidings pub {} '{{\"total\": 250}}'`, \
             or a file of events with --file FILE (--file - reads standard input)",
            args.topic
        ),
    }
}

async fn publish_body(body: &[u8], args: &Args, server: &Server) -> anyhow::Result<Status> {
    let attributes: Vec<(&str, &str)> = (args.attribute.iter())
        .map(|(name, value)| (&**name, &**value))
        .chain(args.content_type.as_deref().map(|value| ("datacontenttype", value)))
        .collect();
    let mut event = EventBuf { body: body.into(), ..EventBuf::default() };
    attributes.iter().for_each(|(name, value)| event.attributes.set_text(name, value));
    body::check_untyped_depth(&event.as_event())?;

    let mut batch = Batch::new();
    batch.push(Message::new(&args.topic, body).attributes(&attributes))?;
    if let Some(key) = &args.idempotency_key {
        batch.set_idempotency_key(key);
    }
    let (client, _) = Client::connect(server).await.map_err(remote::advise)?;
    let Published { id, position, duplicates, .. } = client.publish_batch(&batch).await?;
    let mut answer = serde_json::json!({ "id": id, "position": position });
    if duplicates > 0 {
        answer["duplicate"] = true.into();
    }
    print(&answer)?;
    Ok(Status::Success)
}

async fn publish_file(path: &Path, topic: &str, server: &Server) -> anyhow::Result<Status> {
    let input = Input::open(path)?;
    let (client, _) = Client::connect(server).await.map_err(remote::advise)?;
    let (sender, batches) = mpsc::channel(BATCHES_QUEUED_MAX);
    let topic = topic.to_owned();
    // A thread of its own, which a failure leaves behind: a read from a pipe can't be called off.
    let reader = std::thread::Builder::new()
        .spawn(move || read_batches(input, &topic, &sender))
        .context("can't start a thread")?;

    let tally = send_batches(&client, batches).await;
    let published = format!("{} published", report::counted(tally.count, "event"));
    let failure = match &tally.failure {
        Some((line, error)) => Some(format!("stopped at line {line}, with {published}: {error}")),
        None => {
            let faults = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            (faults > 0).then(|| format!("{published}, and {faults} skipped as broken"))
        }
    };
    let mut answer = serde_json::json!({ "count": tally.count });
    if tally.duplicates > 0 {
        answer["duplicates"] = tally.duplicates.into();
    }
    if tally.duplicates > 0 && tally.duplicates == tally.count {
        answer["duplicate"] = true.into();
    }
    let printed = print(&answer);
    match failure {
        Some(failure) => bail!(failure),
        None => printed.map(|()| Status::Success),
    }
}

/// A batch, and the line of its first event.
type Numbered = (usize, Batch);

/// Reads to the end, or until nobody takes the batches. Gives the number of faults.
fn read_batches(mut input: Input, topic: &str, sender: &mpsc::Sender<Numbered>) -> u64 {
    let (mut first_line, mut batch) = (0, Batch::new());
    loop {
        let step = input.step();
        let has_ended = matches!(step, Step::End);
        if let Step::Event(item, faults) = step {
            if batch.is_empty() {
                first_line = item.line;
            }
            if let Err(fault) = push(item, topic, &mut batch) {
                faults.report_line(item.line, fault);
            }
        }
        let is_due = has_ended || batch.size_bytes() >= BATCH_BYTES || input.may_block();
        let is_refused = is_due
            && !batch.is_empty()
            && sender.blocking_send((first_line, std::mem::take(&mut batch))).is_err();
        if has_ended || is_refused {
            return input.faults.count;
        }
    }
}

fn push(item: &Item, topic: &str, batch: &mut Batch) -> Result<(), Error> {
    match item.form {
        // In a subscriber's output, a gap says what that subscriber missed, which is no news to others.
        Form::CloudEvent if item.event.topic == "$tidings/gap" => Ok(()),
        Form::CloudEvent => batch.push_cloud_event(topic, &item.text),
        Form::Json => batch.push(Message::json(topic, &item.event.body)),
        Form::Xml => batch.push(Message::new(topic, &item.event.body)),
    }
}

/// What the server has answered.
#[derive(Debug, Default)]
struct Tally {
    count: u64,
    duplicates: u64,
    /// The first line of the first batch that failed.
    failure: Option<(usize, Error)>,
}

impl Tally {
    fn add(&mut self, line: usize, outcome: Result<Published, Error>) {
        match outcome {
            Ok(published) => {
                self.count += published.count;
                self.duplicates += published.duplicates;
            }
            Err(error) if self.failure.as_ref().is_none_or(|(first, _)| line < *first) => {
                self.failure = Some((line, error));
            }
            Err(_) => {}
        }
    }
}

/// Sends batches as they come, until one fails, and waits for every answer.
async fn send_batches(client: &Client, mut batches: mpsc::Receiver<Numbered>) -> Tally {
    let mut tally = Tally::default();
    let mut unanswered: VecDeque<(usize, Pending)> = VecDeque::new();
    while tally.failure.is_none() {
        let oldest = async {
            let (line, pending) = unanswered.front_mut()?;
            Some((*line, pending.await))
        };
        tokio::select! {
            biased;
            Some((line, outcome)) = oldest => {
                unanswered.pop_front();
                tally.add(line, outcome);
            }
            next = batches.recv() => {
                let Some((line, batch)) = next else { break };
                match client.send(&batch).await {
                    Ok(pending) => unanswered.push_back((line, pending)),
                    Err(error) => tally.add(line, Err(error)),
                }
            }
        }
    }
    for (line, pending) in unanswered {
        tally.add(line, pending.await);
    }
    tally
}

fn print(answer: &serde_json::Value) -> anyhow::Result<()> {
    let mut output = Output::new();
    output.json(&answer.to_string())?;
    output.flush()
}
