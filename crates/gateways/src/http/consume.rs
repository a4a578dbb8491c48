//! Pulling a durable subscription's events, and settling them.

use super::call::Call;
use super::reply::{self, Reply};
use crate::durable::{Acknowledgement, Return};
use crate::object::Object;
use std::time::Duration;
use tidings_broker::units;
use tidings_event::limits::BATCH_BYTES_MAX;

const PULL_EVENTS: usize = 100;

/// If the client leaves, this is dropped where it waits, which frees its consumer.
pub(super) async fn pull(mut call: Call) -> Reply {
    let name = call.name()?;
    let request = call.fields(|mut fields| {
        let (most, wait) = (fields.count("max")?, fields.text("wait")?);
        fields.finish()?;
        let wait_us = wait.map_or(Ok(0), |text| units::delay_us("wait", &text))?;
        Ok((most.unwrap_or(PULL_EVENTS), Duration::from_micros(wait_us.unsigned_abs())))
    });
    let (most, wait) = request.await?;
    let events = call.broker().pull(&name, most, wait).await?;
    reply::object(Object::new().with_events("events", &events))
}

pub(super) async fn ack(mut call: Call) -> Reply {
    let (name, broker) = (call.name()?, call.broker().clone());
    let pending = call.fields_within(BATCH_BYTES_MAX, |mut fields| {
        Ok(Acknowledgement::read(&mut fields)?.stage(&broker, &name)?)
    });
    let answer = pending.await?.done().await?;
    reply::object(Object::new().with_acknowledged(answer))
}

pub(super) async fn nack(mut call: Call) -> Reply {
    let (name, request) =
        (call.name()?, call.fields(|mut fields| Return::read(&mut fields)).await?);
    let count = request.stage(call.broker(), &name)?.done().await?;
    reply::object(Object::new().with("returned", count))
}
