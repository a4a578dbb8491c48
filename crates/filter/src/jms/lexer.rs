//! From a selector's text to tokens.

use super::number;
use crate::SyntaxError;
use crate::parse::{Kind, Result, Token, is_name_char, quoted};

/// All the tokens, with one of [`Kind::End`] last.
pub(super) fn tokens(source: &str) -> Result<Vec<Token<'_>>> {
    let is_in_word = |c| is_name_char(c) || c == '$';
    let mut tokens = Vec::new();
    let mut rest = source.trim_start_matches('\u{feff}').trim_start();
    while let Some(first) = rest.chars().next() {
        let start = source.len() - rest.len();
        let (kind, length) = match rest.as_bytes() {
            [b'\'', ..] => (Kind::Text, quoted(rest, start, "string")?),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Kind::Number, number::length(rest)),
            _ if is_in_word(first) => {
                (Kind::Word, rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()))
            }
            _ => (Kind::Sign, sign(rest, first, start)?),
        };
        tokens.push(Token { kind, text: &rest[..length], start });
        rest = rest[length..].trim_start();
    }
    tokens.push(Token { kind: Kind::End, text: "", start: source.trim_end().len() });
    Ok(tokens)
}

fn sign(text: &str, first: char, start: usize) -> Result<usize> {
    let (length, hint) = match text.as_bytes() {
        [b'<', b'>' | b'=', ..] | [b'>', b'=', ..] => return Ok(2),
        [b'=', b'=', ..] => (2, "write ="),
        [b'!', b'=', ..] => (2, "write <>"),
        [b'=', b'>' | b'<', ..] => (2, "write >= or <="),
        [b'&', b'&', ..] | [b'|', b'|', ..] => (2, "write AND or OR"),
        [b'/', b'*', ..] => (2, "a selector has no comments"),
        _ if "=<>+-*/%(),".contains(first) => return Ok(1),
        _ => (
            first.len_utf8(),
            match first {
                '!' => "write NOT",
                '"' | '‘' | '’' | '“' | '”' => {
                    "put text in single straight quotes, and a name in none"
                }
                '@' => "every name in a selector is an attribute, so leave out the @",
                '.' | '`' | '[' => {
                    "write a header's name without its signs; only the dialect `tidings` reads the body"
                }
                _ => "put text in single quotes",
            },
        ),
    };
    let message = format!("`{}` has no meaning in a selector", text[..length].escape_debug());
    Err(SyntaxError::new(start..start + length, message, hint))
}
