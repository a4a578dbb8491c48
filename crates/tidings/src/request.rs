//! `tidings request` and `tidings reply`: an event whose publisher waits for answers.

use crate::flags::{self, Envelope};
use crate::output::{self, Output};
use crate::remote::{self, Remote};
use crate::{Status, events, report};
use anyhow::Context;
use std::ffi::OsString;
use std::time::Duration;
use tidings_client::{Client, Follower, Message, PublishOptions, Server, Subscription, Update};
use tidings_event::time::format_duration;
use tidings_event::topic;

#[derive(Debug, clap::Args)]
#[command(after_help = "Exits 0 if an answer came, 1 if none did, and 2 after any error.")]
pub struct Args {
    /// The topic, such as prices/quote
    topic: String,

    /// The event's body: JSON, XML or any text
    #[arg(allow_negative_numbers = true)]
    body: Option<OsString>,

    /// Stop after this many answers
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,

    /// Stop waiting after this long
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = flags::duration)]
    timeout: Duration,

    /// Print the answers' bodies alone
    #[arg(long = "body")]
    body_alone: bool,

    #[command(flatten)]
    envelope: Envelope,

    #[command(flatten)]
    remote: Remote,
}

#[derive(Debug, clap::Args)]
pub struct ReplyArgs {
    /// The `receipt` of the event to answer
    #[arg(allow_hyphen_values = true)]
    receipt: String,

    /// The answer's body: JSON, XML or any text
    #[arg(allow_negative_numbers = true)]
    body: Option<OsString>,

    #[command(flatten)]
    envelope: Envelope,

    #[command(flatten)]
    remote: Remote,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    topic::check(&args.topic)?;
    let server = args.remote.server()?;
    remote::block_on(request(&args, &server))
}

async fn request(args: &Args, server: &Server) -> anyhow::Result<Status> {
    let body = args.body.as_deref().unwrap_or_default().as_encoded_bytes();
    let attributes = args.envelope.attributes(body)?;
    let message = Message::new(&args.topic, body).attributes(&attributes);
    let (client, _) = Client::connect(server).await?;
    let published =
        client.publish_with(message, &PublishOptions::new().feedback().report()).await?;
    let topic = published.feedback.context(
        "an event with that source and id was published before, so no answer can come; give it \
         another id",
    )?;
    let subscribers = published.subscribers.map_or(0, |reach| reach.live + reach.durable);
    if subscribers == 0 {
        report::note(format_args!("No answer: there is no subscriber for it on {}.", args.topic));
        return Ok(Status::No);
    }

    let answers = Subscription::new(topic).filter("@type != 'tidings.report'");
    let mut follower = Follower::start(server, answers.start(published.position)).await?;
    let mut wanted = args.count;
    let printing = print_answers(&mut follower, &mut wanted, args.body_alone);
    if let Ok(outcome) = tokio::time::timeout(args.timeout, printing).await {
        return outcome.map(|()| Status::Success);
    }
    let timeout = format_duration(args.timeout.try_into()?);
    let subscribers = report::counted(subscribers, "subscriber");
    if wanted == args.count {
        report::note(format_args!(
            "No answer came within {timeout}, though it went to {subscribers}."
        ));
        return Ok(Status::No);
    }
    let (came, count) = (args.count - wanted, args.count);
    report::warning(format_args!("only {came} of {count} answers came within {timeout}"));
    Ok(Status::Success)
}

async fn print_answers(
    follower: &mut Follower,
    wanted: &mut u64,
    body_alone: bool,
) -> anyhow::Result<()> {
    let mut output = Output::new();
    while *wanted > 0 {
        let update = follower.next().await?;
        events::tell_of_connection(&update);
        if let Update::Events(delivery) = update {
            // Any gap is of the channel as a whole, and no answer.
            for answer in delivery.iter().filter(|it| !it.is_gap()).take(*wanted as usize) {
                events::print(answer, body_alone, &mut output)?;
                *wanted -= 1;
            }
            output.flush()?;
        }
    }
    Ok(())
}

pub fn reply(args: ReplyArgs) -> anyhow::Result<Status> {
    anyhow::ensure!(!args.receipt.is_empty(), "the receipt is empty; give an event's `receipt`");
    let body = args.body.as_deref().unwrap_or_default().as_encoded_bytes();
    let attributes = args.envelope.attributes(body)?;
    let answer = Message::new("", body).attributes(&attributes);
    let id = args.remote.with_api(async |api| Ok(api.reply(&args.receipt, answer).await?))?;
    output::print(&serde_json::json!({"id": id}))?;
    Ok(Status::Success)
}
