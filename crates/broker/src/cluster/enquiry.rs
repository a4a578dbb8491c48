//! What a node asks its hub about the other brokers, since only the hub has the links, and what it asks of all
//! about their subscriptions.

use super::calls::{Call, Outcome};
use super::message::{Ask, Reply};
use super::proposal::malformed;
use super::shards::SHARDS;
use super::{Node, TOLD, blocking};
use crate::network::{self, Surroundings, Traced};
use crate::{Broker, Core, Error, durable};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde::{Deserialize, Serialize};
use tidings_event::TopicPattern;
use tidings_matcher::Scratch;
use tidings_routing::BrokerId;
use tidings_store::{Entry, pack, unpack};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Question {
    Surroundings,
    Name(u64),
    /// After the event with this id.
    Trace(String),
    /// To the broker at which a part of a pattern runs.
    Part(u64, String),
    Audience(Subject),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Answer {
    Surroundings(Surroundings),
    Name(Option<String>),
    /// The packed event and whether it was sent, or else the brokers that gave no answer.
    Trace(Result<(Bytes, bool), Vec<String>>),
    Part(Option<Vec<u8>>),
    Audience(bool),
}

/// What a subscription may be there for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Subject {
    Topic(String),
    /// A packed entry.
    Events(Bytes),
}

pub(super) fn packed(entry: &Entry) -> Bytes {
    let mut bytes = Vec::new();
    pack([entry], &mut bytes);
    bytes.into()
}

pub(super) fn unpacked(core: &Core, bytes: &[u8]) -> Result<Entry, Error> {
    unpack(bytes, core.run.incarnation).and_then(|mut it| it.pop()).ok_or_else(malformed)
}

impl Subject {
    pub fn of(entry: &Entry) -> Self {
        Self::Events(packed(entry))
    }

    /// Whether any of this broker's own subscriptions is.
    pub(super) fn has_audience(&self, core: &Core) -> Result<bool, Error> {
        let entry = match self {
            Self::Topic(topic) => return Ok(core.index.snapshot().has_takers_on(topic)),
            Self::Events(bytes) => unpacked(core, bytes)?,
        };
        let (snapshot, mut scratch, mut is_met) =
            (core.index.snapshot(), Scratch::default(), false);
        for (event, at) in entry.batch.iter().zip(0..) {
            let stamp = Some(entry.stamp().offset(at));
            snapshot.each_match(&event, stamp, &mut scratch, |it| is_met |= it / TOLD != 1);
        }
        Ok(is_met)
    }
}

impl Question {
    /// On the hub. This blocks.
    pub(super) fn answer(self, core: &Core) -> Result<Answer, Error> {
        Ok(match self {
            Self::Surroundings => Answer::Surroundings(Surroundings::of(core)?),
            Self::Name(broker) => Answer::Name(core.network.name_of(BrokerId(broker))),
            Self::Trace(id) => Answer::Trace(match network::trace(core, &id)? {
                Traced::Found { entry, was_sent } => Ok((packed(&entry), was_sent)),
                Traced::Nowhere(silent) => Err(silent),
            }),
            Self::Part(broker, text) => {
                Answer::Part(network::ask_of_part(core, BrokerId(broker), &text))
            }
            Self::Audience(subject) => Answer::Audience(subject.has_audience(core)?),
        })
    }
}

/// When the first digest of this broker's subscriptions on a topic is due after this time. This blocks.
pub(crate) fn own_digest_us(core: &Core, topic: &str, after_us: i64) -> Result<Option<i64>, Error> {
    durable::first_digest_us(core, &core.index.members_on(&TopicPattern::parse(topic)?), after_us)
}

impl Node {
    /// This blocks.
    pub fn enquire(&self, question: Question) -> Result<Answer, Error> {
        match self.ask(Ask::Enquire(question))? {
            Reply::Answer(answer) => Ok(answer?),
            _ => Err(malformed()),
        }
    }

    /// This blocks.
    pub fn trace(&self, core: &Core, id: &str) -> Result<Traced, Error> {
        match self.enquire(Question::Trace(id.into()))? {
            Answer::Trace(Ok((bytes, was_sent))) => {
                Ok(Traced::Found { entry: unpacked(core, &bytes)?, was_sent })
            }
            Answer::Trace(Err(silent)) => Ok(Traced::Nowhere(silent)),
            _ => Err(malformed()),
        }
    }

    /// This blocks.
    pub fn name_of(&self, broker: BrokerId) -> Option<String> {
        let Ok(Answer::Name(name)) = self.enquire(Question::Name(broker.0)) else { return None };
        name
    }

    /// Whether any subscription is there for it, at any node or linked broker. `None` if that can't be told just now.
    pub async fn has_audience(&self, core: &Core, subject: Subject) -> Option<bool> {
        if subject.has_audience(core).ok()? {
            return Some(true);
        }
        let view = self.view.borrow().clone();
        let of_node = |outcome| matches!(outcome, Ok(Outcome::Audience(it)) if it);
        let call = Call::Audience(subject.clone());
        let mut answers = FuturesUnordered::from_iter(
            self.call_others(&call)
                .map(|it| it.map(move |it| it.is_ok().then(|| of_node(it))).boxed()),
        );
        let of_hub = self.request(|| Ask::Enquire(Question::Audience(subject.clone())));
        let of_hub = of_hub.map(|reply| match reply {
            Ok(Reply::Answer(Ok(Answer::Audience(it)))) => Some(it),
            _ => None,
        });
        answers.extend(view.is_linked.then(|| of_hub.boxed()));
        let mut is_known = view.peers.iter().map(|it| it.shards.len()).sum::<usize>() == SHARDS;
        while let Some(answer) = answers.next().await {
            if answer == Some(true) {
                return answer;
            }
            is_known &= answer.is_some();
        }
        // A subscription that has moved meanwhile may have been missed at both ends.
        (is_known && self.view.borrow().peers == view.peers).then_some(false)
    }

    /// As [`own_digest_us`], of the other nodes. This blocks.
    pub fn others_digest_us(&self, topic: &str, after_us: i64) -> Option<i64> {
        let answers = self.ask_others(&Call::DigestDue(topic.into(), after_us)).into_iter();
        answers.filter_map(|it| if let Outcome::DigestDue(at) = it { at } else { None }).min()
    }
}

impl Broker {
    /// On a node, whether any subscription may want any of the events that are about to be published. This blocks.
    pub(crate) fn is_heard(&self, entry: &Entry) -> Option<bool> {
        let (core, node) = (&*self.core, self.core.node()?);
        let asking = node.has_audience(core, Subject::of(entry));
        Some(blocking(|| node.runtime.block_on(asking)) != Some(false))
    }
}
