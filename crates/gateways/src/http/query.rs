//! The parameters in a URL's query, read strictly.

use crate::fields::unknown;
use crate::problem::Problem;
use axum::http::Uri;

/// Any request may have this, for a client that can't set headers.
pub(super) const ACCESS_TOKEN: &str = "access_token";

#[derive(Debug)]
pub(super) struct Parameter {
    name: &'static str,
    /// An empty one counts as left out.
    pub value: Option<String>,
}

/// The parameters with these names. Any other is refused.
pub(super) fn parameters<const N: usize>(
    uri: &Uri,
    names: [&'static str; N],
) -> Result<[Parameter; N], Problem> {
    let mut all = names.map(|name| Parameter { name, value: None });
    for (name, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        if name == ACCESS_TOKEN {
            continue;
        }
        let Some(known) = all.iter_mut().find(|known| known.name == name) else {
            let hint = if N > 0 { ", and a `&` in a value is written %26" } else { "" };
            return Err(Problem::request(unknown("parameter", &name, &names) + hint));
        };
        if !value.is_empty() && known.value.replace(value.into()).is_some() {
            return Err(Problem::request(format!("`{name}` is given twice; give it once")));
        }
    }
    Ok(all)
}

impl Parameter {
    pub fn text(&self) -> Option<&str> {
        self.value.as_deref()
    }

    /// In a query, the `+` of a time's offset has become a space.
    pub fn time(&self) -> Option<String> {
        self.text().map(|text| match text.rsplit_once(' ') {
            // A space may also stand for the `T`, and then only the date is before it.
            Some((time, offset)) if time.contains(':') => format!("{time}+{offset}"),
            _ => text.into(),
        })
    }

    pub fn count(&self) -> Result<Option<usize>, Problem> {
        self.parse("a whole number, such as 10")
    }

    pub fn flag(&self) -> Result<Option<bool>, Problem> {
        self.parse("`true` or `false`")
    }

    pub fn list(&self) -> Result<Option<Vec<serde_json::Value>>, Problem> {
        let list = self.text().map(serde_json::from_str).transpose();
        list.map_err(|_| {
            Problem::request(format!(r#"`{}` is a JSON list, such as ["a","b"]"#, self.name))
        })
    }

    fn parse<T: std::str::FromStr>(&self, kind: &str) -> Result<Option<T>, Problem> {
        let value = self.text().map(str::parse).transpose();
        value.map_err(|_| Problem::request(format!("`{}` is {kind}", self.name)))
    }
}
