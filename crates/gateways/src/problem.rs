//! A refusal, with a stable code and what to do about it.

use std::time::Duration;
use tidings_broker::Error;
use tidings_event::{Invalid, Place};

#[derive(Debug, Clone)]
pub(crate) struct Problem {
    pub code: &'static str,
    pub detail: String,
    /// In a filter.
    pub place: Option<Place>,
    /// The one that is used up, and when it may have room again.
    pub quota: Option<&'static str>,
    pub retry_after: Option<Duration>,
}

impl Problem {
    pub fn new(code: &'static str, detail: impl Into<String>) -> Self {
        /// A detail may quote its request, which may be huge.
        const DETAIL_BYTES_MAX: usize = 2048;
        let mut detail = detail.into();
        detail.truncate(detail.floor_char_boundary(DETAIL_BYTES_MAX));
        Self { code, detail, place: None, quota: None, retry_after: None }
    }

    pub fn request(detail: impl Into<String>) -> Self {
        Self::new("invalid_request", detail)
    }

    /// Says which of several parts of a request has the fault, counting from 1.
    pub fn within(self, unit: &str, number: usize) -> Self {
        Self { detail: format!("{unit} {number}: {}", self.detail), ..self }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let plain = Self::new(error.code(), error.to_string());
        match error {
            Error::Filter(fault) => Self { place: Some(fault.place), ..plain },
            Error::Quota { quota, retry_after, .. } => {
                Self { quota: Some(quota), retry_after: Some(retry_after), ..plain }
            }
            _ => plain,
        }
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Error::from(invalid).into()
    }
}
