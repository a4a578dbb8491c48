//! Webhooks, as the Standard Webhooks and the CloudEvents webhook specifications have them.

mod chat;
mod compose;
mod sign;

pub(crate) use compose::Composer;

use crate::{Burden, Notifiers, one_line, refusal, shortened};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use hyper::header::{HeaderName, HeaderValue, RETRY_AFTER};
use hyper::{HeaderMap, Method};
use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use tidings_broker::{Destination, Ending, Error, Message, Outcome, Route};
use tidings_wire::door::{Answer, Door, Patience, Target};

/// The status is the answer. A body is read only for its start, and to keep the connection.
const PATIENCE: Patience = Patience { bytes: 16 << 10, time: Duration::from_millis(250) };
const EXCERPT_BYTES: usize = 200;
const REQUEST_ORIGIN: HeaderName = HeaderName::from_static("webhook-request-origin");

pub(crate) struct Webhook {
    endpoint: Arc<(Door, Target)>,
    composer: Composer,
    burden: Burden,
    /// This server's name, and where the endpoint can agree later.
    origin: HeaderValue,
    callback: HeaderValue,
}

impl Webhook {
    pub fn new(all: &Notifiers, to: &str, route: &Route<'_>) -> Result<Self, Error> {
        let value = |text: &str| {
            HeaderValue::from_str(text)
                .map_err(|it| Error::Request(format!("the server's public URL: {it}")))
        };
        Ok(Self {
            endpoint: Arc::new((
                all.door.clone(),
                all.door.target(to, route.is_trusted).map_err(refusal)?,
            )),
            composer: Composer::new(route.name, route.fields, route.retired)?,
            burden: Burden::default(),
            origin: value(all.public_url.host_str().unwrap_or_default())?,
            callback: value(&format!("{}/callback", all.link("consent", route.agree_token)))?,
        })
    }

    fn request(
        &self,
        (method, mut headers, body): (Method, HeaderMap, Bytes),
        judge: impl FnOnce(&Answer) -> Outcome + Send + 'static,
    ) -> BoxFuture<'static, Outcome> {
        headers.insert(REQUEST_ORIGIN, self.origin.clone());
        let endpoint = Arc::clone(&self.endpoint);
        Box::pin(async move {
            match endpoint.0.send(&endpoint.1, (method, headers, body), PATIENCE).await {
                Ok(answer) => judge(&answer),
                Err(cause) => Outcome::new(Ending::Unavailable, cause),
            }
        })
    }
}

fn header(answer: &Answer, name: impl hyper::header::AsHeaderName) -> Option<&str> {
    answer.headers.get(name)?.to_str().ok().map(str::trim)
}

fn outcome(answer: &Answer) -> Outcome {
    let status = answer.status.as_u16();
    let (ending, note) = match status {
        200..=299 => {
            return Outcome { status: Some(status), ..Outcome::new(Ending::Delivered, "") };
        }
        300..=399 => (Ending::Failed, ", and redirects are not followed"),
        410 => (Ending::Gone, ""),
        429 | 502..=504 => (Ending::Unavailable, ""),
        _ => (Ending::Failed, ""),
    };
    let retry_after = header(answer, RETRY_AFTER).and_then(|text| match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    });
    let said = shortened(&one_line(&String::from_utf8_lossy(&answer.body)), EXCERPT_BYTES);
    let detail = format!(
        "the endpoint answered {status}{note}{}{said}",
        if said.is_empty() { "" } else { ": " }
    );
    Outcome { status: Some(status), retry_after, ..Outcome::new(ending, detail) }
}

/// Only the header is consent, since many servers answer any `OPTIONS` with success.
fn of_handshake(answer: &Answer, origin: &HeaderValue) -> Outcome {
    let allowed = header(answer, "webhook-allowed-origin");
    let is_allowed = allowed
        .is_some_and(|it| it == "*" || it.as_bytes().eq_ignore_ascii_case(origin.as_bytes()));
    let plain = outcome(answer);
    match answer.status.as_u16() {
        200..=299 if is_allowed => {
            let per_minute = header(answer, "webhook-allowed-rate").and_then(|it| it.parse().ok());
            Outcome { ending: Ending::Agreed, per_minute, ..plain }
        }
        408 | 429 | 500 | 502.. => plain,
        status => {
            let detail = format!(
                "the endpoint has not agreed: it answered OPTIONS with {status}, where 200 and `WebHook-Allowed-Origin: {}` agree",
                String::from_utf8_lossy(origin.as_bytes())
            );
            Outcome { ending: Ending::Refused, detail, ..plain }
        }
    }
}

impl Destination for Webhook {
    fn recipient(&self) -> String {
        let url = &self.endpoint.1.url;
        let (host, port) = (url.host_str().unwrap_or_default(), url.port().unwrap_or(0));
        format!("http:{}:{port}{}", host.trim_end_matches('.'), url.path())
    }

    fn ask(&self) -> BoxFuture<'static, Outcome> {
        let (mut headers, origin) = (self.composer.fixed_headers(), self.origin.clone());
        headers.insert("webhook-request-callback", self.callback.clone());
        self.request((Method::OPTIONS, headers, Bytes::new()), move |it| of_handshake(it, &origin))
    }

    fn send(&self, message: &Message<'_>) -> BoxFuture<'static, Outcome> {
        match self.burden.compose(message, || self.composer.compose(message)) {
            Ok(Some((headers, body))) => {
                self.request((Method::POST, headers, body.into()), outcome)
            }
            Ok(None) => {
                Box::pin(ready(Outcome::new(Ending::Delivered, "this format can't tell of a gap")))
            }
            Err(outcome) => Box::pin(ready(outcome)),
        }
    }
}
