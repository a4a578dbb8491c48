//! Some fields of a body, as JSON. A path means here what it means in a filter.

use super::document::{Document, Node, Value};
use super::{Format, Keys, classify};
use crate::Event;
use crate::json::write_string;

/// The key of the text of an XML element that has attributes or other elements too.
const TEXT: &str = "#text";

/// An object, or for a JSON array an array. The empty path picks every field.
pub fn pick(event: &Event<'_>, paths: &[Keys<'_>]) -> Vec<u8> {
    let (mut document, mut out) = (Document::default(), Vec::new());
    match document.read(event, None).map(|body| body.root()) {
        Some(root) if root.is_array() && classify(event).0 == Format::Json => {
            write(root, paths, &mut out)
        }
        Some(root) => write_members(root, paths, None, &mut out),
        None => out.extend_from_slice(b"{}"),
    }
    out
}

fn is_whole(paths: &[Keys<'_>]) -> bool {
    paths.iter().any(|path| path.is_empty())
}

/// Whether the paths end at the node, or could go on in it.
fn is_reached(node: Node<'_>, paths: &[Keys<'_>]) -> bool {
    is_whole(paths) || !paths.is_empty() && node.children().next().is_some()
}

fn write_members(node: Node<'_>, paths: &[Keys<'_>], text: Option<&str>, out: &mut Vec<u8>) {
    out.push(b'{');
    let start = out.len();
    let key = |name: &str, out: &mut Vec<u8>| {
        out.extend((out.len() > start).then_some(b','));
        write_string(name, out);
        out.push(b':');
    };
    for (name, member) in node.members() {
        let rest = paths.iter().filter_map(|path| match path.split_first() {
            Some((first, rest)) => (**first == *name).then_some(rest),
            None => Some(*path),
        });
        let rest: Vec<Keys<'_>> = rest.collect();
        if is_reached(member, &rest) {
            key(name, out);
            write(member, &rest, out);
        }
    }
    if let Some(text) = text.filter(|text| is_whole(paths) && !text.is_empty()) {
        key(TEXT, out);
        write_string(text, out);
    }
    out.push(b'}');
}

fn write(node: Node<'_>, paths: &[Keys<'_>], out: &mut Vec<u8>) {
    match node.value() {
        Value::Array => {
            out.push(b'[');
            for (at, element) in node.children().filter(|it| is_reached(*it, paths)).enumerate() {
                out.extend((at > 0).then_some(b','));
                write(element, paths, out);
            }
            out.push(b']');
        }
        Value::Object => write_members(node, paths, None, out),
        Value::Untyped(text) if node.children().next().is_some() => {
            write_members(node, paths, Some(text), out)
        }
        Value::Text(text) | Value::Untyped(text) => write_string(text, out),
        Value::Bool(holds) => out.extend_from_slice(if holds { b"true" } else { b"false" }),
        Value::Null | Value::Number(_) => {
            out.extend_from_slice(node.spelling().unwrap_or("null").as_bytes())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_fields_are_left() {
        let paths = ["a.b", "c"].map(|it| Vec::from_iter(it.split('.').map(Box::from)));
        let paths = paths.each_ref().map(|path| &path[..]);
        for (body, left) in [
            (
                r#"{"x":1, "a": {"b":1.10,"c":2}, "\u0063":[3,{}]}"#,
                r#"{"a":{"b":1.10},"c":[3,{}]}"#,
            ),
            (r#"{"a":[{"b":null,"z":1},5],"a.b":1}"#, r#"{"a":[{"b":null}]}"#),
            (r#"[{"c":"\"","d":1},7]"#, r#"[{"c":"\""}]"#),
            (r#"{"a":5}"#, "{}"),
            (
                r#"<a z="1"><b n="2">x</b><b>y</b><d/></a>"#,
                r##"{"a":{"b":[{"@n":"2","#text":"x"},"y"]}}"##,
            ),
            ("plain text", "{}"),
            ("", "{}"),
        ] {
            let picked = pick(&Event::new("t", body.as_bytes()), &paths);
            assert_eq!(String::from_utf8_lossy(&picked), left, "{body}");
        }
    }
}
