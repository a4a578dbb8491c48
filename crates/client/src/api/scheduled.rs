//! Events that were published for later, and are not due yet.

use super::{Api, Object, Page, Request};
use crate::Error;
use hyper::Method;

/// An event that is stored, and still to be published.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scheduled {
    /// The event's id.
    pub id: String,
    /// Where it will be published.
    pub topic: String,
    /// When, as an RFC 3339 time.
    pub due: String,
    /// The server's whole description, as a JSON object.
    pub json: String,
}

impl Scheduled {
    fn read(object: Object) -> Result<Self, Error> {
        let (id, topic, due) = (object.get("id")?, object.get("topic")?, object.get("due")?);
        Ok(Self { id, topic, due, json: object.json })
    }
}

impl Api {
    /// Events for later, by id: the first page, or the one `after` a [`Page::next`].
    pub async fn scheduled(&self, after: Option<&str>) -> Result<Page<Scheduled>, Error> {
        let request = Request::new(Method::GET, "scheduled").query("after", after);
        self.ask(request).await?.page("scheduled", Scheduled::read)
    }

    /// Makes sure that an event for later is never published. If it is too late, this is refused
    /// as `not_found`.
    pub async fn cancel_scheduled(&self, event_id: &str) -> Result<(), Error> {
        self.ask(Request::new(Method::DELETE, "scheduled").name(event_id)).await.map(drop)
    }
}
