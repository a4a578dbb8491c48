//! A body with some of its fields taken out. A path means here what it means in a filter: it goes
//! through arrays, and through each of several members that have one name.

use super::media::{self, Format, Stated};
use super::xml;
use crate::Event;
use crate::json::scan::{self, Fault};
use crate::json::unescape;
use quick_xml::events::{BytesStart, Event as Piece};
use smallvec::SmallVec;

/// The keys that lead to a field.
pub type Keys<'a> = &'a [Box<str>];

/// What is left of some paths.
type Rest<'a> = SmallVec<[Keys<'a>; 4]>;

/// Sets `out` to what is left, in UTF-8. That is nothing if the body has no fields to tell apart, and
/// so may have the unwanted ones anywhere.
pub fn cut(event: &Event<'_>, paths: &[Keys<'_>], out: &mut Vec<u8>) {
    out.clear();
    if write(event, paths, out).is_none() {
        out.clear();
    }
}

fn write(event: &Event<'_>, paths: &[Keys<'_>], out: &mut Vec<u8>) -> Option<()> {
    let (stated, content_type) = Stated::of(event);
    let text = media::decode(event.body, content_type)?;
    match stated.candidate(&text) {
        Format::Json => {
            let end = json(&text, scan::skip_space(text.as_bytes(), 0), 0, paths, out).ok()?;
            return scan::end(text.as_bytes(), end).ok();
        }
        Format::Xml => {
            let mut left = String::new();
            xml::check(&text).ok().and_then(|()| xml(&text, paths, &mut left))?;
            *out = left.into();
        }
        Format::Form => *out = form(&text, paths).into(),
        Format::Text | Format::Bytes => return None,
    }
    Some(())
}

/// What is left of the paths that go on through this key, or `None` if one ends at it.
#[inline(always)]
fn through<'a>(paths: &[Keys<'a>], key: &str) -> Option<Rest<'a>> {
    let mut left = Rest::new();
    for (first, rest) in paths.iter().filter_map(|path| path.split_first()) {
        match rest {
            _ if **first != *key => {}
            [] => return None,
            _ => left.push(rest),
        }
    }
    Some(left)
}

/// Checks and copies the value at `at`, and gives where it ends.
fn json(
    text: &str,
    at: usize,
    depth: i32,
    paths: &[Keys<'_>],
    out: &mut Vec<u8>,
) -> Result<usize, Fault> {
    let (bytes, start) = (text.as_bytes(), out.len());
    let part = |out: &mut Vec<u8>| {
        if out.len() > start + 1 {
            out.push(b',');
        }
    };
    match bytes.get(at) {
        Some(b'{') => {
            out.push(b'{');
            let end = scan::object(bytes, at, depth, |key, value| {
                let (raw, mut plain) = (&text[key.start..key.end], String::new());
                if key.escaped {
                    unescape(raw, &mut plain);
                }
                let Some(rest) = through(paths, if key.escaped { &plain } else { raw }) else {
                    return scan::skip_value(bytes, value, depth + 1);
                };
                part(out);
                if rest.is_empty() && value == key.end + 2 {
                    let end = scan::skip_value(bytes, value, depth + 1)?;
                    out.extend_from_slice(&bytes[key.start - 1..end]);
                    return Ok(end);
                }
                out.extend_from_slice(&bytes[key.start - 1..=key.end]);
                out.push(b':');
                match rest.is_empty() {
                    true => copy(bytes, value, depth + 1, out),
                    false => json(text, value, depth + 1, &rest, out),
                }
            });
            out.push(b'}');
            end
        }
        Some(b'[') => {
            out.push(b'[');
            let end = scan::array(bytes, at, depth, |value| {
                part(out);
                json(text, value, depth + 1, paths, out)
            });
            out.push(b']');
            end
        }
        _ => copy(bytes, at, depth, out),
    }
}

fn copy(bytes: &[u8], at: usize, depth: i32, out: &mut Vec<u8>) -> Result<usize, Fault> {
    scan::skip_value(bytes, at, depth).inspect(|end| out.extend_from_slice(&bytes[at..*end]))
}

fn form(text: &str, paths: &[Keys<'_>]) -> String {
    let stays = |pair: &&str| {
        form_urlencoded::parse(pair.as_bytes()).all(|(name, _)| through(paths, &name).is_some())
    };
    text.trim_ascii_end().split('&').filter(stays).collect::<Vec<_>>().join("&")
}

fn xml(text: &str, paths: &[Keys<'_>], out: &mut String) -> Option<()> {
    let mut reader = quick_xml::Reader::from_str(text);
    // For each open element, the paths that go on in it, or `None` if it is left out.
    let mut open = vec![Some(Rest::from(paths))];
    loop {
        let start = reader.buffer_position() as usize;
        let piece = reader.read_event().ok()?;
        let written = text.get(start..reader.buffer_position() as usize)?;
        let is_kept = open.last()?.is_some();
        match &piece {
            Piece::Eof => return Some(()),
            // Its entities could hold any field's text.
            Piece::DocType(_) => return None,
            Piece::Start(tag) | Piece::Empty(tag) => {
                let name = xml::local(tag.name().0);
                let rest = open.last()?.as_ref().and_then(|paths| through(paths, name));
                let is_empty = matches!(piece, Piece::Empty(_));
                match rest.as_deref() {
                    None => {}
                    Some([]) => out.push_str(written),
                    Some(rest) => write_tag(tag, rest, is_empty, out)?,
                }
                open.extend((!is_empty).then_some(rest));
                continue;
            }
            Piece::End(_) => drop(open.pop()),
            _ => {}
        }
        out.extend(is_kept.then_some(written));
    }
}

fn write_tag(
    tag: &BytesStart<'_>,
    paths: &[Keys<'_>],
    is_empty: bool,
    out: &mut String,
) -> Option<()> {
    out.extend(["<", tag.name().0]);
    for attribute in tag.attributes().with_checks(false) {
        let attribute = attribute.ok()?;
        let (name, value) = (attribute.key.0, &*attribute.value);
        if attribute.key.as_namespace_binding().is_some()
            || through(paths, &format!("@{}", xml::local(name))).is_some()
        {
            let quote = if value.contains('"') { "'" } else { "\"" };
            out.extend([" ", name, "=", quote, value, quote]);
        }
    }
    out.push_str(if is_empty { "/>" } else { ">" });
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::AttributesBuf;

    #[test]
    fn every_spelling_of_a_field_is_cut() {
        let paths = ["a.b", "c", "a.@d"].map(|it| Vec::from_iter(it.split('.').map(Box::from)));
        let paths = paths.each_ref().map(|path| &path[..]);
        for (body, left) in [
            (r#"{"c":1, "a": {"b":2,"c":1.10}, "\u0063":[3]}"#, Some(r#"{"a":{"c":1.10}}"#)),
            (r#"[{"a":[[{"b":1,"b":2}],5]},"c"]"#, Some(r#"[{"a":[[{}],5]},"c"]"#)),
            (r#"{"a.b":1}"#, Some(r#"{"a.b":1}"#)),
            ("%63=1&x=2&c=3", Some("x=2")),
            (
                r#"<x:a xmlns:x="u" x:d="1" e='"'><b>1<b/></b><x:b/><c d="2">3</c></x:a>"#,
                Some(r#"<x:a xmlns:x="u" e='"'><c d="2">3</c></x:a>"#),
            ),
            (r#"<!DOCTYPE a [<!ENTITY s "1">]><a><b>&s;</b></a>"#, None),
            (r#"{"c":"broken"#, None),
            (r#"{"x":1} {"c":2}"#, None),
            (&format!("{}{}", "[".repeat(10_000), "]".repeat(10_000)), None),
            ("plain text", None),
        ] {
            let mut form = AttributesBuf::default();
            form.set_text("datacontenttype", "application/x-www-form-urlencoded");
            let event =
                Event { attributes: form.as_attributes(), ..Event::new("t", body.as_bytes()) };
            let mut out = b"stale".to_vec();
            cut(&event, &paths, &mut out);
            assert_eq!(String::from_utf8_lossy(&out), left.unwrap_or_default(), "{body}");
        }
    }
}
