//! The durable subscriptions that one connection consumes, as one flow in the order of the log.

use super::{End, Link};
use crate::consumers::Consumers;
use crate::durable::Stream;
use crate::problem::Problem;
use futures_util::FutureExt;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::{Context, Poll};
use tidings_broker::limits::PULL_EVENTS_MAX;
use tidings_broker::{Consumer, Delivery, Error, Events, Ticket};

/// Events that a consumer has taken, and that have not all been sent.
struct Taken {
    id: u32,
    events: Events,
    next: usize,
    stream: Stream,
}

/// It takes no room until it has had a consumer.
#[derive(Default)]
pub struct Inflows(Option<Box<Flow>>);

#[derive(Default)]
struct Flow {
    consumers: Consumers,
    taken: Vec<Taken>,
}

impl Inflows {
    /// It takes at most `most` events at a time.
    pub fn add(&mut self, id: u32, consumer: Consumer, most: usize) -> Result<(), Problem> {
        let consumers = &mut self.0.get_or_insert_default().consumers;
        consumers.check_room().map(|()| consumers.add(id, Stream::of(consumer, most)))
    }

    pub fn has(&self, id: u32) -> bool {
        self.0.as_ref().is_some_and(|flow| flow.consumers.has(id))
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|flow| flow.consumers.ids())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none() || self.ids().next().is_none()
    }

    /// What it had in flight is free again when this returns.
    pub fn remove(&mut self, id: u32) {
        if let Some(flow) = &mut self.0 {
            flow.consumers.remove(id);
            flow.taken.retain(|taken| taken.id != id);
        }
    }

    /// Hands out events, each with its consumer's id and its receipt, until `deliver` has had enough.
    /// Gives whether there were any.
    pub fn take(
        &mut self,
        context: &mut Context<'_>,
        deliver: impl FnMut(u32, Delivery<'_>, &str) -> ControlFlow<()>,
    ) -> Result<bool, End> {
        self.0.as_mut().map_or(Ok(false), |flow| flow.take(context, deliver))
    }
}

impl Flow {
    /// Has each consumer that has run out take more. None may put that off, or it would be overtaken.
    fn fill(&mut self, context: &mut Context<'_>) -> Result<(), End> {
        loop {
            let next = poll_fn(|context| self.consumers.poll_next(context));
            let Poll::Ready((id, (events, stream))) =
                tokio::task::unconstrained(next).poll_unpin(context)
            else {
                return Ok(());
            };
            self.taken.extend(events?.map(|events| Taken { id, events, next: 0, stream }));
        }
    }

    fn take(
        &mut self,
        context: &mut Context<'_>,
        mut deliver: impl FnMut(u32, Delivery<'_>, &str) -> ControlFlow<()>,
    ) -> Result<bool, End> {
        self.fill(context)?;
        let has_any = !self.taken.is_empty();
        let sequence = |it: &Taken| it.events.get(it.next).map(|event| event.stamp().sequence);
        while let Some(at) = (0..self.taken.len()).min_by_key(|at| sequence(&self.taken[*at])) {
            let Taken { id, events, next, .. } = &mut self.taken[at];
            let flow = events.get(*next).map_or(ControlFlow::Continue(()), |delivery| {
                deliver(
                    *id,
                    delivery,
                    delivery.event().attributes.get("receipt").unwrap_or_default(),
                )
            });
            *next += 1;
            if events.get(*next).is_none() {
                let Taken { id, stream, .. } = self.taken.swap_remove(at);
                self.consumers.add(id, stream);
                if flow.is_continue() {
                    self.fill(context)?;
                }
            }
            if flow.is_break() {
                break;
            }
        }
        Ok(has_any)
    }
}

/// Events to settle, by their subscriptions' names.
#[derive(Debug, Default)]
pub struct Receipts(pub BTreeMap<Arc<str>, Vec<Box<str>>>);

impl Receipts {
    pub fn push(&mut self, subscription: &Arc<str>, receipt: Box<str>) {
        self.0.entry(Arc::clone(subscription)).or_default().push(receipt);
    }

    /// Acknowledges them, and gives a ticket for them all.
    pub fn stage(&mut self, link: &Link) -> Result<Ticket, End> {
        self.stage_by(|name, some| link.broker.acknowledge(name, some, None).map(|it| it.ticket))
    }

    /// A subscription that has been removed needs none of them.
    pub fn stage_by(
        &mut self,
        settle: impl Fn(&str, &[Box<str>]) -> Result<Ticket, Error>,
    ) -> Result<Ticket, End> {
        let mut last = Ticket::default();
        for (name, receipts) in std::mem::take(&mut self.0) {
            for some in receipts.chunks(PULL_EVENTS_MAX) {
                match settle(&name, some) {
                    Ok(ticket) => last = ticket,
                    Err(Error::NotFound(_) | Error::Receipt(_)) => {}
                    Err(fault) => return Err(fault.into()),
                }
            }
        }
        Ok(last)
    }
}
