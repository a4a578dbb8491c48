//! Waiting for a sync.

use crate::Error;
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use tokio::sync::SetOnce;

/// The thread that does some work, if there is one.
pub(crate) type Bell = OnceLock<Thread>;

#[derive(Debug)]
struct Gate {
    outcome: SetOnce<Result<(), Error>>,
    bell: Arc<Bell>,
}

/// Says when a change is safe, or that it has failed. All the changes of one sync share one. The
/// default is done already.
#[derive(Debug, Clone, Default)]
pub struct Ticket(Option<Arc<Gate>>);

impl Ticket {
    pub(super) fn new(bell: &Arc<Bell>) -> Self {
        Self(Some(Arc::new(Gate { outcome: SetOnce::new(), bell: Arc::clone(bell) })))
    }

    pub(super) fn finish(&self, outcome: Result<(), Error>) {
        if let Some(gate) = &self.0 {
            // Only the flush that took the ticket's group gets here.
            let _ = gate.outcome.set(outcome);
        }
    }

    #[inline]
    pub fn outcome(&self) -> Option<Result<(), Error>> {
        self.0.as_ref().map_or(Some(Ok(())), |gate| gate.outcome.get().cloned())
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.0.as_ref().is_none_or(|gate| gate.outcome.initialized())
    }

    /// Starts the sync, if the writer is idle. Staging alone doesn't, so a connection that has many
    /// requests to hand should stage them all before it waits for the first.
    pub fn hurry(&self) {
        if let Some(writer) = self.0.as_ref().and_then(|gate| gate.bell.get()) {
            writer.unpark();
        }
    }

    /// It can be cancelled.
    pub async fn done(&self) -> Result<(), Error> {
        let Some(gate) = &self.0 else { return Ok(()) };
        if !self.is_done() {
            self.hurry();
        }
        gate.outcome.wait().await.clone()
    }
}

/// An answer that may be given once its ticket is done, and has not failed.
#[derive(Debug)]
#[must_use]
pub struct Pending<T> {
    pub answer: T,
    pub ticket: Ticket,
}

impl<T> Pending<T> {
    pub async fn done(self) -> Result<T, Error> {
        self.ticket.done().await.map(|()| self.answer)
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Pending<U> {
        Pending { answer: change(self.answer), ticket: self.ticket }
    }
}
