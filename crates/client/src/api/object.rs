//! Answers in JSON. Each keeps its text, so that fields of a later server can still be had.

use crate::protocol::malformed;
use crate::{Delivery, Error};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use std::collections::HashMap;

/// Part of a long list.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page<T> {
    /// In the list's order.
    pub items: Vec<T>,
    /// If there may be more, what to give as `after` for the next page.
    pub next: Option<String>,
}

#[derive(Debug)]
pub(super) struct Object {
    pub json: String,
    fields: HashMap<String, Box<RawValue>>,
}

impl Object {
    pub fn read(bytes: &[u8]) -> Result<Self, Error> {
        let json = str::from_utf8(bytes).map_err(malformed)?.trim_ascii();
        Ok(Self { fields: serde_json::from_str(json).map_err(malformed)?, json: json.into() })
    }

    pub fn raw(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(|raw| raw.get())
    }

    /// A field, which may be missing if `T` is an `Option`.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T, Error> {
        serde_json::from_str(self.raw(name).unwrap_or("null"))
            .map_err(|fault| malformed(format_args!("in an answer's `{name}`: {fault}")))
    }

    fn elements(&self, name: &str) -> Result<impl Iterator<Item = &str>, Error> {
        let elements: Vec<&RawValue> =
            serde_json::from_str(self.raw(name).unwrap_or("null")).map_err(malformed)?;
        Ok(elements.into_iter().map(RawValue::get))
    }

    pub fn list<T>(&self, name: &str, read: fn(Self) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        self.elements(name)?.map(|json| read(Self::read(json.as_bytes())?)).collect()
    }

    pub fn page<T>(
        &self,
        name: &str,
        read: fn(Self) -> Result<T, Error>,
    ) -> Result<Page<T>, Error> {
        Ok(Page { items: self.list(name, read)?, next: self.get("next")? })
    }

    pub fn events(&self) -> Result<Delivery, Error> {
        Delivery::of_json(self.elements("events")?)
    }
}
