//! Standard output: buffered, plain in a pipe, and coloured and made safe on a terminal.

use crate::report;
use anstyle::{AnsiColor, Style};
use anyhow::Context;
use serde_json::Value;
use std::fmt::{self, Write as _};
use std::io::{self, IsTerminal, Write};

const BUFFER_BYTES: usize = 64 << 10;
const KEY: Style = AnsiColor::Blue.on_default();
const STRING: Style = AnsiColor::Green.on_default();
const LITERAL: Style = AnsiColor::Yellow.on_default();

/// The reader has all that it wants, as `head` does. The command stops, and has succeeded.
#[derive(Debug)]
pub struct ClosedPipe;

impl fmt::Display for ClosedPipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output was closed")
    }
}

impl std::error::Error for ClosedPipe {}

/// Lines on their way out. Callers [flush](Self::flush) before they wait, and at the end.
#[derive(Debug)]
pub struct Output {
    buffer: Vec<u8>,
    is_terminal: bool,
    has_colour: bool,
}

impl Output {
    pub fn new() -> Self {
        let stdout = io::stdout();
        Self {
            buffer: Vec::new(),
            is_terminal: stdout.is_terminal(),
            has_colour: report::wants_colour(&stdout),
        }
    }

    /// Writes checked JSON as one line.
    pub fn json(&mut self, json: &str) -> anyhow::Result<()> {
        self.json_with(|out| tidings_event::json::minify(json, out))
    }

    /// Writes the line of JSON that `write` appends.
    pub fn json_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> anyhow::Result<()> {
        let start = self.buffer.len();
        write(&mut self.buffer);
        if self.is_terminal {
            let line = self.buffer.split_off(start);
            for (style, token) in tokens(&String::from_utf8_lossy(&line)) {
                self.piece(style, token);
            }
        }
        self.end_line()
    }

    /// Writes text as one line, with a space for each line break in it.
    pub fn text(&mut self, text: &str) -> anyhow::Result<()> {
        let lines = text.trim_end_matches(['\r', '\n']).lines().flat_map(|line| line.split('\r'));
        for (index, line) in lines.enumerate() {
            self.buffer.extend((index > 0).then_some(b' '));
            self.piece(Style::new(), line);
        }
        self.end_line()
    }

    /// Writes text with its line breaks, and one at its end if it has none.
    pub fn lines(&mut self, text: &str) -> anyhow::Result<()> {
        text.strip_suffix('\n').unwrap_or(text).split('\n').try_for_each(|line| {
            self.piece(Style::new(), line);
            self.end_line()
        })
    }

    /// Writes bytes and nothing more. A terminal gets them escaped, on a line.
    pub fn raw(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        if self.is_terminal {
            return self.bytes(bytes);
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    /// Writes bytes and a line break. A terminal gets them escaped.
    pub fn bytes(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        if self.is_terminal {
            self.buffer.extend(bytes.escape_ascii());
        } else {
            self.buffer.extend_from_slice(bytes);
        }
        self.end_line()
    }

    /// Adds text to the current line.
    pub fn piece(&mut self, style: Style, text: &str) {
        if !self.is_terminal {
            return self.buffer.extend_from_slice(text.as_bytes());
        }
        let style = if self.has_colour { style } else { Style::new() };
        let mut shown = style.to_string();
        report::push_printable(text, &mut shown);
        let _ = write!(shown, "{style:#}");
        self.buffer.extend_from_slice(shown.as_bytes());
    }

    pub fn end_line(&mut self) -> anyhow::Result<()> {
        self.buffer.push(b'\n');
        if self.buffer.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let write = || io::stdout().write_all(&self.buffer).and_then(|()| io::stdout().flush());
        let written = if self.is_terminal { report::without_progress(write) } else { write() };
        self.buffer.clear();
        match written {
            Err(fault) if fault.kind() == io::ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
            written => written.context("can't write to standard output"),
        }
    }
}

/// Prints a command's one answer, which is an object, without the fields that are null.
pub fn print(answer: &Value) -> anyhow::Result<()> {
    let mut output = Output::new();
    output.json(&without_nulls(answer).to_string())?;
    output.flush()
}

pub fn without_nulls(object: &Value) -> Value {
    let fields = object.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    fields.map(|(name, value)| (name, value.clone())).collect()
}

/// Cuts a line of JSON into pieces of one colour each.
fn tokens(mut rest: &str) -> impl Iterator<Item = (Style, &str)> {
    let is_punctuation = |c: char| c.is_ascii_whitespace() || "{}[],:".contains(c);
    std::iter::from_fn(move || {
        let (style, end) = match rest.chars().next()? {
            '"' => {
                let mut is_escaped = true;
                let quote = rest.bytes().position(|byte| {
                    let closes = byte == b'"' && !is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                    closes
                });
                let end = quote.map_or(rest.len(), |quote| quote + 1);
                (if rest[end..].trim_start().starts_with(':') { KEY } else { STRING }, Some(end))
            }
            first if is_punctuation(first) => (Style::new(), rest.find(|c| !is_punctuation(c))),
            _ => (LITERAL, rest.find(is_punctuation)),
        };
        let token;
        (token, rest) = rest.split_at(end.unwrap_or(rest.len()));
        Some((style, token))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_terminal(has_colour: bool, write: impl FnOnce(&mut Output)) -> String {
        let mut output = Output { buffer: Vec::new(), is_terminal: true, has_colour };
        write(&mut output);
        String::from_utf8(output.buffer).unwrap()
    }

    #[test]
    fn json_is_coloured_by_token() {
        let shown = on_terminal(true, |output| output.json(r#"{"a\"": ["\\", 1]}"#).unwrap());
        let expected =
            format!(r#"{{{KEY}"a\""{KEY:#}: [{STRING}"\\"{STRING:#}, {LITERAL}1{LITERAL:#}]}}"#);
        assert_eq!(shown, expected + "\n");
    }

    #[test]
    fn an_event_cannot_command_the_terminal() {
        let shown = on_terminal(false, |output| {
            output.json("[\"\u{9b}2J\u{7f}\"]").unwrap();
            output.text("\x1b[2J\r\na\rb\n").unwrap();
            output.bytes(b"\x1b\xff").unwrap();
        });
        assert_eq!(shown, "[\"\\u009b2J\\u007f\"]\n\\u001b[2J a b\n\\x1b\\xff\n");
    }
}
