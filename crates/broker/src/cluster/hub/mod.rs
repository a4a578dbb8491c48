//! The broker that orders and commits for a cluster. It alone has the keys, the timers of events and state, channels'
//! plug-ins, retention and the links.

mod feed;
mod interests;
mod order;
mod roster;
mod session;
mod status;

pub(crate) use interests::TOLD;
pub use status::{ClusterStatus, NodeStatus};

use super::message::ToNode;
use super::shards::{Cursor, Shards};
use crate::transaction::Transaction;
use crate::{Broker, Core, Error, adverts, commit};
use feed::Item;
use parking_lot::Mutex;
use roster::Roster;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// The longest that a change waits for a node that is slow to take it in.
const ROUND_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Hub {
    feed: mpsc::Sender<Item>,
    roster: Mutex<Roster>,
    interests: Mutex<interests::Interests>,
    has_listeners: AtomicBool,
    volatile_end: AtomicU64,
    runtime: Handle,
}

impl Hub {
    /// `address` is where nodes reach it. This needs a runtime.
    pub fn new(address: String, epoch: u64, steady_us: i64) -> Result<Self, Error> {
        let (interests, has_listeners, volatile_end) = Default::default();
        let (feed, roster) = (feed::start()?, Roster::new(address, epoch, steady_us).into());
        Ok(Self {
            feed,
            roster,
            interests,
            has_listeners,
            volatile_end,
            runtime: Handle::current(),
        })
    }

    /// A store that has had no cluster has all its marks.
    pub fn begin(core: &Core) -> Result<(), Error> {
        let mut transaction = Transaction::new(core);
        if Cursor::Matched.load(core)?.is_empty() {
            Cursor::Matched.put(Shards::ALL, core.log.released(), &mut transaction.edits);
        }
        commit::wait(core, &transaction.stage()?.ticket)
    }

    /// Whether the node that started then is in the cluster.
    pub fn has_run(&self, run_us: i64) -> bool {
        self.roster.lock().seats.values().any(|it| it.hello.run_us == run_us)
    }

    pub fn has_listeners(&self) -> bool {
        self.has_listeners.load(Relaxed)
    }

    /// Whether the index has all that the nodes want.
    pub fn knows_interests(&self) -> bool {
        self.roster.lock().knows_interests
    }

    /// Moves the nodes' time on, and sees to whatever has changed.
    pub fn tick(&self, core: &Core) {
        {
            let commit = &mut *core.commit.lock();
            if let Some(time_us) = commit.move_time(core, core.now_us()) {
                self.send(Item::All(ToNode::Time(time_us)));
            }
        }
        self.review(core);
    }

    /// Shares the shards out anew if need be, and tells the nodes what has changed.
    fn review(&self, core: &Core) {
        let is_watched =
            core.network.is_active() || core.network.has_dials() || adverts::are_any(core);
        let offers_version = core.network.offers_version();
        let (is_settled, has_news) =
            self.roster.lock().review(self, core, is_watched, offers_version);
        if is_settled {
            self.interests.lock().let_go(core);
        }
        if has_news {
            adverts::changed(core);
        }
    }

    /// Is ready once each node has caught up, or has gone.
    fn round(&self, core: &Core) -> impl Future<Output = ()> + use<> {
        self.review(core);
        let (sender, done) = oneshot::channel();
        self.roster.lock().begin_round(self, None, Box::new(|| _ = sender.send(())));
        async { drop(tokio::time::timeout(ROUND_WAIT, done).await) }
    }

    pub async fn in_step(&self, core: &Core) {
        self.round(core).await;
    }

    /// Lets each node finish the request that it has made, and tells it that no other was taken up. This blocks.
    pub fn close(&self) {
        let gates = self.roster.lock().close();
        gates.into_iter().for_each(|gate| gate.close(self));
    }
}

impl Broker {
    /// Whether another writer has taken its place, or it can't tell how its last commit ended.
    pub fn is_fenced(&self) -> bool {
        self.core.commit.lock().is_fenced()
    }
}
