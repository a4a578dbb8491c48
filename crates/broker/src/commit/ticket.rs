//! Waiting for a sync.

use crate::Error;
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::Duration;
use tokio::sync::SetOnce;

/// How long a patient ticket waits for somebody else to start a sync.
const PATIENCE: Duration = Duration::from_millis(2);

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
pub struct Ticket {
    gate: Option<Arc<Gate>>,
    is_patient: bool,
}

impl Ticket {
    pub(super) fn new(bell: &Arc<Bell>) -> Self {
        let gate = Some(Arc::new(Gate { outcome: SetOnce::new(), bell: Arc::clone(bell) }));
        Self { gate, is_patient: false }
    }

    /// For one who would otherwise keep the disk busy, so that others always found a sync under way.
    pub(crate) fn patient(self) -> Self {
        Self { is_patient: true, ..self }
    }

    pub(super) fn finish(&self, outcome: Result<(), Error>) {
        if let Some(gate) = &self.gate {
            // Only the flush that took the ticket's group gets here.
            let _ = gate.outcome.set(outcome);
        }
    }

    #[inline]
    pub fn outcome(&self) -> Option<Result<(), Error>> {
        self.gate.as_ref().map_or(Some(Ok(())), |gate| gate.outcome.get().cloned())
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.gate.as_ref().is_none_or(|gate| gate.outcome.initialized())
    }

    /// Starts the sync, if the writer is idle. Staging alone doesn't, so a connection that has many
    /// requests to hand should stage them all before it waits for the first.
    pub fn hurry(&self) {
        if !self.is_patient {
            self.ring();
        }
    }

    fn ring(&self) {
        if let Some(writer) = self.gate.as_ref().and_then(|gate| gate.bell.get()) {
            writer.unpark();
        }
    }

    /// It can be cancelled.
    pub async fn done(&self) -> Result<(), Error> {
        let Some(gate) = &self.gate else { return Ok(()) };
        if self.is_patient {
            let _ = tokio::time::timeout(PATIENCE, gate.outcome.wait()).await;
        }
        if !self.is_done() {
            self.ring();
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
