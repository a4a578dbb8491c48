//! The JSON messages of the WebSocket API. `docs/websocket.md` is their specification.

use crate::Error;
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize)]
pub(crate) struct Request<'a> {
    pub op: &'static str,
    #[serde(rename = "ref")]
    pub reference: u64,
    pub id: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<&'a str>,
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub filter: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dialect: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<&'a str>,
}

/// What every text message from the server has. It is read first, since the other fields of an
/// `op` that this client doesn't know may be of any type.
#[derive(Debug, Deserialize)]
struct Heading {
    op: Op,
    #[serde(rename = "ref")]
    reference: Option<u64>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Op {
    Published,
    Subscribed,
    Changed,
    Unsubscribed,
    Error,
    #[serde(other)]
    Unknown,
}

/// The fields of any answer but an error.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Answer {
    /// Text for an event, and a number for a subscription.
    pub id: serde_json::Value,
    pub position: Option<String>,
    pub count: u64,
    pub duplicate: bool,
    pub duplicates: Option<u64>,
}

/// An `error` answer, or the problem document that refuses a handshake.
#[derive(Debug, Deserialize)]
pub(crate) struct Problem {
    code: String,
    detail: String,
}

impl Problem {
    pub fn into_error(self) -> Error {
        Error::Refused { code: self.code, detail: self.detail }
    }
}

pub(crate) type Outcome = Result<Answer, Error>;

/// Reads a text message into the `ref` that it answers and the outcome. `None` is to be ignored.
pub(crate) fn read_answer(text: &str) -> Result<Option<(u64, Outcome)>, Error> {
    let malformed = |fault: serde_json::Error| Error::Protocol(fault.to_string());
    let heading: Heading = serde_json::from_str(text).map_err(malformed)?;
    let outcome = match heading.op {
        Op::Unknown => return Ok(None),
        Op::Error => Err(serde_json::from_str::<Problem>(text).map_err(malformed)?.into_error()),
        _ => Ok(serde_json::from_str(text).map_err(malformed)?),
    };
    match (heading.reference, outcome) {
        (Some(reference), outcome) => Ok(Some((reference, outcome))),
        // Some request will now never be answered, and there is no telling which.
        (None, Err(error)) => Err(error),
        (None, Ok(_)) => Err(Error::Protocol("an answer has no `ref`".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_later_server_may_add_is_ignored() {
        assert!(read_answer(r#"{"op":"news","count":"many"}"#).unwrap().is_none());
        let text = r#"{"op":"published","ref":3,"count":2,"receipt":{}}"#;
        let (reference, outcome) = read_answer(text).unwrap().unwrap();
        assert_eq!((reference, outcome.unwrap().count), (3, 2));
    }
}
