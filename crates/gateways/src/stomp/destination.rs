//! Destinations as topics, and back.

use std::borrow::Cow;
use tidings_broker::INBOXES;
use tidings_broker::units::quoted;
use tidings_event::Invalid;

pub const TOPIC: &str = "/topic/";
pub const SUBSCRIPTION: &str = "/subscription/";
/// Without its first `/`, it starts the queue's topic.
pub const QUEUE: &str = "/queue/";
const TEMPORARY: [&str; 2] = ["/temp-queue/", "/temp-topic/"];

/// What starts the topics of one connection's temporary destinations.
#[derive(Debug)]
pub struct Inbox(Box<str>);

impl Inbox {
    pub fn new(tag: &str) -> Self {
        Self(format!("{INBOXES}/{tag}").into())
    }

    pub fn topic<'a>(&self, destination: &'a str) -> Result<Cow<'a, str>, Invalid> {
        if let Some(topic) = destination.strip_prefix(TOPIC) {
            Ok(topic.into())
        } else if destination.starts_with(QUEUE) {
            Ok(destination[1..].into())
        } else if TEMPORARY.iter().any(|kind| destination.starts_with(kind)) {
            Ok([&self.0, destination].concat().into())
        } else {
            Err(Invalid::Topic(format!(
                "the destination {} must start with `/topic/`, `/queue/` or `/temp-queue/`",
                quoted(destination)
            )))
        }
    }

    /// In two parts. A queue's topic is spelled as a queue, unless it was asked for as a topic.
    pub fn destination<'a>(&self, topic: &'a str, is_topic: bool) -> [&'a str; 2] {
        match topic
            .strip_prefix(&*self.0)
            .filter(|rest| TEMPORARY.iter().any(|kind| rest.starts_with(kind)))
        {
            Some(own) => ["", own],
            None if !is_topic && topic.starts_with(&QUEUE[1..]) => ["/", topic],
            None => [TOPIC, topic],
        }
    }
}
