//! Publishing the events of a file, in pipelined batches.

use crate::input::{Input, Step};
use crate::{Status, output, report};
use anyhow::{Context, bail};
use std::collections::VecDeque;
use std::path::Path;
use tidings_client::{Batch, Client, Error, Message, Pending, PublishOptions, Published, Server};
use tidings_event::file::{Form, Item};
use tokio::sync::mpsc;

/// A batch goes once it has this much, or as soon as the next event would have to be waited for.
const BATCH_BYTES: usize = 256 << 10;
/// Batches that are read and not yet sent.
const BATCHES_QUEUED_MAX: usize = 4;

pub async fn publish(
    path: &Path,
    topic: &str,
    options: PublishOptions,
    server: &Server,
) -> anyhow::Result<Status> {
    let input = Input::open(path)?;
    let (client, _) = Client::connect(server).await?;
    let (sender, batches) = mpsc::channel(BATCHES_QUEUED_MAX);
    let (own_topic, is_plain) = (topic.to_owned(), options == PublishOptions::new());
    // A thread of its own, which a failure leaves behind: a read from a pipe can't be called off.
    let reader = std::thread::Builder::new()
        .spawn(move || read_batches(input, &own_topic, is_plain, &sender))
        .context("can't start a thread")?;

    let tally = send_batches(&client, topic, &options, batches).await;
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
    let printed = output::print(&answer);
    match failure {
        Some(failure) => bail!(failure),
        None => printed.map(|()| Status::Success),
    }
}

/// What one request publishes.
#[derive(Debug)]
enum Load {
    Batch(Batch),
    /// A batch can't have options, so events that have some go one by one.
    One {
        form: Form,
        text: String,
        body: Vec<u8>,
    },
}

/// A load, and the line of its first event.
type Numbered = (usize, Load);

/// Reads to the end, or until nobody takes the batches. Gives the number of faults.
fn read_batches(
    mut input: Input,
    topic: &str,
    is_plain: bool,
    sender: &mpsc::Sender<Numbered>,
) -> u64 {
    let (mut first_line, mut batch) = (0, Batch::new());
    loop {
        let step = input.step();
        let has_ended = matches!(step, Step::End);
        let mut load = None;
        if let Step::Event(item, faults) = step
            && !is_gap(item)
        {
            if batch.is_empty() {
                first_line = item.line;
            }
            match batch.push(message(topic, item.form, &item.text, &item.event.body)) {
                Err(fault) => faults.report_line(item.line, fault),
                Ok(()) if is_plain => {}
                Ok(()) => {
                    batch.clear();
                    let (text, body) = (item.text.clone(), item.event.body.clone());
                    load = Some(Load::One { form: item.form, text, body });
                }
            }
        }
        let is_due = has_ended || batch.size_bytes() >= BATCH_BYTES || input.may_block();
        if is_due && !batch.is_empty() {
            load = Some(Load::Batch(std::mem::take(&mut batch)));
        }
        let is_refused = load.is_some_and(|load| sender.blocking_send((first_line, load)).is_err());
        if has_ended || is_refused {
            return input.faults.count;
        }
    }
}

/// In a subscriber's output, a gap says what that subscriber missed, which is no news to others.
fn is_gap(item: &Item) -> bool {
    item.form == Form::CloudEvent && item.event.topic == "$tidings/gap"
}

fn message<'a>(topic: &'a str, form: Form, text: &'a str, body: &'a [u8]) -> Message<'a> {
    match form {
        Form::CloudEvent => Message::cloud_event(topic, text),
        Form::Json => Message::json(topic, body),
        Form::Xml => Message::new(topic, body),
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
async fn send_batches(
    client: &Client,
    topic: &str,
    options: &PublishOptions,
    mut batches: mpsc::Receiver<Numbered>,
) -> Tally {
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
                let Some((line, load)) = next else { break };
                let sent = match &load {
                    Load::Batch(batch) => client.send(batch).await,
                    Load::One { form, text, body } => {
                        client.send_with(message(topic, *form, text, body), options).await
                    }
                };
                match sent {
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
