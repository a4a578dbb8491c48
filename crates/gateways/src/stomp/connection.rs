//! A connection that has been accepted, and the frames that it sends.

use super::destination::Inbox;
use super::frame::{Frame, Parser, Version, Writer, put_error};
use super::message;
use super::subscribe::Subscription;
use super::transaction::{Transactions, Verdicts};
use crate::messaging::headers::Builder;
use crate::messaging::{End, Inflows, Intake, Link, Protocol, Roster};
use std::task::Context;
use std::time::Duration;
use tidings_broker::Broker;
use tidings_broker::units::quoted;
use tidings_event::Event;
use tokio::time::Instant;

/// How often heart-beats are due from the client, and to it. Zero is never.
pub struct Beats {
    heard: Duration,
    sent: Duration,
    last_sent: Instant,
}

impl Beats {
    pub fn new(heard: Duration, sent: Duration) -> Self {
        Self { heard, sent, last_sent: Instant::now() }
    }
}

pub struct Stomp {
    pub(super) parser: Parser,
    pub(super) inbox: Inbox,
    pub(super) client_id: Option<String>,
    pub(super) subscriptions: Roster<Subscription>,
    pub(super) inflows: Inflows,
    /// Whether live events go first in the next write.
    pub(super) is_live_turn: bool,
    pub(super) transactions: Transactions,
    beats: Beats,
    /// What the frame that has failed asked for.
    failed_receipt: Option<Box<str>>,
}

/// What lasts for one read.
#[derive(Default)]
struct Turn {
    builder: Builder,
    verdicts: Verdicts,
    /// RECEIPT frames.
    answers: Vec<u8>,
}

/// Stages events before acknowledgements, so that no crash keeps only the acknowledgement of their cause.
fn settle(link: &mut Link, intake: &mut Intake, turn: &mut Turn) -> Result<(), End> {
    intake.stage(link)?;
    turn.verdicts.stage(link)?;
    intake.answers.append(&mut turn.answers);
    intake.stage(link)
}

impl Stomp {
    pub(super) fn new(
        version: Version,
        beats: Beats,
        tag: &str,
        client_id: Option<String>,
    ) -> Self {
        let (parser, inbox) = (Parser::new(version, usize::MAX), Inbox::new(tag));
        let (subscriptions, inflows, is_live_turn, transactions, failed_receipt) =
            Default::default();
        Self {
            parser,
            inbox,
            client_id,
            subscriptions,
            inflows,
            is_live_turn,
            transactions,
            beats,
            failed_receipt,
        }
    }

    async fn frames(
        &mut self,
        link: &mut Link,
        intake: &mut Intake,
        input: &mut &[u8],
        turn: &mut Turn,
    ) -> Result<(), End> {
        while let Some(frame) = self.parser.take(input)? {
            let outcome = match frame.command {
                "SEND" => self.publish(link, intake, &frame, &mut turn.builder),
                "ACK" | "NACK" => self.answer(link, &frame, turn),
                "DISCONNECT" => Ok(()),
                _ => Box::pin(self.steer(link, intake, &frame, turn)).await,
            };
            outcome.inspect_err(|_| self.failed_receipt = frame.get("receipt").map(Box::from))?;
            if let Some(id) = frame.get("receipt") {
                Writer::begin(&mut turn.answers, self.parser.version, "RECEIPT")
                    .header("receipt-id", &[id])
                    .end();
            }
            if frame.command == "DISCONNECT" {
                return Err(End::Done);
            }
        }
        Ok(())
    }

    fn publish(
        &mut self,
        link: &mut Link,
        intake: &mut Intake,
        frame: &Frame<'_>,
        builder: &mut Builder,
    ) -> Result<(), End> {
        let destination = frame.need("destination")?;
        message::add_headers(builder, frame, &self.inbox)?;
        if let Some(name) = frame.get("transaction") {
            let topic = self.inbox.topic(destination)?;
            let event = Event { attributes: builder.finish(), ..Event::new(&topic, frame.body) };
            return self.transactions.add_event(&link.broker, name, event);
        }
        intake.aim(&link.broker, destination.as_bytes(), |text| self.inbox.topic(text))?;
        Ok(intake.push(link, builder.finish(), frame.body)??)
    }

    fn answer(&mut self, link: &Link, frame: &Frame<'_>, turn: &mut Turn) -> Result<(), End> {
        let answer = self.read_answer(frame)?;
        match frame.get("transaction") {
            Some(name) => self.transactions.add_answer(&link.broker, name, answer)?,
            None => self.resolve(&answer, &mut turn.verdicts),
        }
        Ok(())
    }

    async fn steer(
        &mut self,
        link: &mut Link,
        intake: &mut Intake,
        frame: &Frame<'_>,
        turn: &mut Turn,
    ) -> Result<(), End> {
        settle(link, intake, turn)?;
        match frame.command {
            "SUBSCRIBE" => self.subscribe(link, frame).await?,
            "UNSUBSCRIBE" => self.unsubscribe(link, frame).await?,
            "BEGIN" => self.transactions.begin(frame.need("transaction")?)?,
            "ABORT" => drop(self.transactions.end(frame.need("transaction")?)?),
            "COMMIT" => {
                let transaction = self.transactions.end(frame.need("transaction")?)?;
                self.commit(link, transaction)?;
            }
            "CONNECT" | "STOMP" => return Err(End::unexpected("a connection signs in only once")),
            other => return Err(End::malformed(format!("there is no command {}", quoted(other)))),
        }
        link.keep_pace().await;
        Ok(())
    }
}

impl Protocol for Stomp {
    const NAME: &str = "stomp";

    async fn receive(
        &mut self,
        link: &mut Link,
        intake: &mut Intake,
        input: &mut &[u8],
    ) -> Result<(), End> {
        let mut turn = Turn::default();
        let outcome = self.frames(link, intake, input, &mut turn).await;
        settle(link, intake, &mut turn).and(outcome)
    }

    fn send(&mut self, link: &mut Link, context: &mut Context<'_>) -> Result<bool, End> {
        self.deliver(link, context)
    }

    fn tick(&mut self, link: &mut Link, now: Instant) -> Result<Option<Instant>, End> {
        let Beats { heard, sent, last_sent } = &mut self.beats;
        let patience = (!heard.is_zero()).then(|| link.heard + 2 * *heard);
        if patience.is_some_and(|until| now >= until) {
            return Err(End::refused(
                "keep_alive",
                format!("nothing came for two heart-beats of {} ms", heard.as_millis()),
            ));
        }
        // A little early, since some clients allow no delay.
        let interval = sent.mul_f32(0.9);
        if !sent.is_zero() && now >= *last_sent + interval {
            link.socket.out().push(b'\n');
            *last_sent = now;
        }
        Ok(patience.into_iter().chain((!sent.is_zero()).then(|| *last_sent + interval)).min())
    }

    async fn finish(self, _: &Broker, end: &End) -> Vec<u8> {
        let mut out = Vec::new();
        if let Some(problem) = end.problem() {
            put_error(&mut out, self.parser.version, problem, self.failed_receipt.as_deref());
        }
        out
    }
}
