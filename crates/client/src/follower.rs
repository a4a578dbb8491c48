//! A subscription that outlives its connections, by starting again after the last event it gave.

use crate::{Client, Delivery, Error, Events, Server, Subscription};
use std::time::Duration;
use tokio::time::Instant;

const DELAY_FIRST: Duration = Duration::from_millis(100);
const DELAY_MAX: Duration = Duration::from_secs(5);

/// One subscription, on a connection of its own that is made again whenever it breaks or falls
/// silent. No event is repeated, and where the server no longer has some, a
/// [gap](crate::Event::is_gap) stands in their place.
#[derive(Debug)]
pub struct Follower {
    server: Server,
    subscription: Subscription,
    /// Every matching event up to here has been handed out.
    position: String,
    state: State,
    /// How long to wait after the next failure.
    delay: Duration,
}

#[derive(Debug)]
enum State {
    Connected { events: Events, since: Instant },
    Waiting { until: Instant },
}

/// What a [`Follower`] has to tell.
#[derive(Debug)]
#[non_exhaustive]
pub enum Update {
    /// The next events.
    Events(Delivery),
    /// The connection was lost. The next call tries to make another, for as long as it takes.
    Interrupted(Error),
    /// The subscription is in force again.
    Resumed,
}

impl Follower {
    /// Subscribes. This first attempt is not repeated, so that a wrong address shows at once.
    pub async fn start(server: &Server, subscription: Subscription) -> Result<Self, Error> {
        let (state, position) = subscribe(server, &subscription).await?;
        Ok(Self { server: server.clone(), subscription, position, state, delay: DELAY_FIRST })
    }

    /// Waits for what happens next. It fails only where trying again wouldn't help, as when the
    /// token is no longer accepted. Dropping the future loses no event.
    pub async fn next(&mut self) -> Result<Update, Error> {
        loop {
            match &mut self.state {
                State::Connected { events, since } => match events.next().await {
                    Ok(delivery) => {
                        if let Some(last) = delivery.iter().last() {
                            self.position = last.position();
                        }
                        self.delay = DELAY_FIRST;
                        return Ok(Update::Events(delivery));
                    }
                    Err(error) if error.is_transient() => {
                        // A server that accepts and at once drops connections gets no fresh start.
                        if since.elapsed() > DELAY_MAX {
                            self.delay = DELAY_FIRST;
                        }
                        self.back_off();
                        return Ok(Update::Interrupted(error));
                    }
                    Err(error) => return Err(error),
                },
                State::Waiting { until } => {
                    tokio::time::sleep_until(*until).await;
                    let rest = self.subscription.clone().start(&self.position);
                    match subscribe(&self.server, &rest).await {
                        // The answer's position may lie past a gap that has yet to be delivered.
                        Ok((state, _)) => {
                            self.state = state;
                            return Ok(Update::Resumed);
                        }
                        Err(error) if error.is_transient() => self.back_off(),
                        Err(error) => return Err(error),
                    }
                }
            }
        }
    }

    /// Where a later subscription should [start](Subscription::start), to go on after the events
    /// that were handed out.
    pub fn position(&self) -> &str {
        &self.position
    }

    fn back_off(&mut self) {
        // The jitter keeps a restarted server's subscribers from all coming back at once.
        let delay = self.delay.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.state = State::Waiting { until: Instant::now() + delay };
        self.delay = DELAY_MAX.min(2 * self.delay);
    }
}

async fn subscribe(server: &Server, subscription: &Subscription) -> Result<(State, String), Error> {
    let (client, events) = Client::connect(server).await?;
    let subscribed = client.subscribe(subscription).await?;
    Ok((State::Connected { events, since: Instant::now() }, subscribed.position))
}
