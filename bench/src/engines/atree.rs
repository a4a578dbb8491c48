//! a-tree, which indexes boolean expressions over declared attributes and reads no JSON.
//!
//! It is given the best reader that we can make for it: one pass of jiter, which skips what no
//! filter names and builds no tree. It has no prefix operator, so a path is handed to it as the
//! list of its leading folders, and a prefix becomes `one of` that list.

use super::{Answers, Engine};
use crate::portable::{Field, Filter, Kind, Test, quoted};
use a_tree::{AttributeDefinition, EventBuilder};
use anyhow::{Result, anyhow};
use foldhash::HashMap;
use jiter::{Jiter, Peek};

pub const NAME: &str = "a-tree";

pub struct ATree {
    tree: a_tree::ATree<u32>,
    wanted: Wanted,
}

/// A place in an event that is an attribute, or has some below it.
#[derive(Debug, Default)]
struct Wanted {
    attribute: Option<(String, Kind)>,
    members: HashMap<Box<[u8]>, Wanted>,
}

impl ATree {
    pub fn build(fields: &[Field], filters: impl Iterator<Item = Filter>) -> Result<Self> {
        let mut wanted = Wanted::default();
        let mut definitions = Vec::new();
        for (index, field) in fields.iter().enumerate() {
            let name = format!("f{index}");
            definitions.push(match field.kind {
                Kind::Boolean => AttributeDefinition::boolean(&name),
                Kind::Integer => AttributeDefinition::integer(&name),
                Kind::Decimal => AttributeDefinition::float(&name),
                Kind::Text => AttributeDefinition::string(&name),
                Kind::Path => AttributeDefinition::string_list(&name),
            });
            let place = field.keys.iter().fold(&mut wanted, |place, key| {
                place.members.entry(key.as_bytes().into()).or_default()
            });
            place.attribute = Some((name, field.kind));
        }
        let mut tree = a_tree::ATree::new(&definitions).map_err(|error| anyhow!("{error}"))?;
        for (filter, id) in filters.zip(0..) {
            let text = expression(fields, &filter);
            tree.insert(&id, &text).map_err(|error| anyhow!("a-tree refused `{text}`: {error}"))?;
        }
        Ok(Self { tree, wanted })
    }
}

impl Engine for ATree {
    fn answer(&mut self, events: &[Vec<u8>], answers: &mut Answers) -> Result<()> {
        for body in events {
            let mut event = self.tree.make_event();
            self.wanted.read(&mut Jiter::new(body), &mut event)?;
            let report = self.tree.search(&event.build()?).map_err(|error| anyhow!("{error}"))?;
            report.matches().iter().for_each(|id| answers.push(**id));
            answers.end_event();
        }
        Ok(())
    }
}

impl Wanted {
    fn read(&self, json: &mut Jiter<'_>, event: &mut EventBuilder<'_>) -> Result<()> {
        let peek = json.peek()?;
        if peek == Peek::Object {
            let mut key = json.next_object_bytes()?;
            while let Some(name) = key {
                match self.members.get(name) {
                    Some(member) => member.read(json, event)?,
                    None => json.next_skip()?,
                }
                key = json.next_key_bytes()?;
            }
            return Ok(());
        }
        let Some((name, kind)) = self.attribute.as_ref().filter(|_| peek != Peek::Null) else {
            return Ok(json.known_skip(peek)?);
        };
        match kind {
            Kind::Boolean => event.with_boolean(name, json.known_bool(peek)?)?,
            Kind::Integer => {
                event.with_integer(name, decimal(json.known_number_bytes(peek)?)?.0)?
            }
            Kind::Decimal => {
                let (digits, scale) = decimal(json.known_number_bytes(peek)?)?;
                event.with_float(name, digits, scale)?;
            }
            Kind::Text => event.with_string(name, json.known_str()?)?,
            Kind::Path => {
                let path = json.known_str()?;
                let folders = path.match_indices('/').skip(1).map(|(at, _)| &path[..=at]);
                event.with_string_list(name, &folders.collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }
}

/// A JSON number's digits, and how many of them follow the point.
fn decimal(number: &[u8]) -> Result<(i64, u32)> {
    let (mut digits, mut scale) = (0, 0);
    for (at, byte) in number.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' => scale = number.len() - at - 1,
            b'e' | b'E' => {
                let value: f64 = std::str::from_utf8(number)?.parse()?;
                return decimal(value.to_string().as_bytes());
            }
            _ => {}
        }
    }
    Ok((if number.starts_with(b"-") { -digits } else { digits }, scale as u32))
}

fn expression(fields: &[Field], filter: &Filter) -> String {
    let condition = |(field, test): &(usize, Test)| {
        // A literal must have its attribute's type, which a point tells.
        let literal = |number: &f64| match fields[*field].kind {
            Kind::Decimal if number.fract() == 0.0 => format!("{number}.0"),
            _ => number.to_string(),
        };
        let compare = |operator: &str, number| format!("f{field} {operator} {}", literal(number));
        match test {
            Test::Is(true) => format!("f{field}"),
            Test::Is(false) => format!("(not f{field})"),
            Test::OneOf(texts) if texts.len() == 1 => format!("f{field} = {}", quoted(texts)),
            Test::OneOf(texts) => format!("f{field} in [{}]", quoted(texts)),
            Test::Equals(number) => compare("=", number),
            Test::AtLeast(low) => compare(">=", low),
            Test::AtMost(high) => compare("<=", high),
            Test::Between(low, high) => {
                format!("{} and {}", compare(">=", low), compare("<=", high))
            }
            Test::Prefix(prefix) => format!("f{field} one of ['{prefix}']"),
        }
    };
    filter.iter().map(condition).collect::<Vec<_>>().join(" and ")
}
