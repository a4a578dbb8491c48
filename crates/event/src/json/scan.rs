//! The JSON grammar. Each function takes the offset at which a piece starts, checks the piece, and
//! gives the offset after it. Strings, which are most of an event, are crossed 16 bytes at a time.

use crate::limits::DEPTH_MAX;
use crate::{Invalid, Place};
use wide::u8x16;

/// The depth to start at for an object that may wrap a body, so that the body gets the whole limit.
pub(crate) const ENVELOPE_DEPTH: i32 = -1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    Value,
    Number,
    Key,
    Colon,
    ObjectGoesOn,
    ArrayGoesOn,
    OpenString,
    Control,
    Escape,
    Trailing,
    TooDeep,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fault {
    pub cause: Cause,
    pub at: u32,
}

impl Fault {
    #[cold]
    pub fn new(cause: Cause, at: usize) -> Self {
        Self { cause, at: at as u32 }
    }

    /// Whether more text could have made it whole.
    pub fn is_early_end(self, text: &str) -> bool {
        self.at as usize >= text.len() && self.cause != Cause::OpenString
    }

    pub fn explain(self, text: &str) -> Invalid {
        let ended = self.is_early_end(text);
        let at = if ended { text.trim_ascii_end().len() } else { self.at as usize };
        let place = Place::of(text.as_bytes(), at);
        let (before, after) = text.as_bytes().split_at(at.min(text.len()));
        let is_spare_comma =
            before.trim_ascii_end().ends_with(b",") && matches!(after, [b']' | b'}', ..]);
        let cause = match self.cause {
            Cause::TooDeep => return Invalid::TooDeep { place },
            _ if text.trim_ascii().is_empty() => "there is nothing but white space",
            _ if ended => "it ends before the value is complete",
            Cause::Value | Cause::Key if is_spare_comma => "a comma comes last; remove it",
            Cause::Trailing if text.as_bytes().get(at) == Some(&b'{') => {
                "more follows the value; each needs its own line, and `curl -d` drops line breaks where --data-binary keeps them"
            }
            Cause::Value => "expected a value; text needs double quotes",
            Cause::Number => "this is not a JSON number",
            Cause::Key => "expected a key in double quotes",
            Cause::Colon => "expected `:` after the key",
            Cause::ObjectGoesOn => "expected `,` or `}`",
            Cause::ArrayGoesOn => "expected `,` or `]`",
            Cause::OpenString => "a string has no closing quote",
            Cause::Control => "a string has a raw line break or control character; escape it",
            Cause::Escape => "a string has an unknown escape; write a backslash as `\\\\`",
            Cause::Trailing => "more follows the value",
        };
        Invalid::Json { place, cause }
    }
}

pub(crate) fn whole(bytes: &[u8]) -> Result<(), Fault> {
    end(bytes, skip_value(bytes, skip_space(bytes, 0), 0)?)
}

/// Checks that only white space is left.
#[inline]
pub(crate) fn end(bytes: &[u8], at: usize) -> Result<(), Fault> {
    let at = skip_space(bytes, at);
    if at == bytes.len() { Ok(()) } else { Err(Fault::new(Cause::Trailing, at)) }
}

#[inline(always)]
pub(crate) fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while let Some(&byte) = bytes.get(at)
        && byte <= b' '
        && matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
    {
        at += 1;
    }
    at
}

/// A bit for each quote, backslash and control character.
#[inline(always)]
fn specials(chunk: [u8; 16]) -> u32 {
    let chunk = u8x16::from_array(chunk);
    // Flipping this bit brings the quote next to the control characters, so one test finds both.
    let flipped = chunk ^ u8x16::splat(2);
    (flipped.min(u8x16::splat(b'"' ^ 2)).simd_eq(flipped) | chunk.simd_eq(u8x16::splat(b'\\')))
        .to_bitmask()
}

/// The next quote, backslash or control character, or else the end.
#[inline(always)]
pub(crate) fn next_special(bytes: &[u8], mut at: usize) -> usize {
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk::<16>) {
        let mask = specials(*chunk);
        if mask != 0 {
            return at + mask.trailing_zeros() as usize;
        }
        at += 16;
    }
    while bytes.get(at).is_some_and(|byte| !matches!(byte, b'"' | b'\\' | 0..0x20)) {
        at += 1;
    }
    at
}

/// Crosses the string whose opening quote is at `at`, and also says whether it has an escape.
#[inline(always)]
pub(crate) fn skip_string(bytes: &[u8], at: usize) -> Result<(usize, bool), Fault> {
    end_string(bytes, next_special(bytes, at + 1))
}

#[inline(always)]
fn end_string(bytes: &[u8], special: usize) -> Result<(usize, bool), Fault> {
    if bytes.get(special) == Some(&b'"') {
        Ok((special + 1, false))
    } else {
        Ok((skip_escaped(bytes, special)?, true))
    }
}

/// [`skip_string`] for a value. Those vary in length, and longer steps mean fewer wrong guesses.
#[inline(always)]
pub(crate) fn skip_long_string(bytes: &[u8], at: usize) -> Result<(usize, bool), Fault> {
    let mut from = at + 1;
    while let Some(chunk) = bytes.get(from..).and_then(<[u8]>::first_chunk::<32>) {
        let halves = chunk.as_chunks::<16>().0;
        let mask = specials(halves[0]) | (specials(halves[1]) << 16);
        if mask != 0 {
            return end_string(bytes, from + mask.trailing_zeros() as usize);
        }
        from += 32;
    }
    end_string(bytes, next_special(bytes, from))
}

#[inline(never)]
fn skip_escaped(bytes: &[u8], mut at: usize) -> Result<usize, Fault> {
    loop {
        at += match &bytes[at..] {
            [b'"', ..] => return Ok(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(|x| x.is_ascii_hexdigit()) => {
                6
            }
            [b'\\', ..] => return Err(Fault::new(Cause::Escape, at)),
            [] => return Err(Fault::new(Cause::OpenString, at)),
            _ => return Err(Fault::new(Cause::Control, at)),
        };
        at = next_special(bytes, at);
    }
}

#[inline(always)]
fn skip_digits(bytes: &[u8], start: usize) -> Result<usize, Fault> {
    let mut at = start;
    while bytes.get(at).is_some_and(u8::is_ascii_digit) {
        at += 1;
    }
    if at > start { Ok(at) } else { Err(Fault::new(Cause::Number, at)) }
}

#[inline(always)]
fn skip_number(bytes: &[u8], mut at: usize) -> Result<usize, Fault> {
    at += usize::from(bytes.get(at) == Some(&b'-'));
    at = if bytes.get(at) == Some(&b'0') { at + 1 } else { skip_digits(bytes, at)? };
    if bytes.get(at) == Some(&b'.') {
        at = skip_digits(bytes, at + 1)?;
    }
    if matches!(bytes.get(at), Some(b'e' | b'E')) {
        at = skip_digits(
            bytes,
            at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-'))),
        )?;
    }
    Ok(at)
}

/// Crosses any value, inside `depth` arrays and objects.
#[inline(always)]
pub(crate) fn skip_value(bytes: &[u8], at: usize, depth: i32) -> Result<usize, Fault> {
    let word = |word: &[u8]| match bytes[at..].starts_with(word) {
        true => Ok(at + word.len()),
        false => Err(Fault::new(Cause::Value, at)),
    };
    let first = bytes.get(at).copied().unwrap_or(0);
    if first == b'"' {
        return Ok(skip_long_string(bytes, at)?.0);
    }
    match first {
        b'-' | b'0'..=b'9' => skip_number(bytes, at),
        b'{' => skip_object(bytes, at, depth),
        b'[' => skip_array(bytes, at, depth),
        b't' => word(b"true"),
        b'f' => word(b"false"),
        b'n' => word(b"null"),
        _ => Err(Fault::new(Cause::Value, at)),
    }
}

#[inline(never)]
fn skip_object(bytes: &[u8], at: usize, depth: i32) -> Result<usize, Fault> {
    object(bytes, at, depth, |_, value| skip_value(bytes, value, depth + 1))
}

#[inline(never)]
fn skip_array(bytes: &[u8], at: usize, depth: i32) -> Result<usize, Fault> {
    array(bytes, at, depth, |value| skip_value(bytes, value, depth + 1))
}

/// An object's key as it stands in the text, without its quotes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RawKey {
    pub start: usize,
    pub end: usize,
    pub escaped: bool,
}

/// Crosses the object at `at`. `member` gets each key and its value's offset, and crosses the value.
#[inline(always)]
pub(crate) fn object(
    bytes: &[u8],
    at: usize,
    depth: i32,
    mut member: impl FnMut(RawKey, usize) -> Result<usize, Fault>,
) -> Result<usize, Fault> {
    let mut at = open(bytes, at, depth)?;
    if bytes.get(at) == Some(&b'}') {
        return Ok(at + 1);
    }
    loop {
        at = expect(bytes, at, b'"').map_err(|at| Fault::new(Cause::Key, at))?;
        let (after, escaped) = skip_string(bytes, at)?;
        let key = RawKey { start: at + 1, end: after - 1, escaped };
        at = expect(bytes, after, b':').map_err(|at| Fault::new(Cause::Colon, at))?;
        at = member(key, skip_space(bytes, at + 1))?;
        match expect(bytes, at, b',') {
            Ok(comma) => at = comma + 1,
            Err(at) if bytes.get(at) == Some(&b'}') => return Ok(at + 1),
            Err(at) => return Err(Fault::new(Cause::ObjectGoesOn, at)),
        }
    }
}

/// Crosses the array at `at`. `element` gets each value's offset, and crosses the value.
#[inline(always)]
pub(crate) fn array(
    bytes: &[u8],
    at: usize,
    depth: i32,
    mut element: impl FnMut(usize) -> Result<usize, Fault>,
) -> Result<usize, Fault> {
    let mut at = open(bytes, at, depth)?;
    if bytes.get(at) == Some(&b']') {
        return Ok(at + 1);
    }
    loop {
        match expect(bytes, element(at)?, b',') {
            Ok(comma) => at = skip_space(bytes, comma + 1),
            Err(at) if bytes.get(at) == Some(&b']') => return Ok(at + 1),
            Err(at) => return Err(Fault::new(Cause::ArrayGoesOn, at)),
        }
    }
}

#[inline(always)]
fn open(bytes: &[u8], at: usize, depth: i32) -> Result<usize, Fault> {
    if depth >= DEPTH_MAX as i32 {
        return Err(Fault::new(Cause::TooDeep, at));
    }
    Ok(skip_space(bytes, at + 1))
}

/// The offset of the next byte that is not white space: `Ok` if that byte is `wanted`.
#[inline(always)]
fn expect(bytes: &[u8], at: usize, wanted: u8) -> Result<usize, usize> {
    if bytes.get(at) == Some(&wanted) {
        return Ok(at);
    }
    let at = skip_space(bytes, at);
    if bytes.get(at) == Some(&wanted) { Ok(at) } else { Err(at) }
}
