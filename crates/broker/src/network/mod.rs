//! This broker as a member of a network: the host of `tidings_routing`'s routers.
//!
//! Its subscribers' interests are read from the index and told to others ([`own`]). Theirs are members of
//! the same index ([`remote`]), so an event is matched once, and its [`passage`] in the log says who is to
//! get it ([`claims`]). Once it is released it goes [`outbound`]. What comes in is stored in one step with
//! its flow's mark ([`intake`], [`arrive`]). A transport drives each [`link`], and makes those that [`dials`] lists.
//!
//! A border has a second router, for other [`domains`], and a parent has one for each of its [`edges`]. An
//! event that comes in one plane is stored and matched like any, and goes on in the others as this broker's own.

mod admission;
mod adopt;
mod arrive;
mod chores;
mod claims;
mod delegated;
mod dials;
pub(crate) mod directory;
mod domains;
mod edges;
mod gaps;
mod guests;
mod intake;
mod link;
mod members;
mod multicast;
mod outbound;
mod own;
mod partner;
mod passage;
mod questions;
mod remote;
mod settings;
mod status;
mod surroundings;
mod ticket;
mod trace;

pub use admission::{Approach, BROKER_HEADER, DOMAIN_HEADER, EDGE_HEADER, KEY_PREFIX};
pub use dials::{Dial, LinkFields};
pub use directory::{Listed, Scope};
pub use domains::{Domain, DomainFields, PrefixFields};
pub use link::Link;
pub use members::{Admitted, Invitation, InvitationFields};
pub use multicast::Caster;
pub use settings::{Allowance, NetworkOptions};
pub use status::{LinkReport, Member, Settled};
pub use ticket::Ticket as JoinTicket;

pub(crate) use admission::Joiner;
pub(crate) use claims::{Claimer, REMOTE};
pub(crate) use delegated::{Delegation, edge_of};
pub(crate) use outbound::close;
pub(crate) use own::{follow, is_grouped, renew_offer};
pub(crate) use passage::{Restamp, Travel, Way, away_topic, gap_passage, is_copy, is_gap, path_of};
pub(crate) use questions::ask_of_part;
pub(crate) use settings::Start;
pub(crate) use surroundings::Surroundings;
pub(crate) use trace::{Traced, trace};

use crate::patterns::{Brief, placement};
use crate::receipt::Signer;
use crate::{Broker, Core, Error, Ticket};
use hashbrown::HashMap;
use parking_lot::{Mutex, RwLock};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Wake, Waker};
use std::time::Duration;
use tidings_routing::{BrokerId, Identity, InterestId, LinkId, Plane, Planes, Router, Wanted};
use tidings_seal::Key;
use tidings_store::{Entry, Run};
use tokio::sync::Notify;

const TICK: Duration = Duration::from_millis(25);

#[derive(Debug)]
pub(crate) struct Network {
    options: NetworkOptions,
    key: Arc<Key>,
    routing: Mutex<Routing>,
    dials: dials::Dials,
    parts: Parts,
}

/// Those that start empty.
#[derive(Debug, Default)]
pub(crate) struct Parts {
    /// It has had a link since it started, and so tells of its interests.
    is_active: AtomicBool,
    /// That, or it knows other brokers from before.
    is_in_use: AtomicBool,
    own: Mutex<own::Own>,
    /// The version of the index up to which the routers know of its changes.
    told_version: AtomicU64,
    followed: RwLock<own::Followed>,
    named: RwLock<own::Named>,
    offering: Mutex<()>,
    intake: Mutex<intake::Intake>,
    claimants: RwLock<claims::Claimants>,
    /// Nothing is taken under these three.
    partners: RwLock<HashMap<BrokerId, Arc<partner::Partner>>>,
    edges: RwLock<HashMap<BrokerId, edges::Edge>>,
    delegated: RwLock<HashMap<u64, delegated::Held>>,
    /// Released, and not yet handed to the routers.
    released: Mutex<Vec<Arc<Entry>>>,
    floors: Mutex<outbound::Saved>,
    questions: questions::Questions,
    directory: Mutex<directory::Directory>,
    members: Mutex<members::Members>,
    chores: chores::Chores,
    multicast: multicast::Multicast,
    /// Has the next step begin at once, and tells that one has ended.
    bell: Arc<Bell>,
    stepped: Notify,
}

impl std::ops::Deref for Network {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.parts
    }
}

#[derive(Debug)]
struct Routing {
    planes: Planes,
    links: BTreeMap<(Plane, LinkId), link::End>,
    /// By a neighbour's name, what is left of its links that have ended.
    former: BTreeMap<String, link::Former>,
}

#[derive(Debug, Default)]
struct Bell(Notify);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Wakes the links that have got something to do.
fn wake(links: &BTreeMap<(Plane, LinkId), link::End>, plane: Plane, router: &mut Router) {
    while let Some(id) = router.next_ready() {
        links.get(&(plane, id)).into_iter().for_each(|end| end.wake(router.ending(id).is_some()));
    }
}

impl Network {
    pub fn new(start: Start, run: &Run, signer: &Signer, steady_us: i64) -> Self {
        let (id, name) = (BrokerId(run.incarnation), run.broker.clone());
        let me = Identity { id, name, epoch: run.epoch as u32, run: fastrand::u64(..) };
        let (Start { options, dials, .. }, mut inner) = (start, Router::new(me, steady_us));
        if options.is_edge {
            inner.keep_to(id.parent());
            options.allowance.apply(&mut inner, id.parent());
        }
        let routing =
            Routing { planes: Planes::new(inner), links: BTreeMap::new(), former: BTreeMap::new() };
        let key = Arc::new(Key::of_seed(&signer.seed()));
        Self { options, key, routing: Mutex::new(routing), dials, parts: Parts::default() }
    }

    pub fn is_active(&self) -> bool {
        self.is_active.load(Ordering::SeqCst)
    }

    pub fn has_dials(&self) -> bool {
        !self.dials.all.borrow().is_empty()
    }

    pub fn is_in_use(&self) -> bool {
        self.is_in_use.load(Ordering::SeqCst)
    }

    pub fn is_edge(&self) -> bool {
        self.options.is_edge
    }

    fn waker(&self) -> Waker {
        Arc::clone(&self.bell).into()
    }

    fn ring(&self) {
        self.bell.0.notify_one();
    }

    /// Takes an entry as it is released, and gives what is then to be woken.
    pub fn offer(&self, entry: &Arc<Entry>) -> Option<Waker> {
        let mut released = passage::is_outbound(entry).then(|| self.released.lock())?;
        released.push(Arc::clone(entry));
        (released.len() == 1).then(|| self.waker())
    }

    pub fn plane_of(&self, broker: BrokerId) -> Plane {
        if self.edges.read().contains_key(&broker) {
            Plane::Edge(broker)
        } else if self.partners.read().contains_key(&broker) {
            Plane::Outer
        } else {
            Plane::Inner
        }
    }

    fn partner(&self, domain: BrokerId) -> Option<Arc<partner::Partner>> {
        self.partners.read().get(&domain).cloned()
    }

    /// The events that it has yet to acknowledge.
    pub fn pending_for(&self, broker: BrokerId) -> u64 {
        self.with_plane(self.plane_of(broker), |it| it.pending_for(broker)).unwrap_or(0)
    }

    /// A domain has the name that it was given here.
    pub fn name_of(&self, broker: BrokerId) -> Option<String> {
        let given = self.partner(broker).map(|it| it.name.clone());
        given.or_else(|| {
            self.with_plane(self.plane_of(broker), |it| it.name_of(broker).map(String::from))?
        })
    }

    /// It grows with each change of what brokers offer.
    pub fn offers_version(&self) -> u64 {
        self.routing.lock().planes.inner.offers_version()
    }

    /// Changes in one step some interests that are for one broker alone.
    pub fn replace_wants(
        &self,
        held: &mut Vec<(BrokerId, InterestId)>,
        new: Vec<(BrokerId, Wanted)>,
    ) {
        let old =
            std::mem::replace(held, new.iter().map(|(broker, it)| (*broker, it.id())).collect());
        self.with_router(|router| {
            new.into_iter().for_each(|(broker, wanted)| router.want_of(broker, wanted));
            old.into_iter().for_each(|(broker, id)| router.unwant_of(broker, id));
        });
        self.ring();
    }

    fn with_routing<T>(&self, work: impl FnOnce(&mut Routing) -> T) -> T {
        let routing = &mut *self.routing.lock();
        let result = work(routing);
        routing.planes.iter_mut().for_each(|(plane, router)| wake(&routing.links, plane, router));
        self.multicast.wake(&routing.planes.inner);
        result
    }

    /// `None` if there is no such plane any more.
    fn with_plane<T>(&self, plane: Plane, work: impl FnOnce(&mut Router) -> T) -> Option<T> {
        let Routing { planes, links, .. } = &mut *self.routing.lock();
        let router = planes.get_mut(plane)?;
        let result = work(router);
        wake(links, plane, router);
        self.multicast.wake(router);
        Some(result)
    }

    /// That of its own domain.
    fn with_router<T>(&self, work: impl FnOnce(&mut Router) -> T) -> T {
        self.with_plane(Plane::Inner, work).expect("the inner plane is always there")
    }
}

/// Puts in force what other brokers wanted when this one last ran, before anything is published. Gives the
/// parts of their patterns, which are yet to be started.
pub(crate) fn load(core: &Core) -> Result<Vec<Brief>, Error> {
    let mut guests = Vec::new();
    members::load(core).and(domains::load(core)).and(edges::load(core))?;
    let wanted = remote::load(core, &mut core.network.intake.lock().remotes, &mut guests)?;
    intake::load_marks(core)?;
    core.network.chores.ask();
    outbound::resume(core, &wanted).map(|()| guests)
}

/// Gives a ticket that the next step waits for.
fn step(broker: &Broker) -> Option<Ticket> {
    let (core, network) = (&*broker.core, &broker.core.network);
    // In this order, so that no event leaves before the interests that were there when it was published,
    // and no answer to interests before the copies of state that it waited for.
    let relayed = intake::take_relayed(core);
    let (end, entries) = (core.log.released(), std::mem::take(&mut *network.released.lock()));
    own::tell(core);
    let parcels: Vec<_> =
        entries.iter().flat_map(|entry| outbound::parcels_of(core, entry)).collect();
    let (has_refills, offers_version, arrived) = network.with_routing(|routing| {
        let planes = &mut routing.planes;
        outbound::publish(planes, parcels);
        relayed.into_iter().for_each(|it| it.confirm(planes));
        planes.iter_mut().for_each(|(_, router)| router.work(core.clock.steady_us()));
        let has_refills = planes.iter().any(|it| it.1.has_refills());
        (has_refills, planes.inner.offers_version(), link::note_arrived(routing, core.now_us()))
    });
    placement::review_if_due(core, offers_version);
    arrived.iter().for_each(|peer| link::announce(core, peer, None));
    if has_refills {
        tokio::task::block_in_place(|| outbound::refill(core));
        network.ring();
    }
    outbound::save(core, end);
    edges::watch(core);
    let ticket = intake::work(core, false, None);
    chores::start_if_due(broker);
    network.stepped.notify_waiters();
    ticket
}

impl Broker {
    pub fn is_edge(&self) -> bool {
        self.core.network.is_edge()
    }

    /// Does the network's work for as long as it is polled, on a runtime with worker threads.
    pub async fn keep_network(&self) {
        let (network, mut ticks) = (&self.core.network, tokio::time::interval(TICK));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let ticket = network.is_in_use().then(|| step(self)).flatten();
            let written = async { Some(ticket?.done().await) };
            tokio::select! {
                biased;
                () = network.bell.0.notified() => tokio::task::coop::consume_budget().await,
                Some(_) = written => {}
                _ = ticks.tick(), if network.is_in_use() => {}
            }
        }
    }
}
