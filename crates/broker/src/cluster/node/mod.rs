//! A broker that has clients, and leaves the ordering to its cluster's hub.

mod apply;
mod fetch;
mod follow;
mod place;
mod steward;
mod tell;

use super::calls::Lines;
use super::message::{Ask, Reply, ToHub, View};
use super::pipe::{Outlet, Pipe};
use super::shards::Shards;
use super::{Following, blocking, moving, unreachable};
use crate::tables::Owned;
use crate::{Broker, Core, Error, commit};
use hashbrown::HashMap;
use parking_lot::{Mutex, RwLock};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tidings_store::{Edits, End, Entry, Fault, Writer};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

/// How long a request waits for a hub, or for a shard to have a holder.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct NodeOptions {
    /// For people.
    pub name: String,
    /// Where other nodes reach it.
    pub address: String,
    /// Opens a pipe to the [`Broker::serve_calls`] of the node at an address.
    pub dial: Arc<dyn Fn(&str) -> Pipe + Send + Sync>,
}

impl std::fmt::Debug for NodeOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("NodeOptions").field(&self.name).finish()
    }
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(super) options: NodeOptions,
    pub view: watch::Sender<View>,
    link: Mutex<Option<Arc<Link>>>,
    held: RwLock<Shards>,
    /// When it last took some.
    pub took_us: AtomicI64,
    interests: Mutex<tell::Interests>,
    pub(super) lines: Lines,
    pub(super) depot: place::Depot,
    clock: Arc<Following>,
    is_draining: AtomicBool,
    has_listeners: AtomicBool,
    /// That of the last hub, and how many nodes it had.
    epoch: AtomicU64,
    company: AtomicUsize,
    pub(super) runtime: Handle,
}

/// Why a request has no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unanswered {
    NotTaken,
    Unknown,
}

impl From<Unanswered> for Error {
    fn from(unanswered: Unanswered) -> Self {
        unreachable(match unanswered {
            Unanswered::NotTaken => {
                "this node can't reach the database, or the node that writes to it; try again"
            }
            Unanswered::Unknown => {
                "the database, or the node that writes to it, went away during this request; send it again"
            }
        })
    }
}

type Asker = oneshot::Sender<Result<Reply, Unanswered>>;

/// One session with a hub.
#[derive(Debug)]
struct Link {
    session: u32,
    outlet: Outlet,
    /// The last request's number, and by theirs those that wait. `None` once the session has ended.
    asking: Mutex<Option<(u64, HashMap<u64, Asker>)>>,
}

/// The cluster's one turn to make a draft.
#[derive(Debug)]
pub(crate) struct Lock(Option<Arc<Link>>);

impl Lock {
    /// Its draft has been proposed, which ends it at the hub.
    pub fn hand_over(mut self) {
        self.0 = None;
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.iter().for_each(|link| link.outlet.send(&ToHub::Unlock));
    }
}

impl Link {
    fn ask(&self, ask: Ask) -> oneshot::Receiver<Result<Reply, Unanswered>> {
        let (asker, answer) = oneshot::channel();
        match &mut *self.asking.lock() {
            Some((last, waiting)) => {
                *last += 1;
                waiting.insert(*last, asker);
                self.outlet.send(&ToHub::Ask(*last, ask));
            }
            None => _ = asker.send(Err(Unanswered::NotTaken)),
        }
        answer
    }

    fn wait_for(&self, ask: Ask) -> Result<Reply, Unanswered> {
        let answer = self.ask(ask);
        blocking(|| answer.blocking_recv()).unwrap_or(Err(Unanswered::Unknown))
    }
}

impl Node {
    /// This needs a runtime.
    pub fn new(options: NodeOptions, clock: Arc<Following>) -> Self {
        let (view, link, held, took_us, interests, lines, is_draining, has_listeners, epoch) =
            Default::default();
        Self {
            options,
            view,
            link,
            held,
            took_us,
            interests,
            lines,
            depot: Default::default(),
            clock,
            is_draining,
            has_listeners,
            epoch,
            company: 0.into(),
            runtime: Handle::current(),
        }
    }

    pub fn held(&self) -> Shards {
        *self.held.read()
    }

    fn link(&self) -> Result<Arc<Link>, Unanswered> {
        self.link.lock().clone().ok_or(Unanswered::NotTaken)
    }

    /// This blocks.
    pub fn ask(&self, ask: Ask) -> Result<Reply, Unanswered> {
        self.link()?.wait_for(ask)
    }

    /// Ends the session, so that all starts again from the store.
    pub fn give_up(&self) {
        self.link().iter().for_each(|link| link.outlet.close());
    }

    /// Afterwards the store shows all earlier drafts of the cluster, and this node has had their events. This blocks.
    pub fn lock(&self, core: &Core) -> Result<Lock, Error> {
        let barrier = core.commit.lock().barrier();
        commit::wait(core, &barrier)?;
        let link = self.link()?;
        link.wait_for(Ask::Lock)?;
        Ok(Lock(Some(link)))
    }

    /// Waits a moment for a hub if there is none, and asks the next if that goes.
    pub async fn request(&self, ask: impl Fn() -> Ask) -> Result<Reply, Error> {
        let mut views = self.view.subscribe();
        let asking = async {
            loop {
                views.mark_unchanged();
                if let Ok(link) = self.link()
                    && let Ok(Ok(reply)) = link.ask(ask()).await
                {
                    return reply;
                }
                _ = views.changed().await;
            }
        };
        tokio::time::timeout(PATIENCE, asking).await.map_err(|_| Unanswered::NotTaken.into())
    }

    /// Waits a moment for the view to have something.
    async fn find<T>(&self, look: impl Fn(&View) -> Option<T>) -> Option<T> {
        let mut views = self.view.subscribe();
        look(
            &*tokio::time::timeout(PATIENCE, views.wait_for(|it| look(it).is_some()))
                .await
                .ok()?
                .ok()?,
        )
    }

    pub(super) fn holder_in(view: &View, name: &Owned) -> Option<Whereabouts> {
        Self::holder_of(view, |shards| shards.has(name))
    }

    fn holder_of(view: &View, is_meant: impl Fn(Shards) -> bool) -> Option<Whereabouts> {
        let peer = view.peers.iter().find(|it| is_meant(it.shards))?;
        Some(Whereabouts {
            address: peer.address.clone(),
            epoch: view.epoch,
            session: Some(peer.session),
        })
    }

    /// `None` if that is this node.
    pub(super) async fn holder(&self, name: &Owned) -> Result<Option<Whereabouts>, Error> {
        self.holder_by(|shards| shards.has(name)).await
    }

    async fn holder_by(
        &self,
        is_meant: impl Fn(Shards) -> bool,
    ) -> Result<Option<Whereabouts>, Error> {
        let found = self.find(|view| Self::holder_of(view, &is_meant)).await;
        let lost = || if self.link().is_ok() { moving() } else { Unanswered::NotTaken.into() };
        Ok(Some(found.ok_or_else(lost)?).filter(|it| it.address != self.options.address))
    }

    pub(super) fn gone(&self, place: Whereabouts) -> impl Future<Output = ()> + Send + use<> {
        let mut views = self.view.subscribe();
        let is_there = move |view: &View| {
            view.epoch == place.epoch
                && place.session.is_none_or(|own| view.peers.iter().any(|it| it.session == own))
        };
        async move { drop(views.wait_for(|it| !is_there(it)).await) }
    }
}

/// Another node or the hub, for as long as it stays in the cluster.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Whereabouts {
    pub address: String,
    pub(super) epoch: u64,
    pub(super) session: Option<u32>,
}

impl Whereabouts {
    pub fn is_hub(&self) -> bool {
        self.session.is_none()
    }
}

impl Broker {
    pub fn is_node(&self) -> bool {
        self.core.node().is_some()
    }

    pub fn is_hub(&self) -> bool {
        self.core.hub().is_some()
    }

    /// Why a node should be sent no new clients, if so.
    pub fn unreadiness(&self) -> Option<Error> {
        let node = self.core.node()?;
        self.is_draining()
            .then(|| unreachable("this node is being drained"))
            .or(node.link().err().map(Into::into))
    }

    pub fn is_draining(&self) -> bool {
        self.core.node().is_some_and(|it| it.is_draining.load(Relaxed))
    }

    /// For a node: how many the cluster has, and whether all shards are held.
    pub fn company(&self) -> (usize, bool) {
        let of = |view: &View| {
            (
                view.peers.len(),
                view.peers.iter().fold(Shards::default(), |all, it| all.with(it.shards))
                    == Shards::ALL,
            )
        };
        self.core.node().map_or((0, false), |it| of(&it.view.borrow()))
    }

    pub fn holds_shards(&self) -> bool {
        self.core.node().is_some_and(|it| !it.held().is_empty())
    }

    /// For a node that is about to stop: has the hub give its shards to others.
    pub fn leave(&self) {
        if let Some(node) = self.core.node() {
            node.is_draining.store(true, Relaxed);
            node.link().iter().for_each(|link| link.outlet.send(&ToHub::Leaving));
        }
    }

    /// On a node, waits until it has all that was answered anywhere in the cluster before this call.
    pub async fn catch_up(&self) -> Result<(), Error> {
        let Some(node) = self.core.node() else { return Ok(()) };
        Box::pin(node.request(|| Ask::Time)).await?;
        let marks = self.core.commit.lock().barrier();
        marks.done().await
    }

    /// `None` unless this is a node.
    pub async fn find_hub(&self) -> Result<Option<Whereabouts>, Error> {
        let Some(node) = self.core.node() else { return Ok(None) };
        let look = |view: &View| {
            (view.epoch > 0).then(|| Whereabouts {
                address: view.hub_address.clone(),
                epoch: view.epoch,
                session: None,
            })
        };
        node.find(look).await.map(Some).ok_or(Unanswered::NotTaken.into())
    }

    /// The node that has the caller's subscription or observer of this name. `None` if that is this one.
    pub async fn find_holder(&self, name: &str) -> Result<Option<Whereabouts>, Error> {
        match (self.core.node(), self.owned(name)?) {
            (Some(node), name) if Shards::ALL.has(&name) => node.holder(&name).await,
            _ => self.find_hub().await,
        }
    }

    /// The same, for the subscription that a recipient's token is from.
    pub async fn find_sender(&self, token: &str) -> Result<Option<Whereabouts>, Error> {
        match self.core.node().zip(crate::durable::shard_in(token)) {
            Some((node, shard)) => node.holder_by(|it| it.includes(shard)).await,
            None => Ok(None),
        }
    }

    /// Is ready once that has left the cluster, or this node has.
    pub fn gone(&self, place: &Whereabouts) -> impl Future<Output = ()> + Send + use<> {
        let gone = self.core.node().map(|it| it.gone(place.clone()));
        async { _ = futures_util::future::OptionFuture::from(gone).await }
    }
}

/// Stands for the writer on a node, which has none.
#[derive(Debug)]
pub(crate) struct Absent(pub End);

impl Writer for Absent {
    fn epoch(&self) -> u64 {
        0
    }

    fn end(&self) -> End {
        self.0
    }

    fn commit(&mut self, _: &[Arc<Entry>], _: &Edits, _: End) -> Result<(), Fault> {
        Err(Fault::Fenced)
    }

    fn close(&mut self) -> Result<(), Fault> {
        Ok(())
    }
}
