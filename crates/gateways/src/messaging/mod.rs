//! What MQTT, NATS and STOMP have in common. Each is frames on a long connection, and supplies only
//! a [`Protocol`]: how to read those, and how to write events.
//!
//! Their parsers are our own and borrow from the read buffer, so an event is copied once on its way
//! in and once on its way out. The libraries allocate for each packet.

mod answers;
mod arrival;
mod frames;
pub mod headers;
mod inflows;
mod intake;
mod link;
mod memo;
mod roster;
mod socket;
pub mod spelling;
mod wish;

pub use arrival::Arrival;
pub use frames::Frames;
pub use inflows::{Inflows, Receipts};
pub use intake::Intake;
pub use link::{Link, Protocol, spawn};
pub use memo::Memo;
pub use roster::Roster;
pub use wish::{Asked, durable_name};

use crate::problem::Problem;
use serde_json::Value;
use std::borrow::Cow;
use tidings_broker::{Delivery, Error};
use tidings_event::Invalid;

/// What one of several consumers takes at a time, so that the others get their share.
pub const SHARED_TAKE: usize = 16;

/// The first part of some input, and what follows it.
pub type Split<'a> = (&'a [u8], &'a [u8]);

/// Why a connection ends.
#[derive(Debug)]
pub enum End {
    /// Without a word from the client.
    Gone,
    /// The client has said goodbye.
    Done,
    Refused(Box<Problem>),
}

impl End {
    #[cold]
    pub fn refused(code: &'static str, detail: impl Into<String>) -> Self {
        Problem::new(code, detail).into()
    }

    /// For bytes that are no frame of the protocol.
    #[cold]
    pub fn malformed(detail: impl Into<String>) -> Self {
        Self::refused("malformed_frame", detail)
    }

    /// For a frame that the protocol doesn't allow here.
    #[cold]
    pub fn unexpected(detail: impl Into<String>) -> Self {
        Self::refused("protocol_error", detail)
    }

    #[cold]
    pub fn too_large(what: &'static str, limit: usize) -> Self {
        Invalid::too_many_bytes(what, limit).into()
    }

    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Refused(problem) => Some(problem),
            Self::Gone | Self::Done => None,
        }
    }
}

impl From<Problem> for End {
    fn from(problem: Problem) -> Self {
        Self::Refused(Box::new(problem))
    }
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Problem::from(error).into()
    }
}

impl From<Invalid> for End {
    fn from(invalid: Invalid) -> Self {
        Problem::from(invalid).into()
    }
}

/// These protocols have no frame for a gap. So one that means lost events ends the connection, with
/// their count. Others, such as for events that expired, are passed over.
#[cold]
pub fn check_gap(gap: &Delivery<'_>) -> Result<(), End> {
    let data: Value = serde_json::from_slice(gap.event().body).unwrap_or_default();
    match data["reason"].as_str() {
        Some("slow") => Err(End::refused(
            "slow_consumer",
            format!(
                "this client fell behind by more than is kept, and missed {} events",
                data["count"]
            ),
        )),
        Some("damage") => Err(End::refused("damaged", "events were lost to damage on the disk")),
        _ => Ok(()),
    }
}

/// Text that nobody can guess.
pub fn random_tag() -> Result<String, End> {
    let number =
        getrandom::u64().map_err(|fault| End::refused("unavailable", fault.to_string()))?;
    Ok(format!("{number:016x}"))
}

/// With a space for each control character.
pub fn one_line(text: &str) -> Cow<'_, str> {
    if text.contains(char::is_control) {
        text.replace(char::is_control, " ").into()
    } else {
        text.into()
    }
}

/// A decimal number, with no sign.
#[inline]
pub fn number(digits: &[u8]) -> Option<u64> {
    let sound = Some(digits).filter(|digits| (1..=18).contains(&digits.len()))?;
    sound.iter().try_fold(0, |number, digit| {
        digit.is_ascii_digit().then(|| number * 10 + u64::from(digit - b'0'))
    })
}

#[inline(always)]
pub fn put_number(out: &mut Vec<u8>, number: usize) {
    let digit = |unit: usize| b'0' + (number / unit % 10) as u8;
    match number {
        10..100 => out.extend_from_slice(&[digit(10), digit(1)]),
        100..1000 => out.extend_from_slice(&[digit(100), digit(10), digit(1)]),
        1000..10_000 => out.extend_from_slice(&[digit(1000), digit(100), digit(10), digit(1)]),
        _ => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
    }
}
