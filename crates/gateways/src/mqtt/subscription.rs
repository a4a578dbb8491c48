//! One topic filter that a client has subscribed to.

use crate::messaging::spelling::from_mqtt_filter;
use crate::messaging::{Asked, durable_name};
use crate::problem::Problem;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::sync::Arc;
use tidings_broker::Broker;

/// The first byte of a note's key. A digest of the topic filter follows.
pub const NOTE: u8 = b's';
/// The same, for a note of the last topic whose retained message it was sent, while there are more.
pub const OWED: u8 = b'r';
const SHARE: &str = "$share/";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Subscription {
    pub asked: Asked,
    pub qos: u8,
    pub no_local: bool,
    pub retains_as_published: bool,
    pub identifier: Option<u32>,
    pub share: Option<Box<str>>,
    /// The durable subscription that it takes its events from, unless it is live.
    pub durable: Option<Arc<str>>,
}

pub fn key(filter: &str) -> Vec<u8> {
    [&[NOTE], &Sha256::digest(filter)[..16]].concat()
}

pub fn owed_key(filter: &str) -> Vec<u8> {
    [&[OWED], &key(filter)[1..]].concat()
}

impl Subscription {
    /// Takes a topic filter: `[$share/GROUP/][$where/FILTER/]TOPIC`.
    pub fn aim(&mut self, broker: &Broker, mut filter: &str) -> Result<(), Problem> {
        if let Some(rest) = filter.strip_prefix(SHARE) {
            let parts = rest
                .split_once('/')
                .filter(|(group, _)| !group.is_empty() && !group.contains(['+', '#']));
            let (group, rest) = parts.ok_or_else(|| {
                Problem::new("invalid_topic", "write this as `$share/GROUP/TOPIC`")
            })?;
            // Whoever had a message last could not be made to finish its exchange.
            (self.share, self.qos, filter) = (Some(group.into()), self.qos.min(1), rest);
        }
        self.asked.topic = from_mqtt_filter(self.asked.take_filter(broker, filter, '/')?)?;
        Ok(())
    }

    /// A leading wildcard doesn't match a topic that MQTT spells with a leading `$`.
    #[inline]
    pub fn overlooks(&self, topic: &str) -> bool {
        topic.starts_with("~$") && self.asked.topic.starts_with('*')
    }

    /// Members share one only if they ask for the same.
    pub fn durable_name(&self, client: &str, filter: &str) -> String {
        let Asked { topic, filter: test, dialect } = &self.asked;
        match &self.share {
            Some(group) => durable_name(
                "mqtt-share",
                group,
                &[
                    topic,
                    test.as_deref().unwrap_or_default(),
                    dialect.as_deref().unwrap_or_default(),
                ],
            ),
            None => durable_name("mqtt", client, &[filter]),
        }
    }

    pub fn description(&self, client: &str, filter: &str) -> String {
        match self.share {
            Some(_) => format!("MQTT: {filter}"),
            None => format!("MQTT client {client}: {filter}"),
        }
    }

    pub fn read(note: &[u8]) -> Option<(String, Self)> {
        serde_json::from_slice(note).ok()
    }

    pub fn note(&self, filter: &str) -> Vec<u8> {
        serde_json::to_vec(&(filter, self)).unwrap_or_default()
    }
}
