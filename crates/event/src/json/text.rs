//! Turning text into JSON and back.

use super::scan::{next_special, skip_string};

/// Appends what the inside of a checked JSON string stands for. Half a surrogate pair, which the
/// grammar allows and Unicode doesn't, becomes U+FFFD.
pub fn unescape(mut raw: &str, out: &mut String) {
    let unit = |escape: &str| u16::from_str_radix(escape.strip_prefix("\\u")?.get(..4)?, 16).ok();
    while let Some(at) = memchr::memchr(b'\\', raw.as_bytes()) {
        out.push_str(&raw[..at]);
        raw = &raw[at..];
        if unit(raw).is_some() {
            let units = std::iter::from_fn(|| unit(raw).inspect(|_| raw = &raw[6..]));
            out.extend(char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)));
            continue;
        }
        let mut rest = raw[1..].chars();
        out.extend(rest.next().map(|letter| match letter {
            'b' => '\u{8}',
            'f' => '\u{c}',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            itself => itself,
        }));
        raw = rest.as_str();
    }
    out.push_str(raw);
}

/// Appends `text` as a JSON string.
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    let bytes = text.as_bytes();
    out.push(b'"');
    let mut at = 0;
    loop {
        let special = next_special(bytes, at);
        out.extend_from_slice(&bytes[at..special]);
        match bytes.get(special) {
            None => return out.push(b'"'),
            Some(&byte @ (b'"' | b'\\')) => out.extend([b'\\', byte]),
            Some(b'\n') => out.extend(b"\\n"),
            Some(b'\r') => out.extend(b"\\r"),
            Some(b'\t') => out.extend(b"\\t"),
            Some(&byte) => {
                out.extend(b"\\u00");
                out.extend([HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]);
            }
        }
        at = special + 1;
    }
}

/// Appends checked JSON on one line. Only white space between tokens goes, so numbers keep their
/// spelling and keys their order.
pub fn minify(json: &str, out: &mut Vec<u8>) {
    let bytes = json.trim_ascii().as_bytes();
    if memchr::memchr2(b'\n', b'\r', bytes).is_none() {
        return out.extend_from_slice(bytes);
    }
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        let end = match byte {
            b'"' => skip_string(bytes, at).map_or(at + 1, |(end, _)| end),
            _ => at + 1,
        };
        if !byte.is_ascii_whitespace() {
            out.extend_from_slice(&bytes[at..end]);
        }
        at = end;
    }
}
