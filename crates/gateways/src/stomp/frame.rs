//! STOMP's frames.

use crate::messaging::{End, Split, number, put_number};
use crate::problem::Problem;
use std::borrow::Cow;
use tidings_broker::units::quoted;
use tidings_event::limits::{ATTRIBUTES_MAX, BODY_BYTES_MAX};

/// Of a frame's command and headers.
const HEAD_BYTES_MAX: usize = 64 << 10;
const HEADERS_MAX: usize = ATTRIBUTES_MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V10,
    V11,
    V12,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub command: &'a str,
    /// Of those that have one name, only the first.
    pub headers: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    pub body: &'a [u8],
}

impl Frame<'_> {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own == name).map(|(_, value)| &**value)
    }

    pub fn need(&self, name: &str) -> Result<&str, End> {
        self.get(name)
            .ok_or_else(|| End::unexpected(format!("{} needs the header `{name}`", self.command)))
    }
}

#[derive(Debug)]
pub struct Parser {
    pub version: Version,
    pub body_bytes_max: usize,
    /// Of a frame that is not whole, how much is known not to end its head, and its body.
    head_scanned: usize,
    body_scanned: usize,
}

fn unescape(text: &str, version: Version) -> Result<Cow<'_, str>, End> {
    if version == Version::V10 {
        return Ok(text.trim_matches(' ').into());
    } else if !text.contains('\\') {
        return Ok(text.into());
    }
    let (mut out, mut rest) = (String::with_capacity(text.len()), text.chars());
    while let Some(next) = rest.next() {
        out.push(match (next == '\\').then(|| rest.next()) {
            None => next,
            Some(Some('n')) => '\n',
            Some(Some('r')) => '\r',
            Some(Some('c')) => ':',
            Some(Some('\\')) => '\\',
            _ => {
                return Err(End::malformed(format!(
                    "{} has a `\\` that is no escape; write it twice",
                    quoted(text)
                )));
            }
        });
    }
    Ok(out.into())
}

impl Parser {
    pub fn new(version: Version, body_bytes_max: usize) -> Self {
        Self {
            version,
            body_bytes_max: body_bytes_max.min(BODY_BYTES_MAX),
            head_scanned: 0,
            body_scanned: 0,
        }
    }

    /// The head, and what follows its empty line.
    fn split<'a>(&mut self, input: &'a [u8]) -> Result<Option<Split<'a>>, End> {
        let (near, from) = (&input[..input.len().min(HEAD_BYTES_MAX)], self.head_scanned);
        for end in memchr::memchr2_iter(b'\n', 0, &near[from..]).map(|at| from + at) {
            match &input[end..] {
                [0, ..] => {
                    return Err(End::malformed(
                        "the frame ends before the empty line that follows its headers",
                    ));
                }
                [_, b'\n', rest @ ..] | [_, b'\r', b'\n', rest @ ..] => {
                    self.head_scanned = end;
                    return Ok(Some((&input[..=end], rest)));
                }
                _ => {}
            }
        }
        self.head_scanned = near.len().saturating_sub(2);
        if input.len() < HEAD_BYTES_MAX + 2 {
            Ok(None)
        } else {
            Err(End::too_large("the frame's head", HEAD_BYTES_MAX))
        }
    }

    fn head<'a>(&self, head: &'a [u8]) -> Result<Frame<'a>, End> {
        let mut lines = std::str::from_utf8(head)
            .map_err(|_| End::malformed("the frame's head is not UTF-8"))?
            .lines();
        let mut frame = Frame {
            command: lines.next().unwrap_or_default(),
            headers: Vec::with_capacity(8),
            body: &[],
        };
        for (count, line) in lines.enumerate() {
            if count == HEADERS_MAX {
                return Err(End::refused(
                    "too_large",
                    format!("a frame has at most {HEADERS_MAX} headers"),
                ));
            }
            let (name, value) =
                line.split_once(':').ok_or_else(|| End::malformed("a header has no `:`"))?;
            let name = unescape(name, self.version)?;
            if frame.get(&name).is_none() {
                frame.headers.push((name, unescape(value, self.version)?));
            }
        }
        Ok(frame)
    }

    /// Takes heart-beats, and then a frame if it is all there. If not, it must be given that much again.
    pub fn take<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Frame<'a>>, End> {
        *input = &input[input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count()..];
        let Some((head, rest)) = self.split(input)? else { return Ok(None) };
        let (mut frame, most) = (self.head(head)?, self.body_bytes_max);
        let length = match frame.get("content-length").map(|text| number(text.trim().as_bytes())) {
            Some(length) => {
                length.ok_or_else(|| End::malformed("`content-length` is not a number"))?
            }
            None => {
                let unseen = &rest[self.body_scanned..];
                self.body_scanned += memchr::memchr(0, unseen).unwrap_or(unseen.len());
                self.body_scanned as u64
            }
        };
        if length > most as u64 {
            return Err(End::too_large("the body", most));
        }
        match rest.split_at_checked(length as usize) {
            Some((body, [0, rest @ ..])) => (frame.body, *input) = (body, rest),
            None | Some((_, [])) => return Ok(None),
            _ => {
                return Err(End::malformed(format!(
                    "the body goes on after the {length} bytes of `content-length`"
                )));
            }
        }
        (self.head_scanned, self.body_scanned) = (0, 0);
        Ok(Some(frame))
    }
}

/// Writes one frame.
pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    version: Version,
}

impl<'a> Writer<'a> {
    pub fn begin(out: &'a mut Vec<u8>, version: Version, command: &str) -> Self {
        out.extend_from_slice(command.as_bytes());
        Self { out, version }
    }

    /// What a version has no escape for becomes a space.
    fn text(&mut self, text: &str, is_name: bool) {
        for byte in text.bytes() {
            match (byte, self.version) {
                (b'\n', Version::V11 | Version::V12) => self.out.extend(b"\\n"),
                (b':', Version::V11 | Version::V12) => self.out.extend(b"\\c"),
                (b'\\', Version::V11 | Version::V12) => self.out.extend(b"\\\\"),
                (b'\r', Version::V12) => self.out.extend(b"\\r"),
                (b'\n' | b'\r' | 0, _) => self.out.push(b' '),
                (b':', _) if is_name => self.out.push(b' '),
                _ => self.out.push(byte),
            }
        }
    }

    /// Its value is the parts, one after another.
    pub fn header(&mut self, name: &str, parts: &[&str]) -> &mut Self {
        self.out.push(b'\n');
        self.text(name, true);
        self.out.push(b':');
        parts.iter().for_each(|part| self.text(part, false));
        self
    }

    pub fn end(&mut self) {
        self.out.extend_from_slice(b"\n\n\0");
    }

    pub fn end_with(&mut self, body: &[u8]) {
        self.out.extend_from_slice(b"\ncontent-length:");
        put_number(self.out, body.len());
        self.out.extend_from_slice(b"\n\n");
        self.out.extend_from_slice(body);
        self.out.push(0);
    }
}

pub fn put_error(out: &mut Vec<u8>, version: Version, problem: &Problem, receipt: Option<&str>) {
    let mut frame = Writer::begin(out, version, "ERROR");
    frame.header("message", &[&problem.detail]).header("code", &[problem.code]);
    if problem.code == "unsupported_version" {
        frame.header("version", &["1.0,1.1,1.2"]);
    }
    receipt.into_iter().for_each(|id| _ = frame.header("receipt-id", &[id]));
    frame.header("content-type", &["text/plain"]).end_with(problem.detail.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame<'a>(command: &'a str, headers: &[(&'a str, &'a str)], body: &'a [u8]) -> Frame<'a> {
        Frame {
            command,
            headers: headers
                .iter()
                .map(|(name, value)| ((*name).into(), (*value).into()))
                .collect(),
            body,
        }
    }

    #[test]
    fn input_cut_at_any_byte_reads_the_same() {
        let wire = b"\r\nSEND\r\na\\c:b\\n\\\\:\r\na\\c:late\r\n\r\n\n\nx\0\n\nSEND\ncontent-length:2\n\n\0\0\0ABORT\n\n\0";
        let expected = [
            frame("SEND", &[("a:", "b\n\\:")], b"\n\nx"),
            frame("SEND", &[("content-length", "2")], b"\0\0"),
            frame("ABORT", &[], b""),
        ];
        for size in 1..=wire.len() {
            let (mut parser, mut start, mut frames) =
                (Parser::new(Version::V12, 100), 0, Vec::new());
            for end in (size..wire.len()).step_by(size).chain([wire.len()]) {
                let mut input = &wire[start..end];
                frames.extend(std::iter::from_fn(|| parser.take(&mut input).unwrap()));
                start = end - input.len();
            }
            assert_eq!(frames, expected);
        }
    }

    #[test]
    fn a_fault_is_refused_as_soon_as_it_shows() {
        for (wire, code) in [
            ("SEND\ncontent-length:5\n\n", "too_large"),
            ("SEND\n\n12345", "too_large"),
            (&"a".repeat(HEAD_BYTES_MAX + 2), "too_large"),
            (&format!("SEND\n{}\n", "a:b\n".repeat(HEADERS_MAX + 1)), "too_large"),
            ("SEND\ncontent-length:1\n\nab", "malformed_frame"),
            ("SEND\ncontent-length:x\n\n", "malformed_frame"),
            ("SEND\na\n\n", "malformed_frame"),
            ("SEND\na:\\t\n\n", "malformed_frame"),
            ("SEND\na:b\0", "malformed_frame"),
        ] {
            let end = Parser::new(Version::V12, 4).take(&mut wire.as_bytes()).unwrap_err();
            assert_eq!(end.problem().unwrap().code, code, "{wire}");
        }
    }

    #[test]
    fn no_text_ends_a_header_in_any_version() {
        for (version, name, value) in [
            (Version::V10, "a b", "x  :\\ y"),
            (Version::V11, "a:b", "x \n:\\ y"),
            (Version::V12, "a:b", "x\r\n:\\ y"),
        ] {
            let mut out = Vec::new();
            Writer::begin(&mut out, version, "MESSAGE").header("a:b", &["x\r\n:\\\0y"]).end();
            assert_eq!(
                Parser::new(version, 0).take(&mut &out[..]).unwrap(),
                Some(frame("MESSAGE", &[(name, value)], b""))
            );
        }
    }
}
