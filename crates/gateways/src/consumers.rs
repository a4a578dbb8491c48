//! The durable subscriptions that one connection streams. They take turns, and none takes an event
//! unless [`Consumers::next`] is being waited on.

use crate::durable::Stream;
use crate::problem::Problem;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use std::collections::BTreeSet;
use std::pin::Pin;
use std::task::{Context, Poll};
use tidings_broker::{Error, Events};

/// On one connection.
const CONSUMERS_MAX: usize = 1000;

#[derive(Default)]
pub(crate) struct Consumers {
    /// One that has reached its limit keeps its id, so that an `unsubscribe` can't come too late.
    ids: BTreeSet<u32>,
    turns: FuturesUnordered<Turn>,
}

impl Consumers {
    pub fn has(&self, id: u32) -> bool {
        self.ids.contains(&id)
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.ids.iter().copied()
    }

    pub fn check_room(&self) -> Result<(), Problem> {
        if self.ids.len() < CONSUMERS_MAX {
            return Ok(());
        }
        let detail = format!(
            "this connection has reached the limit of {CONSUMERS_MAX} durable subscriptions; \
             unsubscribe from one, or open another"
        );
        Err(Problem::new("too_many_subscriptions", detail))
    }

    pub fn add(&mut self, id: u32, mut stream: Stream) {
        self.ids.insert(id);
        let taking = async move { (stream.next().await, stream) };
        self.turns.push(Turn { id, taking: taking.boxed() });
    }

    /// Gives whether it was there. What it had in flight is free again when this returns.
    pub fn remove(&mut self, id: u32) -> bool {
        let was_there = self.ids.remove(&id);
        if was_there {
            let turns = std::mem::take(&mut self.turns).into_iter();
            self.turns = turns.filter(|turn| turn.id != id).collect();
        }
        was_there
    }

    /// One consumer's events, or why it has ended. It can be cancelled.
    pub async fn next(&mut self) -> (u32, Result<Events, Error>) {
        while let Some((id, (taken, stream))) = self.turns.next().await {
            let Some(taken) = taken.transpose() else { continue };
            match taken {
                Ok(_) => self.add(id, stream),
                Err(_) => drop(self.ids.remove(&id)),
            }
            return (id, taken);
        }
        std::future::pending().await
    }

    /// As [`Self::next`], but the consumer takes no more until it is added again.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<(u32, Taken)> {
        match self.turns.poll_next_unpin(context) {
            Poll::Ready(Some(taken)) => Poll::Ready(taken),
            _ => Poll::Pending,
        }
    }
}

pub(crate) type Taken = (Result<Option<Events>, Error>, Stream);

/// One wait for a consumer's events. It owns the consumer meanwhile.
struct Turn {
    id: u32,
    taking: BoxFuture<'static, Taken>,
}

impl Future for Turn {
    type Output = (u32, Taken);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.taking.poll_unpin(context).map(|taken| (self.id, taken))
    }
}
