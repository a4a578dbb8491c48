//! JSON, for events: checked whole, and taken apart only as far as is needed.

pub(crate) mod scan;
mod text;

pub use text::{minify, unescape, write_string};

use crate::Invalid;
use scan::{Cause, Fault, skip_space, skip_value};
use std::ops::Range;

/// Checks that `text` is one JSON value.
pub fn check(text: &str) -> Result<(), Invalid> {
    scan::whole(text.as_bytes()).map_err(|fault| fault.explain(text))
}

/// Whether `bytes` are JSON that is nested more than so many levels deep.
pub fn is_deeper(bytes: &[u8], levels: usize) -> bool {
    let has_enough =
        bytes.len() > 2 * levels && memchr::memchr2_iter(b'[', b'{', bytes).nth(levels).is_some();
    let start = skip_space(bytes, 0);
    has_enough
        && skip_value(bytes, start, (crate::limits::DEPTH_MAX - levels) as i32)
            .is_err_and(|fault| fault.cause == Cause::TooDeep)
}

pub(crate) fn is_number_or_boolean(text: &str) -> bool {
    matches!(text.as_bytes().first(), Some(b'-' | b'0'..=b'9' | b't' | b'f'))
        && skip_value(text.as_bytes(), 0, 0) == Ok(text.len())
}

/// The elements of the array that `text` is, checked one at a time. The array itself doesn't count
/// toward their depth, nor does an envelope.
#[derive(Debug)]
pub(crate) struct Elements {
    /// After the `[` or the last element. `None` at the end.
    at: Option<usize>,
    first: bool,
}

impl Elements {
    pub fn new(text: &str) -> Option<Self> {
        let start = skip_space(text.as_bytes(), 0);
        text[start..].starts_with('[').then_some(Self { at: Some(start + 1), first: true })
    }

    pub fn next(&mut self, text: &str) -> Result<Option<Range<usize>>, Fault> {
        let bytes = text.as_bytes();
        let Some(at) = self.at.take() else { return Ok(None) };
        let at = skip_space(bytes, at);
        let start = match (bytes.get(at), std::mem::take(&mut self.first)) {
            (Some(b']'), _) => return scan::end(bytes, at + 1).map(|()| None),
            (_, true) => at,
            (Some(b','), _) => skip_space(bytes, at + 1),
            _ => return Err(Fault::new(Cause::ArrayGoesOn, at)),
        };
        let end = skip_value(bytes, start, scan::ENVELOPE_DEPTH)?;
        self.at = Some(end);
        Ok(Some(start..end))
    }
}
