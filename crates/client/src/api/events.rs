//! Reading past events to their end, and answering an event's publisher.

use super::transport::{Response, append};
use super::{Api, Request};
use crate::protocol::malformed;
use crate::{Delivery, Error, Message, Subscription};
use hyper::Method;

/// Past events, or the current state, on their way from the server.
#[derive(Debug)]
pub struct Replay {
    response: Response,
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
}

impl Replay {
    /// The next events, or `None` once the present is reached. After an error it is of no more use.
    pub async fn next(&mut self) -> Result<Option<Delivery>, Error> {
        while let Some(piece) = self.response.piece().await? {
            let end = piece.iter().rposition(|byte| *byte == b'\n');
            append(&mut self.partial, &piece[..end.unwrap_or(piece.len())])?;
            let Some(end) = end else { continue };
            let whole = std::mem::replace(&mut self.partial, piece[end + 1..].into());
            let lines = str::from_utf8(&whole).map_err(malformed)?.lines();
            let delivery = Delivery::of_json(lines.filter(|line| !line.is_empty()))?;
            if !delivery.is_empty() {
                return Ok(Some(delivery));
            }
        }
        match self.partial.is_empty() {
            true => Ok(None),
            false => Err(Error::Disconnected("the last event was cut short".into())),
        }
    }
}

impl Api {
    /// Reads the events that a subscription selects, from its [start](Subscription::start) up to
    /// the present. From `state`, that is the event that set each current value.
    pub async fn replay(&self, subscription: &Subscription) -> Result<Replay, Error> {
        let start = Request::new(Method::GET, "events").query("follow", Some("false"));
        let request =
            subscription.parameters().into_iter().fold(start, |request, (name, value)| {
                request.query(
                    &name,
                    Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned)),
                )
            });
        Ok(Replay { response: self.send(request).await?, partial: Vec::new() })
    }

    /// Answers the publisher of the event that had this [receipt](crate::Event::receipt), if it
    /// [asked](crate::PublishOptions::feedback) for that. The message's topic is not used, and may
    /// be empty. Gives the answer's id.
    pub async fn reply(&self, receipt: &str, answer: Message<'_>) -> Result<String, Error> {
        self.ask(Request::new(Method::POST, "feedback").name(receipt).event(answer)?)
            .await?
            .get("id")
    }
}
