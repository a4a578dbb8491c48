//! JSON merge patch, as RFC 7396 defines it. What a patch doesn't touch keeps its order and spelling,
//! so that no number loses digits.

use crate::Error;
use indexmap::IndexMap;
use serde_json::value::RawValue;
use tidings_event::body::{self, Format};
use tidings_event::{Event, Invalid, json};

/// Checked JSON.
pub(super) struct Patch(String);

impl Patch {
    pub fn read(event: &Event<'_>) -> Result<Self, Invalid> {
        let text = body::decode_json(event.body, event.attributes.get("datacontenttype"))?;
        json::check(&text)?;
        Ok(Self(text.into_owned()))
    }

    pub fn apply(&self, target: Option<Event<'_>>) -> Result<Vec<u8>, Error> {
        let text = match target.as_ref().map(body::classify) {
            None => None,
            Some((Format::Json, Some(text))) => Some(text),
            Some(_) => {
                let detail = "the value is not JSON, and so can't be patched; replace it with PUT";
                return Err(Error::Conflict(detail.into()));
            }
        };
        let mut merged = Vec::new();
        merge(text.as_deref(), &self.0, &mut merged)?;
        Ok(merged)
    }
}

/// The members of checked JSON, if it is an object.
fn members(json: &str) -> Result<Option<IndexMap<String, &RawValue>>, Error> {
    let members = json.trim_ascii_start().starts_with('{').then(|| serde_json::from_str(json));
    members.transpose().map_err(|fault| Error::Request(format!("a key can't be read: {fault}")))
}

fn merge(target: Option<&str>, patch: &str, out: &mut Vec<u8>) -> Result<(), Error> {
    let Some(changes) = members(patch)? else {
        json::minify(patch, out);
        return Ok(());
    };
    let old = target.map(members).transpose()?.flatten().unwrap_or_default();
    let keys = old.keys().chain(changes.keys().filter(|key| !old.contains_key(*key)));
    let kept = keys.filter(|key| changes.get(*key).is_none_or(|change| change.get() != "null"));
    out.push(b'{');
    for (index, key) in kept.enumerate() {
        out.extend((index > 0).then_some(b','));
        json::write_string(key, out);
        out.push(b':');
        match (old.get(key).map(|value| value.get()), changes.get(key)) {
            (value, Some(change)) => merge(value, change.get(), out)?,
            (value, None) => json::minify(value.unwrap_or("null"), out),
        }
    }
    out.push(b'}');
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patches_merge_remove_and_replace() {
        for (target, patch, expected) in [
            (r#"{"z":1,"a":2}"#, r#"{"m":3,"z":4}"#, r#"{"z":4,"a":2,"m":3}"#),
            (r#"{"a":{"b":1,"c":2}}"#, r#"{ "a" : {"b": null } }"#, r#"{"a":{"c":2}}"#),
            (r#"{"a":[1,2]}"#, r#"{"a":[null]}"#, r#"{"a":[null]}"#),
            (r#"{"a":5,"k":null}"#, r#"{"a":{"b":{"c":null}}}"#, r#"{"a":{"b":{}},"k":null}"#),
            ("[1]", r#"{"a":1,"b":null}"#, r#"{"a":1}"#),
            (r#"{"a":1}"#, "null", "null"),
            (
                r#"{"n":1.10,"big":123456789012345678901234567890}"#,
                r#"{"\u006e":2e3}"#,
                r#"{"n":2e3,"big":123456789012345678901234567890}"#,
            ),
        ] {
            let mut merged = Vec::new();
            merge(Some(target), patch, &mut merged).unwrap();
            assert_eq!(String::from_utf8(merged).unwrap(), expected);
        }
    }
}
