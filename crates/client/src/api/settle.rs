//! Pulling a durable subscription's events, and settling them.

use super::Api;
use super::subscriptions::about;
use crate::protocol::{duration_text, given};
use crate::{Delivery, Error, Message};
use hyper::Method;
use serde_json::{Map, Value, json};
use std::time::Duration;

/// The most that the server takes in one call.
const RECEIPTS_MAX: usize = 10_000;

/// The answer to [`Api::ack_and_publish`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Acknowledged {
    /// Events that this call settled.
    pub acknowledged: u64,
    /// Events that this call published.
    pub published: u64,
    /// All had been acknowledged before, by a retry or another consumer, so nothing was published.
    pub duplicate: bool,
}

/// What is to become of events that are [given back](Api::nack).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Nack {
    /// They are handed out again at once.
    Retry,
    /// They are handed out again after this long.
    RetryAfter(Duration),
    /// They are given up, and go to the subscription's dead-letter topic if it has one.
    GiveUp,
}

fn texts(receipts: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Value> {
    receipts.into_iter().map(|receipt| receipt.as_ref().into()).collect()
}

impl Api {
    /// Takes up to `max` events of a durable subscription as soon as there is one, or none after
    /// `wait`. Each comes again after its timeout, unless it is [acknowledged](Self::ack).
    pub async fn pull(&self, name: &str, max: u32, wait: Duration) -> Result<Delivery, Error> {
        let body = json!({"max": max, "wait": duration_text(wait)});
        self.ask(about(Method::POST, name).name("pull").json(body).patience(wait)).await?.events()
    }

    /// Settles events for good, by their [receipts](crate::Event::receipt). Gives the number that
    /// were not settled before. It is safe to repeat.
    pub async fn ack(
        &self,
        name: &str,
        receipts: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<u64, Error> {
        self.settle(name, "ack", texts(receipts), Map::new(), "acknowledged").await
    }

    /// Acknowledges up to 10,000 events and publishes others, so that both happen or neither does.
    /// It is safe to repeat: each input makes its outputs exactly once. If only some of the events
    /// were settled before, it is refused as a `conflict`.
    pub async fn ack_and_publish(
        &self,
        name: &str,
        receipts: impl IntoIterator<Item = impl AsRef<str>>,
        messages: &[Message<'_>],
    ) -> Result<Acknowledged, Error> {
        let publish = messages.iter().map(|it| it.fields()).collect::<Result<Vec<_>, _>>()?;
        let body = json!({"receipts": texts(receipts), "publish": publish});
        let answer = self.ask(about(Method::POST, name).name("ack").json(body)).await?;
        Ok(Acknowledged {
            acknowledged: answer.get("acknowledged")?,
            published: answer.get::<Option<_>>("published")?.unwrap_or(0),
            duplicate: answer.get::<Option<_>>("duplicate")?.unwrap_or(false),
        })
    }

    /// Gives events back, and says how many were still unsettled.
    pub async fn nack(
        &self,
        name: &str,
        receipts: impl IntoIterator<Item = impl AsRef<str>>,
        nack: Nack,
    ) -> Result<u64, Error> {
        let fields = match nack {
            Nack::Retry => Map::new(),
            Nack::RetryAfter(delay) => given([("delay", Some(duration_text(delay)))]),
            Nack::GiveUp => given([("give_up", Some(true))]),
        };
        self.settle(name, "nack", texts(receipts), fields, "returned").await
    }

    /// Makes as many calls as the receipts need, and adds up the field `counted` of the answers.
    async fn settle(
        &self,
        name: &str,
        action: &str,
        receipts: Vec<Value>,
        fields: Map<String, Value>,
        counted: &str,
    ) -> Result<u64, Error> {
        let mut count = 0;
        for receipts in receipts.chunks(RECEIPTS_MAX) {
            let mut body = fields.clone();
            body.insert("receipts".into(), receipts.into());
            let answer = self.ask(about(Method::POST, name).name(action).json(body)).await?;
            count += answer.get::<u64>(counted)?;
        }
        Ok(count)
    }
}
