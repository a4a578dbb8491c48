//! The connections that have not signed in yet. There is room for only so many. When it is full,
//! newcomers wait in the system's queue, and the one that has been here longest makes way once it has
//! had a fair chance. So idle strangers can't lock anybody out, and a crowd of real clients gets in.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

const STRANGERS_MAX: usize = 1024;
const FAIR_CHANCE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Lobby {
    /// By the time of arrival. Each is sent whether it has signed in.
    strangers: Mutex<BTreeMap<(Instant, u64), oneshot::Sender<bool>>>,
    has_room: Notify,
}

/// A connection's place, which it gives up when this is dropped.
#[derive(Debug)]
pub(crate) struct Place {
    lobby: Arc<Lobby>,
    key: (Instant, u64),
}

impl Lobby {
    /// Gives a place for the connection with this number, and what tells whether it has signed in.
    pub async fn enter(self: &Arc<Self>, number: u64) -> (Place, oneshot::Receiver<bool>) {
        loop {
            let oldest = {
                let strangers = self.strangers.lock();
                strangers.keys().next().copied().filter(|_| strangers.len() >= STRANGERS_MAX)
            };
            let Some(oldest) = oldest else { break };
            if timeout_at(oldest.0 + FAIR_CHANCE, self.has_room.notified()).await.is_err() {
                self.leave(oldest, false);
            }
        }
        let (key, (sender, receiver)) = ((Instant::now(), number), oneshot::channel());
        self.strangers.lock().insert(key, sender);
        (Place { lobby: Arc::clone(self), key }, receiver)
    }

    fn leave(&self, key: (Instant, u64), has_signed_in: bool) {
        if let Some(sender) = self.strangers.lock().remove(&key) {
            let _ = sender.send(has_signed_in);
            self.has_room.notify_one();
        }
    }
}

impl Place {
    pub fn welcome(&self) {
        self.lobby.leave(self.key, true);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.lobby.leave(self.key, false);
    }
}
