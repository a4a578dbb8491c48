//! A WebSub hub. What it makes is an ordinary subscription, with a lease and the format `websub`. The
//! verification of intent is its recipient's consent.

pub(super) mod topic;

use super::Gateway;
use super::call::{Call, blocking};
use super::reply::Reply;
use crate::problem::Problem;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, HOST, LINK};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;
use tidings_broker::{Broker, Error, PublishOptions, SubscriptionFields, units};
use tidings_event::limits::BODY_BYTES_MAX;
use tidings_event::{Batch, EventBuf};
use tidings_wire::door::{Answer, Patience, Request, Target, Unfit, Url};
use tokio::time::timeout;
use topic::Topic;

const FORM_BYTES_MAX: usize = 64 << 10;
/// In one form.
const URLS_MAX: usize = 100;
/// The specification's own limit.
const SECRET_BYTES_MAX: usize = 199;
const LEASE_S: u64 = 10 * 86_400;
const LEASES_S: RangeInclusive<u64> = 1..=30 * 86_400;
/// For a verification, and for fetching a topic.
const ANSWER_TIME: Duration = Duration::from_secs(10);
/// Of all clients together.
pub(super) const FETCHES_MAX: usize = 8;
/// What would end a link in its header, or start a template there.
const IN_LINK: &AsciiSet = &CONTROLS.add(b' ').add(b'<').add(b'>').add(b'"').add(b'{').add(b'}');

/// Parameters that are unknown are ignored, as the specification asks.
struct Form(Vec<(String, String)>);

impl Form {
    fn all(&self, name: &str) -> Vec<&str> {
        self.0
            .iter()
            .filter(|it| it.0 == name && !it.1.is_empty())
            .map(|it| it.1.as_str())
            .collect()
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.all(name).pop()
    }

    fn need(&self, name: &str) -> Result<&str, Problem> {
        self.get(name)
            .ok_or_else(|| Problem::request(format!("`{name}` is missing from the form; add it")))
    }
}

fn topic_of(call: &Call, text: &str) -> Result<Topic, Problem> {
    let (base, host) = (call.base(), call.header(HOST.as_str())?);
    Topic::of(text, |url| {
        let below = url.as_str().strip_prefix(&base).filter(|rest| rest.starts_with('/'));
        let path = below.and_then(|rest| rest.split(['?', '#']).next());
        path.or((Some(url.authority()) == host).then(|| url.path())).map(String::from)
    })
}

fn links(base: &str, topic_url: &str) -> String {
    let [base, topic] = [base, topic_url].map(|text| utf8_percent_encode(text, IN_LINK));
    format!(r#"<{base}/websub>; rel="hub", <{topic}>; rel="self""#)
}

fn target(call: &Call, name: &str, text: &str) -> Result<Target, Problem> {
    call.gateway().outside.door.target(text, call.broker().is_trusted()).map_err(
        |unfit| match unfit {
            Unfit::Malformed(detail) => Problem::request(format!("`{name}`: {detail}")),
            Unfit::Barred(detail) => Error::Forbidden(format!("`{name}`: {detail}")).into(),
        },
    )
}

/// Tells a subscriber where the hub of one of this server's topics is.
pub(super) async fn discover(call: Call) -> Reply {
    let [filter] = call.parameters(["where"])?;
    let query = filter.text().map(|it| {
        format!("?where={}", String::from_iter(form_urlencoded::byte_serialize(it.as_bytes())))
    });
    let base = call.base();
    let own = format!("{base}{}{}", call.uri().path(), query.unwrap_or_default());
    let Topic { topic, filter, .. } = topic_of(&call, &own)?;
    SubscriptionFields { topic: Some(topic), filter, ..Default::default() }.check()?;
    let text = format!("This is a WebSub topic. Its hub is {base}/websub.\n");
    Ok(([(LINK, links(&base, &own)), (CONTENT_TYPE, "text/plain; charset=utf-8".into())], text)
        .into_response())
}

pub(super) async fn hub(mut call: Call) -> Reply {
    let bytes = call.body(("the form", FORM_BYTES_MAX)).await?;
    let form = Form(form_urlencoded::parse(bytes.trim_ascii()).into_owned().collect());
    match form.need("hub.mode")? {
        "subscribe" | "unsubscribe" => change(call, &form).await,
        "publish" => publish_all(call, &form).await,
        other => Err(Problem::request(format!(
            "`hub.mode` is `subscribe`, `unsubscribe` or `publish`, not {}",
            units::quoted(other)
        ))),
    }
}

async fn change(call: Call, form: &Form) -> Reply {
    let (mode, topic_url, callback) =
        (form.need("hub.mode")?, form.need("hub.topic")?, form.need("hub.callback")?);
    let lease_s = form
        .get("hub.lease_seconds")
        .filter(|_| mode == "subscribe")
        .map_or(Ok(LEASE_S), str::parse);
    let lease_s = lease_s.map_err(|_| Problem::request("`hub.lease_seconds` is a whole number"))?;
    let lease_s = lease_s.clamp(*LEASES_S.start(), *LEASES_S.end());
    if form.get("hub.secret").is_some_and(|secret| secret.len() > SECRET_BYTES_MAX) {
        return Err(Problem::request(format!(
            "`hub.secret` is over the limit of {SECRET_BYTES_MAX} bytes"
        )));
    }
    let Topic { topic, filter, .. } = topic_of(&call, topic_url)?;
    let challenge = BASE64_URL_SAFE_NO_PAD.encode(super::random::<24>()?);
    let mut url = target(&call, "hub.callback", callback)?.url;
    let name = format!("websub-{}", topic::print(&[topic_url, url.as_str()]));
    let fields = SubscriptionFields {
        topic: Some(topic),
        filter,
        to: Some(url.to_string()),
        format: Some("websub".into()),
        secret: form.get("hub.secret").map(String::from),
        headers: Some([("Link".into(), links(&call.base(), topic_url))].into()),
        lease: Some(format!("{lease_s}s")),
        managed_by: Some("websub".into()),
        ..Default::default()
    };
    let (mut denial, is_trusted) = (url.clone(), call.broker().is_trusted());
    denial.query_pairs_mut().extend_pairs([("hub.mode", "denied"), ("hub.topic", topic_url)]);
    let denial = (mode == "subscribe").then_some(denial);
    let lease = (mode == "subscribe").then(|| ("hub.lease_seconds", lease_s.to_string()));
    url.query_pairs_mut()
        .extend_pairs([("hub.mode", mode), ("hub.topic", topic_url), ("hub.challenge", &challenge)])
        .extend_pairs(&lease);
    let (verification, gateway) =
        (target(&call, "hub.callback", url.as_str())?, Arc::clone(call.gateway()));
    let (broker, name, fields) = call
        .blocking(move |broker| {
            let broker = broker.vouching();
            broker.admit_request(&name, &fields)?;
            Ok((broker, name, fields))
        })
        .await?;
    let work = move |broker: &Broker| match lease {
        Some(_) => broker.put_subscription(&name, fields),
        None => broker.delete_subscription(&name),
    };
    gateway.entrance.tasks.clone().spawn_until_stopping(async move {
        let mut outcome = verify(&gateway, &verification, &challenge).await;
        if outcome.is_ok() {
            outcome = blocking(move || Ok(work(&broker)?)).await.map_err(|problem| problem.detail);
            if let (Err(reason), Some(denial)) = (&outcome, denial) {
                deny(&gateway, denial, reason, is_trusted).await;
            }
        }
        if let Err(cause) = outcome {
            tracing::info!(
                host = verification.url.host_str(),
                ?cause,
                "a WebSub request came to nothing"
            );
        }
    });
    Ok(StatusCode::ACCEPTED.into_response())
}

/// A subscriber that has echoed the challenge takes itself to be subscribed, unless it hears otherwise.
async fn deny(gateway: &Gateway, mut url: Url, reason: &str, is_trusted: bool) {
    url.query_pairs_mut().append_pair("hub.reason", reason);
    if let Ok(target) = gateway.outside.door.target(url.as_str(), is_trusted) {
        call_back(gateway, &target).await.ok();
    }
}

async fn call_back(gateway: &Gateway, target: &Target) -> Result<Answer, String> {
    let (request, patience) = (&Request::get(), Patience { bytes: 256, time: ANSWER_TIME });
    let answer = timeout(ANSWER_TIME, gateway.outside.door.send(target, request, patience)).await;
    answer.map_err(|_| "the subscriber didn't answer in time")?
}

async fn verify(gateway: &Gateway, target: &Target, challenge: &str) -> Result<(), String> {
    match call_back(gateway, target).await? {
        answer
            if (200..300).contains(&answer.status)
                && answer.body.trim_ascii() == challenge.as_bytes() =>
        {
            Ok(())
        }
        answer => Err(format!("the subscriber answered {} without the challenge", answer.status)),
    }
}

/// A blog names all of its feeds in one form. One that fails keeps no other back, and gives the answer.
async fn publish_all(mut call: Call, form: &Form) -> Reply {
    let mut urls = form.all("hub.url");
    if urls.is_empty() {
        urls.push(form.need("hub.topic")?);
    } else if urls.len() > URLS_MAX {
        return Err(Problem::request(format!(
            "the form has over the limit of {URLS_MAX} `hub.url`"
        )));
    }
    urls.sort_unstable();
    urls.dedup();
    let mut outcome = Ok(());
    for url in urls {
        let published = publish(&mut call, url).await;
        outcome = outcome.and(published);
    }
    outcome.map(|()| StatusCode::NO_CONTENT.into_response())
}

/// Fetches another site's topic, and publishes its content in the caller's name.
async fn publish(call: &mut Call, topic_url: &str) -> Result<(), Problem> {
    let Topic { topic, is_foreign: true, .. } = topic_of(call, topic_url)? else {
        return Err(Problem::request(
            "that topic is this server's own; publish with POST /v1/events/{topic}",
        ));
    };
    let (broker, gateway) = (call.broker(), call.gateway());
    broker.check_publishing(&topic)?;
    let target = target(call, "hub.url", topic_url)?;
    let _turns = (broker.next_long_call().await, gateway.fetches.acquire().await);
    let patience = Patience { bytes: BODY_BYTES_MAX, time: ANSWER_TIME };
    let fetched = timeout(ANSWER_TIME, gateway.outside.door.get(target, patience)).await;
    let fetched =
        fetched.map_err(|_| format!("it took longer than the limit of {ANSWER_TIME:?}")).flatten();
    let answer = fetched.and_then(|answer| match answer {
        _ if !(200..300).contains(&answer.status) => {
            Err(format!("its server answered {}", answer.status))
        }
        _ if !answer.is_whole => {
            Err(format!("it broke off, or is over the limit of {} MiB", BODY_BYTES_MAX >> 20))
        }
        _ => Ok(answer),
    });
    let answer =
        answer.map_err(|cause| Problem::request(format!("the topic can't be fetched: {cause}")))?;
    let kind = answer.header("content-type").map(String::from);
    let (mut event, mut batch) =
        (EventBuf { topic, body: answer.body, ..EventBuf::default() }, Batch::default());
    event.attributes.set_text("source", topic_url);
    kind.iter().for_each(|kind| event.attributes.set_text("datacontenttype", kind));
    let pending = crate::sized_work(event.body.len(), || {
        batch.push(event.as_event())?;
        Ok::<_, Problem>(broker.publish(batch, PublishOptions::default())?)
    });
    pending?.done().await?;
    Ok(())
}
