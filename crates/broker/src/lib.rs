//! Internal to Tidings: no stable API. Programs should use `tidings-client`.
//!
//! The one API that every protocol uses: [`Broker::publish`] for a batch of events, and a
//! [`Session`] for a connection's live subscriptions. Nothing here knows of a wire protocol.
//!
//! A publisher matches its batch on its own thread, and then takes the [`commit`] lock once, to
//! append the batch and queue it for each session that wants some of it. So every session sees
//! events in the order of the log, and a position is all that it needs to resume.

mod backlog;
mod changes;
mod commit;
mod error;
pub mod limits;
mod metrics;
mod outbox;
mod parcel;
mod publish;
mod selection;
mod session;

pub use error::Error;
pub use parcel::Delivery;
pub use publish::Published;
pub use selection::{Selection, Start};
pub use session::Session;

use commit::Commit;
use metrics::Metrics;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use tidings_event::time::Timestamp;
use tidings_event::{Batch, Origin};
use tidings_matcher::Index;
use tidings_store::{Partition, Store};

/// A handle to one broker. Clones share it.
#[derive(Debug, Clone)]
pub struct Broker {
    core: Arc<Core>,
    changes: mpsc::Sender<changes::Change>,
}

/// What publishers, sessions and the thread for changes share.
#[derive(Debug)]
struct Core {
    origin: Arc<Origin>,
    index: Index,
    log: Arc<dyn Partition>,
    commit: Mutex<Commit>,
    /// For the ids of events that have none.
    next_number: AtomicU64,
    metrics: Metrics,
}

impl Broker {
    /// Starts a broker on the store's first partition. It ends with its last handle and session.
    pub fn start(name: &str, store: &dyn Store) -> std::io::Result<Self> {
        let log = store.partitions().into_iter().next().ok_or(std::io::ErrorKind::NotFound)?;
        let incarnation = store.incarnation();
        let core = Arc::new(Core {
            origin: Arc::new(Origin {
                source: format!("/tidings/{name}"),
                id_prefix: format!("{incarnation:016x}-"),
                position_prefix: selection::position_prefix(incarnation),
            }),
            index: Index::default(),
            commit: Mutex::new(Commit::new(Arc::clone(&log).claim(), log.extent().next)),
            log,
            next_number: AtomicU64::new(1),
            metrics: Metrics::default(),
        });
        Ok(Self { changes: changes::spawn(Arc::clone(&core))?, core })
    }

    /// Stores all of a batch or none, and queues it for its subscribers. It waits for none of them.
    pub fn publish(&self, batch: Batch, idempotency_key: Option<&str>) -> Result<Published, Error> {
        publish::publish(&self.core, batch, idempotency_key)
    }

    pub fn session(&self) -> Session {
        Session::open(self.clone())
    }

    /// Refuses further publishes and subscriptions. Sessions end once they have handed out the rest.
    pub fn close(&self) {
        self.core.commit.lock().close();
    }

    pub fn is_closed(&self) -> bool {
        self.core.commit.lock().is_closed()
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.core.metrics.register(Arc::clone(&self.core.log), registry);
    }
}

impl Core {
    fn take_numbers(&self, count: usize) -> u64 {
        self.next_number.fetch_add(count as u64, Ordering::Relaxed)
    }

    /// The position of the event with this sequence.
    fn position(&self, sequence: u64) -> String {
        format!("{}{sequence}", self.origin.position_prefix)
    }
}

fn now_us() -> i64 {
    Timestamp::now().as_microsecond()
}
