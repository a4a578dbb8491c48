//! What a durable subscription's pattern holds: its alerts, and its partial matches.

use super::subscriptions::about;
use super::{Api, Object, Page};
use crate::{Delivery, Error, Key};
use hyper::Method;
use serde_json::{Value, json};

/// A `FOR`, an `OVER` or a `SILENCE` that has fired for a key, and is still so.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Alert {
    /// The key, as a JSON object.
    pub key: String,
    /// The id of its first firing.
    pub id: String,
    /// When that was, in RFC 3339.
    pub since: String,
    /// Its causes.
    pub events: Delivery,
    /// The server's whole description, as a JSON object.
    pub json: String,
}

impl Alert {
    fn read(object: Object) -> Result<Self, Error> {
        let (key, events) = (object.raw("key").unwrap_or("{}").into(), object.events()?);
        Ok(Self {
            key,
            id: object.get("id")?,
            since: object.get("since")?,
            events,
            json: object.json,
        })
    }
}

/// Where a pattern stands for one key.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Standing {
    /// What it waits for and until when, as a sentence for people.
    pub detail: String,
    /// The server's whole answer, as a JSON object. Its `waits` have the events that it has seen.
    pub json: String,
}

impl Api {
    /// What is firing now, in no set order: the first page, or the one `after` a [`Page::next`].
    pub async fn alerts(&self, name: &str, after: Option<&str>) -> Result<Page<Alert>, Error> {
        let request = about(Method::GET, name).name("firing").query("after", after);
        self.ask(request.unhurried()).await?.page("firing", Alert::read)
    }

    /// Drops all that a pattern holds for retired keys, and resolves their alerts. Gives for how many
    /// of them it held anything.
    pub async fn forget(
        &self,
        name: &str,
        keys: impl IntoIterator<Item = impl Into<Key>>,
    ) -> Result<u64, Error> {
        let keys = Value::from_iter(keys.into_iter().map(|key| key.into().0));
        let request = about(Method::POST, name).name("forget").json(json!({"keys": keys}));
        self.ask(request.unhurried()).await?.get("forgotten")
    }

    /// Where a pattern stands for a key. One with no `BY` takes none.
    pub async fn standing(&self, name: &str, key: Option<Key>) -> Result<Standing, Error> {
        let key = key.map(|key| key.0.to_string());
        let request = about(Method::GET, name).name("why").query("key", key);
        let answer = self.ask(request.unhurried()).await?;
        Ok(Standing { detail: answer.get("detail")?, json: answer.json })
    }
}
