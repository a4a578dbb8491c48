//! Internal to Tidings: no stable API. Programs should use `tidings-client`.
//!
//! The one API that every protocol uses. [`Broker`] is only a front: each part adds its methods to
//! it, beside its own code. Nothing here knows of a wire protocol.
//!
//! Every change is a [`transaction`]. It is matched on its caller's thread and staged under the
//! [`commit`] lock, which gives it its place in the one order. One sync then covers all that were
//! staged meanwhile, and only after it does anybody see them.
//!
//! Methods that give a [`Pending`] return at once. Those that say so block on the disk.

mod access;
mod adverts;
mod backlog;
mod catalogue;
mod census;
mod changes;
mod client;
mod clock;
mod cluster;
mod commit;
mod courier;
mod draft;
mod durable;
mod error;
mod feedback;
mod gap;
mod group;
mod keeper;
mod later;
pub mod limits;
mod log;
mod loss;
mod masks;
mod metrics;
mod network;
mod notice;
mod observers;
mod outage;
mod outbox;
mod parcel;
mod patterns;
mod people;
mod plugins;
mod position;
mod publish;
mod receipt;
mod selection;
mod session;
mod start;
mod state;
mod tables;
mod timers;
mod transaction;
mod turns;
pub mod units;

pub use access::{
    ANONYMOUS, GrantFields, Hook, HookFields, HookKey, Issuer, OPERATOR, Policy, Quota,
    QuotaFields, Quotas, Role, RoleFields, Scram, Seat, Signature, Step, TOKEN_PREFIX, Token,
    TokenFields,
};
pub use adverts::{Advertisement, AdvertisementFields, Catalogue, Demand, SeenField, SeenTopic};
pub use catalogue::{
    Carriage, Channel, ChannelFields, Class, ClassFields, INBOXES, Template, trim_prefix,
};
pub use client::{Client, Notes, Stay, Will};
pub use clock::{Clock, SystemClock};
pub use cluster::{ClusterStatus, Consumer, NodeOptions, NodeStatus, Pipe, PipeEnd, Whereabouts};
pub use commit::{Answer, Pending, Ticket};
pub use courier::{Courier, Destination, Ending, Message, Outcome, Route};
pub use durable::{
    Acknowledged, Attempt, Consent, DedupeFields, DigestFields, Every, Fate, GatewaySubscription,
    LatestFields, Nack, Names, Order, Picked, Preview, QuietFields, Subscription,
    SubscriptionFields, ThrottleFields, Verdict,
};
pub use error::Error;
pub use gap::TOPIC as GAPS;
pub use later::Scheduled;
pub use network::{
    Admitted, Allowance, Approach, BROKER_HEADER, Caster, DOMAIN_HEADER, Dial, Domain,
    DomainFields, EDGE_HEADER, Invitation, InvitationFields, JoinTicket, KEY_PREFIX, Link,
    LinkFields, LinkReport, Listed, Member as NetworkMember, NetworkOptions, PrefixFields, Scope,
    Settled,
};
pub use observers::{
    Activity, Heard, Looked, Lookout, Observer, ObserverFields, ObserverProgress, PagingFields,
    Post, Sighting, TriggerFields,
};
pub use parcel::{Delivery, Events};
pub use patterns::placement::Upstream;
pub use people::{
    Address, Audiences, Availability, Blocking, Contact, ContactFields, Device, DeviceFields,
    Dispatch, KeptMessage, Note, Outgoing, PEOPLE, PeopleOptions, Person, Postbox, Presence,
    Receipt, SentMessage, Shown, Ties, Watch, Watcher, Word, normal_device, normal_domain,
};
pub use plugins::{
    Call, CallPart, Choice, Engine, Instance, OnFailure, PluginFields, PluginSettings,
    PluginStatus, Program, Trigger,
};
pub use publish::{EXPIRY, Place, PublishOptions, Published, REPEATABLE, Reach, Stamped};
pub use receipt::takes_feedback;
pub use selection::{Selection, Wish};
pub use session::{Session, Values};
pub use start::Start;
pub use state::{CREATED, Condition, DELETED, State, StateChange, StateOptions, Tags, UPDATED};
pub use tables::Listing;
pub use tidings_pattern::{Alert, Options as PatternOptions, Standing};
pub use tidings_routing::{Refusal, is_name};
pub use tidings_store::Priority;

use cluster::Role as Part;
use commit::Commit;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;
use tidings_event::{Origin, Publisher, Stamp};
use tidings_matcher::Index;
use tidings_store::{Contents, End, Run, Store, Writer, position_prefix};

#[derive(Debug, Clone)]
pub struct Options {
    /// In the `source` of events that have none.
    pub name: String,
    /// How long idempotency keys are remembered, and in how much memory.
    pub key_age: Duration,
    pub key_bytes: usize,
    /// Of the latest events on volatile channels.
    pub volatile_bytes: usize,
    pub access: Policy,
    pub network: NetworkOptions,
    pub people: PeopleOptions,
    pub clock: Arc<dyn Clock>,
    /// Without one, subscriptions can send only to topics.
    pub courier: Option<Arc<dyn Courier>>,
    /// Without one, there are no plug-ins.
    pub engine: Option<Arc<dyn Engine>>,
    /// Nothing is written and no timer fires until the caller says so, by [`Broker::flush`] and
    /// [`Broker::keep`]. This lets a seed decide a whole run.
    pub is_stepped: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            name: "tidings".into(),
            key_age: Duration::from_hours(24),
            key_bytes: 256 << 20,
            volatile_bytes: 64 << 20,
            access: Policy::default(),
            network: NetworkOptions::default(),
            people: PeopleOptions::default(),
            clock: Arc::new(SystemClock::default()),
            courier: None,
            engine: None,
            is_stepped: false,
        }
    }
}

/// A handle to one broker, for one caller. Clones share both.
#[derive(Debug, Clone)]
pub struct Broker {
    core: Arc<Core>,
    caller: Arc<access::Caller>,
    threads: Arc<keeper::Threads>,
}

/// The parts, which the handles and the threads share.
///
/// Locks are taken in this order: the network's intake, a change of access, a durable queue, a draft or the patterns' desk,
/// a channel's plug-in,
/// a snapshot of the index, `commit`. Nothing is taken under the router's.
#[derive(Debug)]
struct Core {
    itself: Weak<Self>,
    role: Part,
    people: people::People,
    courier: Option<Arc<dyn Courier>>,
    store: Arc<dyn Store>,
    tables: Arc<dyn Contents>,
    log: log::Log,
    /// Whoever holds it is flushing.
    writer: Mutex<Box<dyn Writer>>,
    commit: Mutex<Commit>,
    drafts: draft::Drafts,
    index: Index,
    access: Arc<access::Access>,
    adverts: adverts::Adverts,
    survey: adverts::survey::Survey,
    census: census::Census,
    catalogue: catalogue::Catalogue,
    clients: client::Clients,
    groups: group::Groups,
    durables: durable::Durables,
    network: network::Network,
    observers: observers::Observers,
    patterns: patterns::Patterns,
    plugins: plugins::Plugins,
    states: Arc<state::Cache>,
    signer: receipt::Signer,
    keeper: keeper::Keeper,
    run: Arc<Run>,
    clock: Arc<dyn Clock>,
    started_us: i64,
    /// For the ids of events that have none.
    next_number: AtomicU64,
    /// For sessions and consumers.
    next_connection: AtomicU64,
    metrics: metrics::Metrics,
}

impl Broker {
    /// Starts a broker with all that the store holds in force. It
    /// ends with its last handle, session and consumer. This handle is the operator's.
    pub fn start(store: Arc<dyn Store>, options: Options) -> Result<Self, Error> {
        let writer = store.contents().claim()?;
        Self::start_as(Part::Alone, store, writer, options)
    }

    /// As [`Self::start`], for the broker that writes for a cluster, and that nodes reach at `address`. This needs a runtime.
    pub fn start_hub(
        store: Arc<dyn Store>,
        options: Options,
        address: String,
    ) -> Result<Self, Error> {
        let writer = store.contents().claim()?;
        let hub = cluster::Hub::new(address, writer.epoch(), options.clock.steady_us())?;
        Self::start_as(Part::Hub(hub.into()), store, writer, options)
    }

    /// For a broker that has a cluster's clients, on a store that has come as far as `end`. It takes no change
    /// until it [follows a hub](Self::follow_hub). This needs a runtime.
    pub fn start_node(
        store: Arc<dyn Store>,
        end: End,
        options: Options,
        own: NodeOptions,
    ) -> Result<Self, Error> {
        let clock = Arc::new(cluster::Following::new(options.clock));
        let node = cluster::Node::new(own, Arc::clone(&clock));
        Self::start_as(
            Part::Node(node.into()),
            store,
            Box::new(cluster::Absent(end)),
            Options { clock, ..options },
        )
    }

    fn start_as(
        role: Part,
        store: Arc<dyn Store>,
        writer: Box<dyn Writer>,
        options: Options,
    ) -> Result<Self, Error> {
        let (tables, is_node) = (store.contents(), matches!(role, Part::Node(_)));
        let (identity, epoch) = (store.identity(), writer.epoch());
        let id = tidings_routing::BrokerId(identity.incarnation);
        let place =
            network::Start::load(&*tables, id, options.name.clone(), options.network.clone())?;
        let origin = Origin {
            source: format!("/tidings/{}", place.name),
            id_prefix: format!("{:016x}-", fastrand::u64(..)),
            position_prefix: position_prefix(identity.incarnation),
        };
        let started_us = options.clock.now_us();
        if place.is_edge() && !matches!(role, Part::Alone) {
            return Err(Error::Conflict("a cluster can't be an edge; link it with --link, or give the edge a folder of its own".into()));
        }
        let commit = if is_node {
            Commit::of_node(writer.end(), publish::KeyMemory::new(&options))
        } else {
            let mut commit = Commit::new(
                writer.end(),
                publish::KeyMemory::load(&*tables, &options, started_us)?,
            );
            let outages = outage::Outages::load(&*tables)?;
            commit.outages =
                outages.with(writer.end().arrival_us, started_us, &mut commit.open.edits);
            commit
        };
        let signer = receipt::Signer::new(&identity);
        let access = Arc::new(access::Access::load(&*tables, options.access, signer.clone())?);
        let states = Arc::new(state::Cache::new(Arc::clone(&tables), Arc::clone(&access)));
        let (broker, incarnation) = (place.name.clone(), identity.incarnation);
        let catalogue = catalogue::Catalogue::load(&*tables)?;
        let adverts = adverts::Adverts::load(&*tables)?;
        let plugins = plugins::Plugins::load(&*tables, options.engine)?;
        let run = Arc::new(Run { broker, incarnation, partition: 0, epoch, origin });
        let network = network::Network::new(place, &run, &signer, options.clock.steady_us());
        let index = role.prepare(Index::with_states(states.clone()));
        let core = Arc::new_cyclic(|itself| Core {
            itself: itself.clone(),
            role,
            people: people::People::new(options.people),
            courier: options.courier,
            log: log::Log::new(
                Arc::clone(&tables),
                options.volatile_bytes,
                writer.end(),
                commit.end.sequence,
            ),
            patterns: patterns::Patterns::new(writer.end()),
            adverts,
            plugins,
            observers: Default::default(),
            survey: adverts::survey::Survey::new(writer.end().sequence),
            writer: Mutex::new(writer),
            commit: Mutex::new(commit),
            drafts: Default::default(),
            index,
            catalogue,
            clients: Default::default(),
            groups: Default::default(),
            durables: Default::default(),
            states,
            signer,
            access,
            census: Default::default(),
            keeper: Default::default(),
            run,
            network,
            clock: options.clock,
            started_us,
            next_number: AtomicU64::new(1),
            next_connection: AtomicU64::new(1),
            metrics: Default::default(),
            tables,
            store,
        });
        if !is_node {
            core.tables.place(core.catalogue.databases());
            commit::begin(&core);
            durable::load(&core, network::load(&core)?)?;
        }
        if core.hub().is_some() {
            cluster::Hub::begin(&core)?;
        }
        let threads = keeper::Threads::spawn(&core, options.is_stepped)?;
        let caller = Arc::new(access::Caller::new(Arc::clone(&core.access.operator)));
        Ok(Self { core, caller, threads: Arc::new(threads) })
    }

    pub fn session(&self) -> Session {
        Session::open(self.clone())
    }

    /// Refuses changes from now on. Each session ends once it has handed out what it is owed, and
    /// each consumer at once. This blocks until what was staged has been written.
    pub fn close(&self) {
        self.core.hub().into_iter().for_each(cluster::Hub::close);
        patterns::close(&self.core);
        self.flush();
        self.core.commit.lock().outboxes.close();
        self.core.durables.wake_all();
        adverts::changed(&self.core);
    }

    pub fn name(&self) -> &str {
        &self.core.run.broker
    }

    /// By its clock, in microseconds since 1970.
    pub fn now_us(&self) -> i64 {
        self.core.now_us()
    }

    pub fn is_closed(&self) -> bool {
        self.core.commit.lock().is_closed()
    }

    /// Closes the broker, ends its background work and leaves the store tidy. This blocks.
    pub fn stop(&self) -> Result<(), Error> {
        self.close();
        self.threads.stop();
        if !self.is_node() {
            network::close(&self.core);
        }
        Ok(self.core.writer.lock().close()?)
    }

    /// Refuses a caller that may not have a backup.
    pub fn check_backup(&self) -> Result<(), Error> {
        self.administrator("a backup").map(drop)
    }

    /// Writes an archive of all that was answered before this call. This blocks.
    pub fn backup(&self, archive: &mut dyn std::io::Write) -> Result<(), Error> {
        self.check_backup()?;
        // A disk that takes no changes is when a backup is needed most.
        let _ = self.audit_use("backup");
        Ok(self.core.store.backup(archive)?)
    }
}

impl Core {
    fn take_numbers(&self, count: usize) -> u64 {
        self.next_number.fetch_add(count as u64, Ordering::Relaxed)
    }

    fn take_connection(&self) -> u64 {
        self.next_connection.fetch_add(1, Ordering::Relaxed)
    }

    /// The position of the event with this sequence.
    fn position(&self, sequence: u64) -> String {
        [&self.run.origin.position_prefix, itoa::Buffer::new().format(sequence)].concat()
    }

    /// The id of an event that has none of its own.
    fn id(&self, number: u64) -> String {
        [&self.run.origin.id_prefix, itoa::Buffer::new().format(number)].concat()
    }

    /// The stamp by which a grant judges an event that is about to be published.
    fn stamp_of<'a>(&'a self, publisher: Option<&'a Publisher>) -> Stamp<'a> {
        Stamp {
            origin: &self.run.origin,
            number: 0,
            sequence: 0,
            time_us: self.now_us(),
            publisher,
        }
    }

    fn now_us(&self) -> i64 {
        self.clock.now_us()
    }
}
