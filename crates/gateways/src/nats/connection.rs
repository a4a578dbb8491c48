//! A connection that has been accepted.

use super::connect::Terms;
use super::message;
use super::operation::{self, Operation, Publish};
use super::refusal::{EXPIRED, put_farewell, put_refusal};
use crate::messaging::headers::{Builder, Envelope, NO_ECHO, REPLY_TO};
use crate::messaging::spelling::{from_nats, from_nats_filter};
use crate::messaging::{Asked, End, Intake, Link, Memo, Protocol, Roster};
use crate::problem::Problem;
use std::task::Context;
use std::time::Duration;
use tidings_broker::{Broker, Start};
use tidings_event::{Event, topic};
use tokio::time::Instant;

/// A client that is silent for this long is pinged, and after three times as long it is given up.
const PING_AFTER: Duration = Duration::from_mins(2);
/// A PONG follows the events that were there before it, but waits for no more writes of them than this.
const PONG_WRITES_MAX: u8 = 64;
const SID_BYTES_MAX: usize = 256;
/// The kind of a publish that has no headers and no reply subject.
const PLAIN: u8 = 0;
const NO_RESPONDERS: &[u8] = b"NATS/1.0 503\r\n\r\n";
const NO_JETSTREAM: &[u8] = br#"{"type":"io.nats.jetstream.api.v1.error","error":{"code":503,"err_code":10076,"description":"this is Tidings, which has no JetStream; use its durable subscriptions"}}"#;

struct Subscription {
    delivered: u64,
    most: u64,
}

impl Subscription {
    /// Gives whether it takes one more message. If that is its last, it adds its id to `spent`.
    #[inline]
    fn count(&mut self, id: u32, spent: &mut Vec<u32>) -> bool {
        self.delivered += 1;
        if self.delivered == self.most {
            spent.push(id);
        }
        self.delivered <= self.most
    }
}

pub struct Nats {
    terms: Terms,
    subscriptions: Roster<Subscription>,
    /// Those that have ended, and may still have events to hand out.
    retired: Vec<u32>,
    /// That are owed, and the writes for which they have been.
    pongs: u32,
    pong_writes: u8,
    pinged: Instant,
}

impl Nats {
    pub fn new(terms: Terms) -> Self {
        let (subscriptions, retired, pongs, pong_writes) = Default::default();
        Self { terms, subscriptions, retired, pongs, pong_writes, pinged: Instant::now() }
    }

    /// The inner refusal is of this message alone.
    #[inline]
    fn publish(
        &self,
        link: &mut Link,
        intake: &mut Intake,
        builder: &mut Builder,
        publish: Publish<'_>,
    ) -> Result<Result<(), Problem>, End> {
        builder.clear();
        self.terms.tag.iter().for_each(|tag| builder.set(NO_ECHO, tag));
        let mut inbox = None;
        if !publish.reply.is_empty() {
            match reply_topic(publish.reply) {
                Ok(topic) => builder.set(REPLY_TO, inbox.insert(topic)),
                Err(problem) => return Ok(Err(problem)),
            }
        }
        if publish.subject.starts_with(b"$JS.") {
            let Some(inbox) = inbox else {
                return Ok(Err(Problem::new("invalid_topic", "there is no JetStream here")));
            };
            self.answer(link, intake, &Event::new(&inbox, NO_JETSTREAM), &[]);
            return Ok(Ok(()));
        }
        let mut outcome = intake.aim(&link.broker, publish.subject, from_nats);
        if outcome.is_ok() && !publish.headers.is_empty() {
            outcome = message::add_headers(builder, publish.headers);
        }
        if outcome.is_err() {
            return Ok(outcome);
        }
        let Some(inbox) = inbox.filter(|_| self.terms.minds_silence) else {
            let outcome = intake.push(link, builder.finish(), publish.body)?;
            if outcome.is_ok()
                && publish.reply.is_empty()
                && publish.headers.is_empty()
                && !self.terms.is_verbose
            {
                intake.allow_again(PLAIN);
            }
            return Ok(outcome);
        };
        intake.stage(link)?;
        let outcome = intake.push(link, builder.finish(), publish.body)?;
        if intake.has_events() && !intake.stage_minding(link, true)? {
            self.answer(link, intake, &Event::new(&inbox, &[]), NO_RESPONDERS);
        }
        Ok(outcome)
    }

    /// Answers a request itself, if the client listens where it asked to be answered.
    #[cold]
    fn answer(&self, link: &Link, intake: &mut Intake, event: &Event<'_>, headers: &[u8]) {
        if let Some(sid) =
            link.session.selecting(event.topic).and_then(|id| self.subscriptions.key(id))
        {
            message::put_start(&mut intake.answers, event.topic, sid, None, !headers.is_empty());
            message::put_rest(&mut intake.answers, headers, event.body);
        }
    }

    async fn subscribe(
        &mut self,
        link: &mut Link,
        subject: &str,
        group: Option<&str>,
        sid: &str,
    ) -> Result<(), Problem> {
        if self.subscriptions.id(sid).is_some() {
            return Ok(());
        } else if sid.len() > SID_BYTES_MAX
            || group.is_some_and(|group| group.len() > SID_BYTES_MAX)
        {
            return Err(Problem::request(format!(
                "a sid and a group's name have at most {SID_BYTES_MAX} bytes"
            )));
        }
        let mut asked = Asked::default();
        asked.topic = from_nats_filter(asked.take_filter(&link.broker, subject, '.')?)?;
        let mut selection = asked.select(&link.broker).await?;
        if let Some(group) = group {
            selection = link.broker.in_group(selection, &format!("nats:{group}"))?;
        }
        link.session.subscribe(self.subscriptions.next_id(), selection, Start::Now).await?;
        self.subscriptions.add(sid, Subscription { delivered: 0, most: u64::MAX });
        Ok(())
    }

    async fn unsubscribe(&mut self, link: &mut Link, sid: &str, most: u64) -> Result<(), End> {
        let Some(id) = self.subscriptions.id(sid) else { return Ok(()) };
        match self.subscriptions.get(id) {
            Some((_, subscription)) if most > subscription.delivered => subscription.most = most,
            _ if most > 0 => self.remove(link, id)?,
            // A client that drains still wants what is on its way.
            _ => {
                link.session.wind_down(id).await?;
                self.subscriptions.retire(id);
                self.retired.push(id);
            }
        }
        Ok(())
    }

    fn remove(&mut self, link: &mut Link, id: u32) -> Result<(), End> {
        if link.session.selection(id).is_ok() {
            self.subscriptions.remove(id);
            link.session.unsubscribe(id)?;
        }
        Ok(())
    }

    fn deliver(&mut self, link: &mut Link) -> Result<(), End> {
        let (Self { terms, subscriptions, .. }, mut headers, mut spent) =
            (&mut *self, Vec::new(), Vec::new());
        let mut memo = Memo::default();
        link.take_live(|delivery, out| {
            if let Some((id, body)) = memo.fit(delivery) {
                if subscriptions.get(id).is_some_and(|(_, one)| one.count(id, &mut spent)) {
                    out.extend_from_slice(&memo.frame);
                    message::put_rest(out, &headers, body);
                }
                return;
            }
            let event = delivery.event();
            let envelope = Envelope::of(event.attributes);
            if terms.tag.is_some() && envelope.no_echo == terms.tag.as_deref() {
                return;
            }
            memo.forget();
            headers.clear();
            if terms.takes_headers {
                message::put_headers(&mut headers, &envelope);
            }
            let reply_to = envelope.reply_to();
            for id in delivery.subscriptions {
                let Some((sid, one)) = subscriptions.get(*id) else { continue };
                if one.count(*id, &mut spent) {
                    let start = out.len();
                    message::put_start(
                        out,
                        event.topic,
                        sid,
                        reply_to.as_deref(),
                        !headers.is_empty(),
                    );
                    memo.keep(delivery, |frame| frame.extend_from_slice(&out[start..]));
                    message::put_rest(out, &headers, event.body);
                }
            }
        })?;
        spent.into_iter().try_for_each(|id| self.remove(link, id))
    }
}

fn reply_topic(subject: &[u8]) -> Result<String, Problem> {
    let subject = std::str::from_utf8(subject)
        .map_err(|_| Problem::new("invalid_topic", "the reply subject is not UTF-8"))?;
    let topic = from_nats(subject)?.into_owned();
    Ok(topic::check(&topic).map(|()| topic)?)
}

impl Protocol for Nats {
    const NAME: &str = "nats";

    async fn receive(
        &mut self,
        link: &mut Link,
        intake: &mut Intake,
        input: &mut &[u8],
    ) -> Result<(), End> {
        let mut builder = Builder::default();
        while let Some(operation) = operation::take(input)? {
            let (outcome, act, subject) = match operation {
                Operation::Publish(publish) => {
                    (self.publish(link, intake, &mut builder, publish)?, "Publish", publish.subject)
                }
                Operation::Subscribe { subject, group, sid } => {
                    intake.stage(link)?;
                    let outcome = Box::pin(self.subscribe(link, subject, group, sid)).await;
                    link.keep_pace().await;
                    (outcome, "Subscription", subject.as_bytes())
                }
                Operation::Unsubscribe { sid, most } => {
                    intake.stage(link)?;
                    Box::pin(self.unsubscribe(link, sid, most)).await?;
                    (Ok(()), "", &[][..])
                }
                Operation::Ping => {
                    intake.marks += 1;
                    continue;
                }
                Operation::Nothing => continue,
                Operation::Connect(_) => {
                    return Err(End::unexpected("CONNECT comes first, and only once"));
                }
            };
            match outcome {
                Ok(()) if self.terms.is_verbose => intake.answers.extend_from_slice(b"+OK\r\n"),
                Ok(()) => {
                    while let Some(body) = intake
                        .last_topic(PLAIN)
                        .and_then(|subject| operation::take_body(input, subject))
                    {
                        intake.push_again(body);
                    }
                }
                Err(problem) => {
                    // The end of its rights is no fault of this operation.
                    link.broker.check_caller()?;
                    link.note_refusal::<Self>(&problem);
                    let group = match operation {
                        Operation::Subscribe { group, .. } => group,
                        _ => None,
                    };
                    put_refusal(
                        &problem,
                        act,
                        &String::from_utf8_lossy(subject),
                        group,
                        &mut intake.answers,
                    );
                }
            }
        }
        Ok(())
    }

    fn send(&mut self, link: &mut Link, context: &mut Context<'_>) -> Result<bool, End> {
        self.pongs = self.pongs.saturating_add(std::mem::take(&mut link.answers.marks));
        let mut has_events = link.poll_events(context)?;
        if has_events {
            self.deliver(link)?;
        }
        if self.pongs == 0 && self.retired.is_empty() {
            return Ok(has_events);
        }
        has_events = has_events && link.poll_events(context)?;
        let is_draining = link.session.is_winding_down();
        if !is_draining {
            std::mem::take(&mut self.retired)
                .into_iter()
                .for_each(|id| _ = self.subscriptions.remove(id));
        }
        self.pong_writes = self.pong_writes.saturating_add(1);
        if self.pongs > 0 && !is_draining && (!has_events || self.pong_writes > PONG_WRITES_MAX) {
            self.pay_up(link);
        }
        Ok(has_events)
    }

    fn pay_up(&mut self, link: &mut Link) {
        let pongs = self.pongs.saturating_add(std::mem::take(&mut link.answers.marks));
        (0..pongs).for_each(|_| link.socket.out().extend_from_slice(b"PONG\r\n"));
        (self.pongs, self.pong_writes) = (0, 0);
    }

    fn tick(&mut self, link: &mut Link, now: Instant) -> Result<Option<Instant>, End> {
        if now >= link.heard + 3 * PING_AFTER {
            return Err(End::refused("keep_alive", "the client has answered no PING"));
        } else if now >= link.heard.max(self.pinged) + PING_AFTER {
            link.socket.out().extend_from_slice(b"PING\r\n");
            self.pinged = now;
        }
        Ok(Some(link.heard.max(self.pinged) + PING_AFTER))
    }

    async fn finish(self, broker: &Broker, end: &End) -> Vec<u8> {
        if end.problem().is_some_and(|it| it.code == "unauthenticated") && broker.has_expired() {
            return EXPIRED.to_vec();
        }
        let mut out = Vec::new();
        end.problem().into_iter().for_each(|problem| put_farewell(problem, &mut out));
        out
    }
}
