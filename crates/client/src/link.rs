//! One stream's connection, which is made again whenever it breaks or falls silent.

use crate::{Delivery, Error, Events};
use std::time::Duration;
use tokio::time::Instant;

const DELAY_FIRST: Duration = Duration::from_millis(100);
const DELAY_MAX: Duration = Duration::from_secs(5);

/// What a [`Follower`](crate::Follower) or a [`Consumer`](crate::Consumer) has to tell.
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

/// The growing waits between attempts.
#[derive(Debug)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub fn new() -> Self {
        Self(DELAY_FIRST)
    }

    pub fn next_attempt(&mut self) -> Instant {
        // The jitter keeps a restarted server's subscribers from all coming back at once.
        let delay = self.0.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.0 = DELAY_MAX.min(2 * self.0);
        Instant::now() + delay
    }
}

#[derive(Debug)]
pub(crate) struct Link {
    state: State,
    backoff: Backoff,
}

#[derive(Debug)]
enum State {
    Connected { events: Events, since: Instant },
    Waiting { until: Instant },
}

impl Link {
    pub fn new(events: Events) -> Self {
        Self { state: State::Connected { events, since: Instant::now() }, backoff: Backoff::new() }
    }

    /// Ends a connection that has no more to give. The next call makes another.
    pub fn hang_up(&mut self) {
        self.state = State::Waiting { until: Instant::now() };
    }

    /// Fails only where trying again wouldn't help. Dropping the future loses no event.
    pub async fn next<F>(&mut self, connect: impl Fn() -> F) -> Result<Update, Error>
    where
        F: Future<Output = Result<Events, Error>>,
    {
        loop {
            match &mut self.state {
                State::Connected { events, since } => match events.next().await {
                    Ok(delivery) => {
                        self.backoff = Backoff::new();
                        return Ok(Update::Events(delivery));
                    }
                    Err(error) if error.is_transient() => {
                        // A server that accepts and at once drops connections gets no fresh start.
                        if since.elapsed() > DELAY_MAX {
                            self.backoff = Backoff::new();
                        }
                        self.state = State::Waiting { until: self.backoff.next_attempt() };
                        return Ok(Update::Interrupted(error));
                    }
                    Err(error) => return Err(error),
                },
                State::Waiting { until } => {
                    tokio::time::sleep_until(*until).await;
                    match connect().await {
                        Ok(events) => {
                            self.state = State::Connected { events, since: Instant::now() };
                            return Ok(Update::Resumed);
                        }
                        Err(error) if error.is_transient() => *until = self.backoff.next_attempt(),
                        Err(error) => return Err(error),
                    }
                }
            }
        }
    }
}
