//! An HTTP request in the making. Whatever users wrote is escaped here, and nowhere else.

use crate::{Error, Message, Server};
use bytes::Bytes;
use http_body_util::Full;
use hyper::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use std::time::Duration;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Debug)]
pub(super) struct Request {
    method: Method,
    /// After `/v1/`, with the query.
    target: String,
    headers: Vec<(String, String)>,
    body: Bytes,
    /// An empty name would make it a request for something else.
    lacks_name: bool,
    /// How long the server may rightly take, beyond the silence that is always allowed.
    pub patience: Duration,
}

fn escape(text: &str) -> String {
    match text {
        // A proxy would resolve these.
        "." | ".." => text.replace('.', "%2E"),
        _ => utf8_percent_encode(text, ESCAPED).to_string(),
    }
}

impl Request {
    pub fn new(method: Method, collection: &str) -> Self {
        let (headers, body, lacks_name, patience) = Default::default();
        Self { method, target: collection.into(), headers, body, lacks_name, patience }
    }

    /// Adds one segment to the path.
    pub fn name(mut self, name: &str) -> Self {
        self.lacks_name |= name.is_empty();
        self.target.push('/');
        self.target += &escape(name);
        self
    }

    /// Adds a segment for each level. Whether a level may be empty is for the server to say.
    pub fn topic(self, topic: &str) -> Self {
        Self { lacks_name: topic.is_empty(), ..topic.split('/').fold(self, Self::name) }
    }

    /// Adds a parameter, unless it is `None`. The path must be whole by now.
    pub fn query(mut self, name: &str, value: Option<impl AsRef<str>>) -> Self {
        if let Some(value) = value {
            let joint = if self.target.contains('?') { '&' } else { '?' };
            self.target += &format!("{joint}{}={}", escape(name), escape(value.as_ref()));
        }
        self
    }

    pub fn header(mut self, name: &str, value: Option<&str>) -> Self {
        self.headers.extend(value.map(|value| (name.into(), value.into())));
        self
    }

    pub fn body(self, content_type: Option<&str>, body: Vec<u8>) -> Self {
        Self { body: body.into(), ..self }.header("content-type", content_type)
    }

    pub fn json(self, body: impl Into<Value>) -> Self {
        self.body(Some("application/json"), body.into().to_string().into())
    }

    /// Carries an event as a publish does: its body as it is, and its attributes as headers.
    pub fn event(mut self, message: Message<'_>) -> Result<Self, Error> {
        let event = message.typed()?;
        let attributes = event.attributes.as_attributes();
        for attribute in attributes.iter().filter(|it| it.name != "datacontenttype") {
            self.headers.push((format!("ce-{}", attribute.name), escape(attribute.value)));
        }
        Ok(self.body(attributes.get("datacontenttype"), event.body))
    }

    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// For what may read the whole log.
    pub fn unhurried(self) -> Self {
        self.patience(Duration::MAX)
    }

    pub fn build(&self, server: &Server) -> Result<hyper::Request<Full<Bytes>>, Error> {
        if self.lacks_name {
            return Err(Error::request("the name, prefix or id is empty; give one"));
        }
        let start = hyper::Request::builder()
            .method(&self.method)
            .uri(format!("{}/v1/{}", server.prefix, self.target))
            .header("host", &server.address);
        let headed =
            self.headers.iter().fold(start, |so_far, (name, value)| so_far.header(name, value));
        let mut request = headed.body(Full::new(self.body.clone())).map_err(|fault| {
            Error::request(format!("the request can't be sent over HTTP: {fault}"))
        })?;
        request.headers_mut().extend(server.headers.clone());
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_change_the_route() {
        let request = Request::new(Method::GET, "x").name("a/b?c#").topic("../ü %");
        let request = request.query("id", Some("1&2=+")).query("no", None::<&str>);
        assert_eq!(request.target, "x/a%2Fb%3Fc%23/%2E%2E/%C3%BC%20%25?id=1%262%3D%2B");
    }
}
