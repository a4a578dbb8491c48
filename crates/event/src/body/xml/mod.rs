//! Reads the wanted paths of an XML body onto a tape.
//!
//! Elements go by their local names, and an attribute is a member whose name starts with `@`.

mod entities;

use super::document::{Kind, Span, Tape};
use super::paths::{PathId, Paths, descend};
use crate::limits::DEPTH_MAX;
use crate::{Invalid, Place};
use encoding_rs::Encoding;
use entities::Entities;
use quick_xml::events::{BytesStart, Event};
use std::ops::Range;

/// The encoding that an XML declaration at the start of `bytes` names.
pub(super) fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let declaration = bytes.trim_ascii_start().strip_prefix(b"<?xml")?;
    let declaration = &declaration[..memchr::memchr(b'>', declaration)?];
    let after = &declaration[memchr::memmem::find(declaration, b"encoding")?..];
    Encoding::for_label(after.split(|byte| matches!(byte, b'"' | b'\'')).nth(1)?)
}

/// Checks that `source` is an XML document.
pub(crate) fn check(source: &str) -> Result<(), Invalid> {
    parse(source, Some(&Paths::default()), &mut String::new()).map(drop)
}

/// Adds the root element as the one member of the tape's open entry.
pub(super) fn read(source: &str, wanted: Option<&Paths>, tape: &mut Tape) -> Result<(), Invalid> {
    let document = parse(source, wanted, &mut tape.decoded)?;
    push_members(tape, &document, false);
    Ok(())
}

/// A wanted element or attribute.
#[derive(Default)]
struct Item {
    /// Where its text lies in the decoded text, unless it has only elements in it.
    text: Option<Range<usize>>,
    members: Vec<(PathId, String, Item)>,
}

fn push_members(tape: &mut Tape, item: &Item, in_array: bool) {
    let members: Vec<_> =
        item.members.iter().map(|(path, name, item)| (*path, &**name, item)).collect();
    tape.push_grouped(&members, in_array, &mut |tape, key, item, in_array| {
        let index = match &item.text {
            Some(text) => tape.push(Kind::Untyped, key, Span::decoded(text.start, text.end)),
            None => tape.push(Kind::Element, key, Span::default()),
        };
        push_members(tape, item, in_array);
        tape.close(index);
    });
}

/// An element whose end is still to come.
#[derive(Default)]
struct Open {
    /// Its path and name, if it is wanted.
    wanted: Option<(PathId, String)>,
    item: Item,
    text_start: usize,
    has_text: bool,
    has_elements: bool,
}

struct Parser<'a> {
    wanted: Option<&'a Paths>,
    /// The text of all elements in document order, so that each one's is a single range of it.
    text: &'a mut String,
    /// Attribute values, which go after that text at the end.
    values: String,
    entities: Entities,
    /// The innermost open element, or the document.
    open: Open,
    outer: Vec<Open>,
}

fn parse(source: &str, wanted: Option<&Paths>, text: &mut String) -> Result<Item, Invalid> {
    let open = Open { wanted: Some((PathId::ROOT, String::new())), ..Open::default() };
    let (values, entities, outer) = Default::default();
    let mut parser = Parser { wanted, text, values, entities, open, outer };
    let mut reader = quick_xml::Reader::from_str(source);
    reader.config_mut().expand_empty_elements = true;
    loop {
        let at = reader.buffer_position();
        let outcome = match reader.read_event() {
            Ok(Event::Eof) if parser.outer.is_empty() && parser.open.has_elements => break,
            Ok(event) => parser.handle(event).map_err(|cause| (at, cause)),
            Err(cause) => Err((reader.error_position(), root_cause(&cause))),
        };
        if let Err((at, cause)) = outcome {
            return Err(Invalid::Xml { place: Place::of(source.as_bytes(), at as usize), cause });
        }
    }
    let mut document = parser.open.item;
    move_values(&mut document, parser.text.len());
    parser.text.push_str(&parser.values);
    Ok(document)
}

/// The library's own message says only that the document is ill-formed.
fn root_cause(fault: &dyn std::error::Error) -> String {
    fault.source().map_or_else(|| fault.to_string(), root_cause)
}

fn move_values(item: &mut Item, by: usize) {
    for (_, name, member) in &mut item.members {
        match &mut member.text {
            Some(value) if name.starts_with('@') => *value = value.start + by..value.end + by,
            _ => move_values(member, by),
        }
    }
}

impl Parser<'_> {
    fn handle(&mut self, event: Event<'_>) -> Result<(), String> {
        let text_start = self.text.len();
        match event {
            Event::Start(tag) => return self.start(&tag),
            Event::End(_) => return self.end(),
            Event::Text(text) => self.text.push_str(&text.xml10_content()),
            Event::CData(text) => self.text.push_str(&text.xml10_content()),
            Event::GeneralRef(name) => self.entities.expand(&name, self.text)?,
            Event::DocType(declarations) => self.entities.declare(&declarations),
            Event::Eof if self.outer.is_empty() => return Err("there is no element".into()),
            Event::Eof => return Err("it ends before every element is closed".into()),
            Event::Empty(_) | Event::Comment(_) | Event::Decl(_) | Event::PI(_) => {}
        }
        self.open.has_text |= !self.text[text_start..].trim_ascii_start().is_empty();
        if self.open.has_text && self.outer.is_empty() {
            return Err("there is text outside the root element".into());
        }
        Ok(())
    }

    fn start(&mut self, tag: &BytesStart<'_>) -> Result<(), String> {
        if self.outer.is_empty() && self.open.has_elements {
            return Err("there is a second root element".into());
        }
        if self.outer.len() >= DEPTH_MAX {
            return Err(format!("it is nested deeper than the limit of {DEPTH_MAX} levels"));
        }
        let name = local(tag.name().0);
        if !name.starts_with(|first: char| first.is_alphabetic() || first == '_') {
            return Err("an element's name must start with a letter".into());
        }
        let child = |parent: &Open, name: &str| {
            let path = descend(self.wanted, parent.wanted.as_ref()?.0, name.as_bytes())?;
            Some((path, name.to_owned()))
        };
        let wanted = child(&self.open, name);
        let mut element = Open { wanted, text_start: self.text.len(), ..Open::default() };
        // Every value is decoded, so that a document is broken or whole whoever looks at it.
        for attribute in tag.attributes().with_checks(false) {
            let attribute = attribute.map_err(|cause| root_cause(&cause))?;
            let start = self.values.len();
            self.entities.expand_value(&attribute.value, &mut self.values)?;
            let named = (element.wanted.is_some()
                && attribute.key.as_namespace_binding().is_none())
            .then(|| format!("@{}", local(attribute.key.0)));
            match named.and_then(|name| child(&element, &name)) {
                Some((path, name)) => {
                    let text = Some(trim(&self.values, start));
                    element.item.members.push((path, name, Item { text, members: Vec::new() }));
                }
                None => self.values.truncate(start),
            }
        }
        self.open.has_elements = true;
        self.outer.push(std::mem::replace(&mut self.open, element));
        Ok(())
    }

    fn end(&mut self) -> Result<(), String> {
        let parent = self.outer.pop().ok_or("an element is closed that was never opened")?;
        let mut closed = std::mem::replace(&mut self.open, parent);
        if let Some((path, name)) = closed.wanted {
            if closed.has_text || !closed.has_elements {
                closed.item.text = Some(trim(self.text, closed.text_start));
            }
            self.open.item.members.push((path, name, closed.item));
        }
        Ok(())
    }
}

pub(super) fn local(name: &str) -> &str {
    name.split_once(':').map_or(name, |(_, local)| local)
}

/// The range of `text` from `start` on, without the white space around it.
fn trim(text: &str, start: usize) -> Range<usize> {
    let rest = text[start..].trim_ascii_start();
    let start = text.len() - rest.len();
    start..start + rest.trim_ascii_end().len()
}
