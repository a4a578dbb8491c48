//! One connection as its users see it: a [`Client`] that makes requests, and its [`Events`].

use crate::exchange::{self, Exchange};
use crate::protocol::{Answer, Outcome, Request};
use crate::{Batch, Delivery, Error, Message, Server, connection};
use crate::{Subscribed, Subscription, SubscriptionId};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::task::{Context, Poll};
use tokio::sync::{mpsc, oneshot};
use tokio_tungstenite::tungstenite;

/// A connection to a server. Clones share it, and requests are carried out in the order in which
/// they are made.
///
/// It closes once every clone and the [`Events`] are dropped and every request is answered. If it
/// breaks, every call fails from then on; a [`Follower`](crate::Follower) connects again.
#[derive(Debug, Clone)]
pub struct Client(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    exchange: Arc<Exchange>,
    requests: mpsc::UnboundedSender<tungstenite::Message>,
    next_reference: AtomicU64,
    next_subscription: AtomicU32,
}

impl Client {
    /// Connects. A program that only publishes can drop the [`Events`].
    pub async fn connect(server: &Server) -> Result<(Self, Events), Error> {
        let socket = server.open().await?;
        let exchange = Arc::new(Exchange::new());
        let requests = connection::spawn(socket, Arc::clone(&exchange), server.silence_max);
        let (next_reference, next_subscription) = (1.into(), 1.into());
        let client =
            Self(Arc::new(Inner { exchange, requests, next_reference, next_subscription }));
        Ok((client.clone(), Events(client)))
    }

    /// Publishes one event, and waits for the answer.
    pub async fn publish(&self, message: Message<'_>) -> Result<Published, Error> {
        let mut batch = Batch::new();
        batch.push(message)?;
        self.publish_batch(&batch).await
    }

    /// Publishes a batch, and waits for the answer.
    pub async fn publish_batch(&self, batch: &Batch) -> Result<Published, Error> {
        self.send(batch).await?.await
    }

    /// Starts to publish a batch, which can be cleared and filled again as soon as this returns.
    /// It waits only while 8 MiB of earlier requests are unanswered.
    ///
    /// Batches are stored in the order in which they are sent. One that is refused doesn't stop
    /// those behind it.
    pub async fn send(&self, batch: &Batch) -> Result<Pending, Error> {
        let reference = self.0.next_reference.fetch_add(1, Ordering::Relaxed);
        self.submit(reference, batch.encode(reference)?.into()).await.map(Pending)
    }

    /// Adds a subscription, which is in force when this returns. Its events go to the [`Events`].
    pub async fn subscribe(&self, subscription: &Subscription) -> Result<Subscribed, Error> {
        let id = SubscriptionId(self.0.next_subscription.fetch_add(1, Ordering::Relaxed));
        let request = Request {
            op: "subscribe",
            id: id.0,
            topic: Some(&subscription.topic),
            filter: subscription.filter.as_deref(),
            dialect: subscription.dialect.as_deref(),
            from: subscription.from.as_deref(),
            ..Request::default()
        };
        Ok(Subscribed { id, position: position(self.ask(request).await?)? })
    }

    /// Replaces a subscription's topic, its filter or both, and keeps what is `None`. An empty
    /// filter passes everything.
    ///
    /// Events up to the position that it returns are tested the old way and later ones the new
    /// way, so none is skipped or tested twice. If the change is refused, the old way stays.
    pub async fn change(
        &self,
        id: SubscriptionId,
        topic: Option<&str>,
        filter: Option<&str>,
    ) -> Result<String, Error> {
        let request = Request { op: "change", id: id.0, topic, filter, ..Request::default() };
        position(self.ask(request).await?)
    }

    /// Ends a subscription. Events that had already arrived for it are still in the [`Events`].
    pub async fn unsubscribe(&self, id: SubscriptionId) -> Result<(), Error> {
        self.ask(Request { op: "unsubscribe", id: id.0, ..Request::default() }).await.map(drop)
    }

    async fn ask(&self, request: Request<'_>) -> Outcome {
        let reference = self.0.next_reference.fetch_add(1, Ordering::Relaxed);
        let text = serde_json::to_string(&Request { reference, ..request })
            .expect("strings and integers can always be written as JSON");
        let answer = self.submit(reference, text.into()).await?;
        answer.await.unwrap_or_else(|_| Err(exchange::abandoned()))
    }

    async fn submit(
        &self,
        reference: u64,
        message: tungstenite::Message,
    ) -> Result<oneshot::Receiver<Outcome>, Error> {
        let answer = self.0.exchange.admit(reference, message.len()).await?;
        // This fails only when the task is ending, which gives the reason as the answer.
        let _ = self.0.requests.send(message);
        Ok(answer)
    }
}

fn position(answer: Answer) -> Result<String, Error> {
    answer.position.ok_or_else(|| Error::Protocol("an answer has no `position`".into()))
}

/// The events of all of a connection's subscriptions. Dropping it discards them.
///
/// While 4 MiB are unread, the client leaves the rest with the server, and answers to requests
/// wait behind them. If the reader seems to be the one that awaits an answer, the client holds up
/// to 256 MiB to reach it, and then fails with [`Error::Unread`]. So a program that reads far more
/// slowly than it publishes should use two connections.
#[derive(Debug)]
pub struct Events(Client);

impl Events {
    /// Waits for the next events. Dropping the future loses none.
    pub async fn next(&mut self) -> Result<Delivery, Error> {
        self.0.0.exchange.take().await
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.0.0.exchange.discard_deliveries();
    }
}

/// The answer to a [`Client::send`], to be awaited. Dropping it doesn't take the batch back.
#[derive(Debug)]
#[must_use = "only the answer says whether the batch was stored"]
pub struct Pending(oneshot::Receiver<Outcome>);

impl Future for Pending {
    type Output = Result<Published, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|outcome| {
            let Answer { id, position, count, duplicate, duplicates } =
                outcome.unwrap_or_else(|_| Err(exchange::abandoned()))?;
            let duplicates = duplicates.unwrap_or(if duplicate { count } else { 0 });
            let id = id.as_str().unwrap_or_default().to_owned();
            Ok(Published { count, duplicates, id, position: position.unwrap_or_default() })
        })
    }
}

/// The server's word that events were stored.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    /// How many events there were, duplicates included.
    pub count: u64,
    /// How many had been published before, and were not stored again.
    pub duplicates: u64,
    /// The id of the last event. Empty for an empty batch.
    pub id: String,
    /// The position of the last event.
    pub position: String,
}
