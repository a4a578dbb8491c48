//! Numbered lines from a file as people save it: with a byte order mark, in UTF-16, with any line
//! ending or none at the end, and with blank lines.

use super::Error;
use crate::limits::{ARRAY_FILE_BYTES_MAX, EVENT_TEXT_BYTES_MAX};
use crate::{Invalid, body};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use std::io::{self, Read};
use std::ops::Range;

const READ_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub struct LineReader<R> {
    input: DecodeReaderBytes<R, Vec<u8>>,
    /// `buffer[start..end]` has been read and not yet used.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// The number of the line at `start`.
    number: usize,
    ended: bool,
}

impl<R: Read> LineReader<R> {
    pub fn new(input: R) -> Self {
        let input =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Self { input, buffer: Vec::new(), start: 0, end: 0, number: 1, ended: false }
    }

    /// Puts the next line that isn't blank in `text`, and gives its number.
    pub fn next_text(&mut self, text: &mut String) -> Result<Option<usize>, Error> {
        let Some(line) = self.find()? else { return Ok(None) };
        let number = self.number;
        self.pass(line.end);
        let bytes = &self.buffer[line];
        if bytes.len() > EVENT_TEXT_BYTES_MAX {
            Err(Invalid::too_many_bytes("the line", EVENT_TEXT_BYTES_MAX).at_line(number))?;
        }
        // Decoding also drops the byte order mark that `cat` leaves where two files meet.
        let decoded = body::decode_json(bytes, None).map_err(|fault| fault.at_line(number))?;
        text.clear();
        text.push_str(&decoded);
        Ok(Some(number))
    }

    /// The next line that isn't blank, which stays the next.
    pub(super) fn peek(&mut self) -> io::Result<Option<&[u8]>> {
        Ok(self.find()?.map(|line| &self.buffer[line]))
    }

    pub(super) fn has_buffered_line(&self) -> bool {
        let unread = self.buffer[self.start..self.end].trim_ascii_start();
        self.ended || memchr::memchr2(b'\n', b'\r', unread).is_some_and(|at| unread[at..] != *b"\r")
    }

    /// All that is left, and the number of its first line.
    pub(super) fn rest(
        &mut self,
        limit: usize,
        what: &'static str,
    ) -> Result<(usize, Vec<u8>), Error> {
        while self.end - self.start <= limit && self.fill()? {}
        let mut bytes = std::mem::take(&mut self.buffer);
        bytes.truncate(self.end);
        bytes.drain(..self.start);
        self.stop();
        if bytes.len() > limit {
            Err(Invalid::too_many_bytes(what, limit))?;
        }
        Ok((self.number, bytes))
    }

    /// Undoes [`Self::rest`].
    pub(super) fn put_back(&mut self, bytes: Vec<u8>) {
        (self.start, self.end, self.buffer) = (0, bytes.len(), bytes);
    }

    pub(super) fn stop(&mut self) {
        (self.start, self.end, self.ended) = (0, 0, true);
    }

    /// Skips blank lines, and reads until the next line is whole.
    fn find(&mut self) -> io::Result<Option<Range<usize>>> {
        let mut searched = 0;
        loop {
            let unread = &self.buffer[self.start..self.end];
            let length =
                match memchr::memchr2(b'\n', b'\r', &unread[searched..]).map(|at| searched + at) {
                    // A last `\r` may be half of a `\r\n`.
                    Some(at) if self.ended || unread[at..] != *b"\r" => at,
                    None if self.ended && unread.is_empty() => return Ok(None),
                    None if self.ended => unread.len(),
                    _ if unread.len() > ARRAY_FILE_BYTES_MAX => {
                        let fault = Invalid::too_many_bytes("the line", ARRAY_FILE_BYTES_MAX);
                        return Err(io::Error::other(fault.at_line(self.number)));
                    }
                    _ => {
                        searched = unread.len().saturating_sub(1);
                        self.fill()?;
                        continue;
                    }
                };
            if !unread[..length].trim_ascii_start().is_empty() {
                return Ok(Some(self.start..self.start + length));
            }
            self.pass(self.start + length);
            searched = 0;
        }
    }

    /// Moves past the line that ends at `end`.
    fn pass(&mut self, end: usize) {
        let ending = if self.buffer[end..self.end].starts_with(b"\r\n") { 2 } else { 1 };
        self.start = self.end.min(end + ending);
        self.number += 1;
    }

    /// Reads more, unless the input has ended.
    fn fill(&mut self) -> io::Result<bool> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        // Small inputs, such as most requests, are spared a large buffer.
        let room = self.buffer.len().clamp(4096, READ_BYTES);
        if self.buffer.len() < self.end + room {
            self.buffer.resize(self.end + room, 0);
        }
        while !self.ended {
            match self.input.read(&mut self.buffer[self.end..]) {
                Ok(0) => self.ended = true,
                Ok(count) => {
                    self.end += count;
                    return Ok(true);
                }
                Err(fault) if fault.kind() == io::ErrorKind::Interrupted => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(false)
    }
}
