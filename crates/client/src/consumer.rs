//! The stream of a durable subscription, through any number of broken connections.

use crate::delivery::NO_SUBSCRIPTION;
use crate::link::{Backoff, Link};
use crate::protocol::given;
use crate::{Api, Client, Delivery, Error, Events, Server, Update};

/// How much a [`Consumer`] takes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct ConsumerOptions {
    window: Option<u32>,
    limit: Option<u64>,
}

impl ConsumerOptions {
    /// The server's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most events that are taken and not yet acknowledged, by default 1,000. Choose no more
    /// than the program handles within the subscription's `ack_timeout`.
    pub fn window(self, events: u32) -> Self {
        Self { window: Some(events), ..self }
    }

    /// Takes no more than this many events in all, not counting gaps. After the last of them,
    /// [`Consumer::next`] gives no more events.
    pub fn limit(self, events: u64) -> Self {
        Self { limit: Some(events), ..self }
    }
}

/// Takes the events of a durable subscription, on a connection of its own that is made again
/// whenever it breaks or falls silent. Several consumers of one subscription share its events.
///
/// An event comes again unless it is [acknowledged](Self::ack): after its timeout, or at once if
/// the connection ends first.
#[derive(Debug)]
pub struct Consumer {
    api: Api,
    name: String,
    /// Its limit is what is left.
    options: ConsumerOptions,
    link: Link,
    /// How many more this connection will give. The server counts gaps too.
    allowance: Option<u64>,
    /// The connection was ended on purpose, so its successor is no news.
    is_renewing: bool,
}

impl Consumer {
    /// Starts to consume a subscription that [exists](Api::put_subscription). This first attempt
    /// is not repeated, so that a wrong address or name shows at once.
    pub async fn start(
        server: &Server,
        name: &str,
        options: ConsumerOptions,
    ) -> Result<Self, Error> {
        let link = Link::new(subscribe(server, name, &options).await?);
        Ok(Self {
            api: Api::new(server),
            name: name.into(),
            allowance: options.limit,
            options,
            link,
            is_renewing: false,
        })
    }

    /// Waits for what happens next. It fails only where trying again wouldn't help, as when the
    /// subscription is removed. Dropping the future loses no event.
    pub async fn next(&mut self) -> Result<Update, Error> {
        loop {
            let resume = || subscribe(self.api.server(), &self.name, &self.options);
            let update = self.link.next(resume).await?;
            match &update {
                Update::Events(delivery) => self.count(delivery),
                Update::Resumed => self.allowance = self.options.limit,
                Update::Interrupted(_) => {}
            }
            if !(matches!(update, Update::Resumed) && std::mem::take(&mut self.is_renewing)) {
                return Ok(update);
            }
        }
    }

    fn count(&mut self, delivery: &Delivery) {
        let (Some(left), Some(allowance)) = (&mut self.options.limit, &mut self.allowance) else {
            return;
        };
        *left = left.saturating_sub(delivery.iter().filter(|it| !it.is_gap()).count() as u64);
        *allowance = allowance.saturating_sub(delivery.len() as u64);
        if *allowance == 0 && *left > 0 {
            self.link.hang_up();
            self.is_renewing = true;
        }
    }

    /// As [`Api::ack`], but tries again for as long as the fault may pass, since a receipt stays
    /// good across a restart of the server.
    pub async fn ack(
        &self,
        receipts: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<(), Error> {
        let receipts: Vec<String> = receipts.into_iter().map(|it| it.as_ref().into()).collect();
        let mut backoff = Backoff::new();
        loop {
            match self.api.ack(&self.name, &receipts).await {
                Err(error) if error.is_transient() => {
                    tokio::time::sleep_until(backoff.next_attempt()).await;
                }
                outcome => return outcome.map(drop),
            }
        }
    }
}

async fn subscribe(
    server: &Server,
    name: &str,
    options: &ConsumerOptions,
) -> Result<Events, Error> {
    let (client, events) = Client::connect(server).await?;
    if options.limit != Some(0) {
        let mut fields =
            given([("window", options.window.map(u64::from)), ("limit", options.limit)]);
        fields.insert("name".into(), name.into());
        client.ask("subscribe", NO_SUBSCRIPTION, fields).await?;
    }
    Ok(events)
}
