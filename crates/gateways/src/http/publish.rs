//! Publishing: now, for later, and in answer to another publisher.

use super::call::{Call, class};
use super::reply::{self, Reply};
use crate::object::{Extent, Object};
use crate::sized_work;
use tidings_broker::PublishOptions;

pub(super) async fn publish(mut call: Call) -> Reply {
    let topic = call.topic()?;
    let [priority, ttl, delay, at, feedback, report] =
        call.parameters(["priority", "ttl", "delay", "at", "feedback", "report"])?;
    let (at, feedback, report) = (at.time(), feedback.flag()?, report.flag()?);
    call.broker().check_publishing(&topic)?;
    let (batch, is_batch) = call.batch(&topic).await?;
    let options = PublishOptions {
        idempotency_key: call.header("idempotency-key")?,
        class: class(call.headers())?,
        priority: priority.text(),
        ttl: ttl.text(),
        delay: delay.text(),
        at: at.as_deref(),
        feedback: feedback.unwrap_or(false),
        report: report.unwrap_or(false),
    };
    let pending = sized_work(batch.records().len(), || call.broker().publish(batch, options))?;
    let (published, extent) =
        (pending.done().await?, if is_batch { Extent::Batch } else { Extent::OneEvent });
    reply::object(Object::new().with_published(&published, extent))
}

pub(super) async fn feedback(mut call: Call) -> Reply {
    call.no_parameters()?;
    let (receipt, event) = (call.name()?, call.event("").await?);
    let bytes = event.body.len();
    let (idempotency_key, class) = (call.header("idempotency-key")?, class(call.headers())?);
    let options = PublishOptions { idempotency_key, class, ..PublishOptions::default() };
    let stage = || call.broker().send_feedback(&receipt, event, options);
    let published = sized_work(bytes, stage)?.done().await?;
    reply::object(Object::new().with_published(&published, Extent::OneEvent))
}

pub(super) async fn list_scheduled(call: Call) -> Reply {
    let (after, limit) = call.page()?;
    call.blocking(move |broker| {
        reply::page("scheduled", broker.list_scheduled(after.as_deref(), limit)?)
    })
    .await
}

pub(super) async fn scheduled(call: Call) -> Reply {
    call.no_parameters()?;
    reply::value(call.broker().scheduled(&call.rest()?)?)
}

pub(super) async fn cancel(call: Call) -> Reply {
    call.no_parameters()?;
    call.broker().cancel_scheduled(&call.rest()?)?.done().await?;
    reply::empty()
}
