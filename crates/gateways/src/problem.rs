//! A refusal, with a stable code and what to do about it.

use serde::Serialize;
use tidings_broker::Error;
use tidings_event::Invalid;

#[derive(Debug, Serialize)]
pub(crate) struct Problem {
    pub code: &'static str,
    pub detail: String,
    /// The place in a filter.
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    column: Option<usize>,
}

impl Problem {
    pub fn new(code: &'static str, detail: impl Into<String>) -> Self {
        /// A detail may quote its request, which may be huge.
        const DETAIL_BYTES_MAX: usize = 2048;
        let mut detail = detail.into();
        detail.truncate(detail.floor_char_boundary(DETAIL_BYTES_MAX));
        Self { code, detail, line: None, column: None }
    }

    pub fn request(detail: impl Into<String>) -> Self {
        Self::new("invalid_request", detail)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let (line, column) = match &error {
            Error::Filter(fault) => Some((fault.place.line, fault.place.column)).unzip(),
            _ => (None, None),
        };
        Self { line, column, ..Self::new(error.code(), error.to_string()) }
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Error::from(invalid).into()
    }
}
