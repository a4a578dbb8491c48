//! The current value of a topic.

use super::{Api, Object, Request};
use crate::protocol::duration_text;
use crate::{Delivery, Error, Message};
use hyper::Method;
use std::time::Duration;
use tidings_event::topic;

/// The value of a topic.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct State {
    /// Byte for byte.
    pub body: Vec<u8>,
    /// The body's media type, if it has one.
    pub content_type: Option<String>,
    /// Differs after each change. For [`StateOptions::if_match`].
    pub etag: String,
    /// If it has a lease, the RFC 3339 time at which it lapses.
    pub expires: Option<String>,
}

/// The server's word that a value was changed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StateChange {
    /// The id of the event that tells of the change.
    pub id: String,
    /// That event's position.
    pub position: String,
    /// The new value's [tag](State::etag).
    pub etag: Option<String>,
}

/// The condition and the lease of a change. A condition that doesn't hold is refused as
/// `precondition_failed`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct StateOptions {
    if_match: Option<String>,
    if_absent: bool,
    lease: Option<Duration>,
}

impl StateOptions {
    /// No condition, and no lease.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only if the value still has this [tag](State::etag), or with `*`, if there is any value.
    pub fn if_match(self, etag: &str) -> Self {
        let if_match = Some(if etag == "*" { etag.into() } else { format!("\"{}\"", bare(etag)) });
        Self { if_match, ..self }
    }

    /// Only if there is no value yet.
    pub fn if_absent(self) -> Self {
        Self { if_absent: true, ..self }
    }

    /// The value lapses unless it is [renewed](Api::renew_state) or changed within this time.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: Some(lease), ..self }
    }

    fn request(&self, method: Method, topic: &str) -> Result<Request, Error> {
        Ok(about(method, topic)?
            .query("lease", self.lease.map(duration_text))
            .header("if-match", self.if_match.as_deref())
            .header("if-none-match", self.if_absent.then_some("*")))
    }
}

/// A tag without the quotes that it has in a header.
fn bare(etag: &str) -> &str {
    etag.trim_matches('"')
}

fn about(method: Method, topic: &str) -> Result<Request, Error> {
    topic::check(topic).map_err(Error::invalid)?;
    Ok(Request::new(method, "state").topic(topic))
}

impl Api {
    /// The value of a topic, if it has one. To list values, [replay](Self::replay) from `state`.
    pub async fn state(&self, topic: &str) -> Result<Option<State>, Error> {
        let response = match self.send(about(Method::GET, topic)?).await {
            Err(error) if error.code() == Some("not_found") => return Ok(None),
            response => response?,
        };
        Ok(Some(State {
            content_type: response.header("content-type"),
            etag: bare(&response.header("etag").unwrap_or_default()).into(),
            expires: response.header("tidings-expires"),
            body: response.whole().await?,
        }))
    }

    /// The events of a value's last `count` changes, newest first, as far as they are still kept.
    pub async fn state_history(&self, topic: &str, count: u32) -> Result<Delivery, Error> {
        self.ask(about(Method::GET, topic)?.query("history", Some(count.to_string())))
            .await?
            .events()
    }

    /// Makes a message's body the value of its topic. With no lease in `options`, it has none.
    pub async fn set_state(
        &self,
        message: Message<'_>,
        options: &StateOptions,
    ) -> Result<StateChange, Error> {
        self.change_state(options.request(Method::PUT, message.topic)?.event(message)?).await
    }

    /// Applies a JSON merge patch (RFC 7396) to a value, and renews any lease that it has.
    pub async fn patch_state(
        &self,
        topic: &str,
        patch: &[u8],
        options: &StateOptions,
    ) -> Result<StateChange, Error> {
        let request = options.request(Method::PATCH, topic)?;
        self.change_state(request.body(Some("application/merge-patch+json"), patch.into())).await
    }

    /// Removes a value.
    pub async fn delete_state(
        &self,
        topic: &str,
        options: &StateOptions,
    ) -> Result<StateChange, Error> {
        let options = StateOptions { lease: None, ..options.clone() };
        self.change_state(options.request(Method::DELETE, topic)?).await
    }

    /// Renews a value's lease, for as long as before unless `options` has another length, and
    /// publishes nothing. Gives the RFC 3339 time at which it now lapses.
    pub async fn renew_state(&self, topic: &str, options: &StateOptions) -> Result<String, Error> {
        self.ask(options.request(Method::POST, topic)?).await?.get("expires")
    }

    async fn change_state(&self, request: Request) -> Result<StateChange, Error> {
        let response = self.send(request).await?;
        let etag = response.header("etag").map(|etag| bare(&etag).to_owned());
        let answer = Object::read(&response.whole().await?)?;
        Ok(StateChange { id: answer.get("id")?, position: answer.get("position")?, etag })
    }
}
