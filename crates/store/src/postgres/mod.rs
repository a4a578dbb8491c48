//! The store on PostgreSQL: any number of nodes read it, and one commits. `docs/storage.md` has its tables.
//!
//! The log's partitions lie in the main database and in any further ones, the *shelves*. A deposit is written
//! first, and a commit in the main database then makes it count.

mod append;
mod lease;
mod pool;
mod read;
mod retention;
mod rows;
mod schema;
mod segment;
mod write;

pub use lease::{Holder, WritersLease};

use crate::{
    ChannelId, Contents, Copied, EmbeddedStore, End, Entry, Fault, Health, Heritage, Holdings,
    Identity, Page, Partitions, Retentions, Row, Sieve, Store, Table, Writer,
};
use parking_lot::{Mutex, RwLock};
use pool::{Pool, Session, fault_of, wait};
use schema::Wish;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tidings_database::Database;

/// No span or segment is written to for longer.
const SPAN_AGE: Duration = Duration::from_hours(24);

#[derive(Debug, Clone)]
pub struct Settings {
    main: Database,
    shelves: BTreeMap<String, Database>,
    /// A span or a segment is closed once it has so much, or a 64th of its whole log or channel if that is more.
    pub span_bytes: u64,
    /// How long events stay in their table once they have gone, for readers that don't know that yet.
    pub grace: Duration,
}

impl Settings {
    /// `shelves` are the names and URLs of the other databases.
    pub fn new<'a>(
        url: &str,
        shelves: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, Fault> {
        let parse = |url| Database::parse(url).map(Database::primary).map_err(Fault::Refused);
        let shelves = shelves
            .into_iter()
            .map(|(name, url)| Ok((name.into(), parse(url)?)))
            .collect::<Result<_, Fault>>()?;
        Ok(Self { main: parse(url)?, shelves, span_bytes: 64 << 20, grace: Duration::from_secs(5) })
    }

    /// The address by which this machine reaches the main database.
    pub fn own_address(&self) -> Option<std::net::IpAddr> {
        self.main.own_address()
    }
}

/// Clones share it. One that has been claimed knows its holdings exactly, and any other reads them again and again.
#[derive(Debug, Clone)]
pub struct PostgresStore(Arc<Engine>);

#[derive(Debug)]
struct Engine {
    settings: Settings,
    identity: Identity,
    pool: Pool,
    shelves: BTreeMap<String, Pool>,
    places: RwLock<HashMap<ChannelId, String>>,
    known: retention::Known,
    chores: Mutex<retention::Chores>,
    cache: Mutex<read::Cache>,
    gate: Mutex<segment::Gate>,
    /// The one that its writer fills.
    open_span: AtomicI32,
    used_bytes: AtomicU64,
}

impl Engine {
    fn new(settings: &Settings, identity: Identity, pool: Pool) -> Result<Arc<Self>, Fault> {
        let shelves = settings
            .shelves
            .iter()
            .map(|(name, it)| (name.clone(), Pool::new(it.clone())))
            .collect();
        let (places, known, chores, cache, gate, open_span, used_bytes) = Default::default();
        let engine = Self {
            settings: settings.clone(),
            identity,
            pool,
            shelves,
            places,
            known,
            chores,
            cache,
            gate,
            open_span,
            used_bytes,
        };
        engine.read_holdings().map(|()| Arc::new(engine))
    }

    fn databases(&self) -> impl Iterator<Item = &Pool> {
        [&self.pool].into_iter().chain(self.shelves.values())
    }

    /// The shelf that the channel's events now go to.
    fn place_of(&self, channel: ChannelId) -> Option<String> {
        self.places.read().get(&channel).filter(|it| self.shelves.contains_key(*it)).cloned()
    }

    /// For a span or a segment, of a whole that has so many bytes.
    fn room(&self, whole_bytes: u64) -> u64 {
        self.settings.span_bytes.max(whole_bytes / 64)
    }

    /// The main one has no name.
    fn database(&self, name: &str) -> Result<&Pool, Fault> {
        name.is_empty().then_some(&self.pool).or(self.shelves.get(name)).ok_or_else(|| {
            Fault::Refused(format!(
                "some events are on the database `{name}`; give its URL with --database {name}=URL"
            ))
        })
    }
}

impl PostgresStore {
    fn open_as(settings: &Settings, wish: Wish<'_>) -> Result<Self, Fault> {
        let identity = schema::open_main(&settings.main, wish)?;
        let engine = Engine::new(settings, identity, Pool::new(settings.main.clone()))?;
        for (name, database) in &settings.shelves {
            let named = |fault| match fault {
                Fault::Unreachable(cause) => {
                    Fault::Unreachable(format!("the database `{name}`: {cause}"))
                }
                other => Fault::Refused(format!("the database `{name}`: {other}")),
            };
            schema::open_shelf(database, identity.incarnation).map_err(named)?;
        }
        for row in engine
            .pool
            .query("SELECT DISTINCT shelf FROM tidings.tallies WHERE shelf <> ''", &[])?
        {
            engine.database(row.get(0))?;
        }
        Ok(Self(engine))
    }

    /// Makes the tables if they are missing.
    pub fn open(settings: &Settings) -> Result<Self, Fault> {
        let mut secret = [0; 32];
        let incarnation = getrandom::fill(&mut secret)
            .and(getrandom::u64())
            .map_err(|it| Fault::Io(format!("can't make a secret: {it}")))?;
        Self::open_as(settings, Wish::Any(Identity { incarnation, secret }))
    }

    pub fn open_existing(settings: &Settings) -> Result<Self, Fault> {
        Self::open_as(settings, Wish::Existing)
    }

    /// Makes a store that goes on from another, in a database that has none. `fill` copies into it.
    pub fn inherit(
        settings: &Settings,
        heritage: &Heritage,
        fill: impl FnOnce(&mut dyn Writer) -> Result<Copied, Fault>,
    ) -> Result<Copied, Fault> {
        let Self(engine) = Self::open_as(settings, Wish::Heir(heritage))?;
        let copied = fill(&mut *Arc::clone(&engine).claim()?)?;
        engine.pool.query("UPDATE tidings.head SET is_whole = true", &[]).map(|_| copied)
    }

    /// The same store, for another user who has connections and knowledge of its own.
    pub fn reopen(&self) -> Result<Self, Fault> {
        let Engine { settings, identity, .. } = &*self.0;
        Engine::new(settings, *identity, Pool::new(settings.main.clone())).map(Self)
    }

    pub fn lease(&self) -> WritersLease {
        WritersLease(Pool::new(self.0.settings.main.clone()))
    }

    /// The epoch of the last writer, and the end of its last commit.
    pub fn end(&self) -> Result<(u64, End), Fault> {
        let rows = self.0.pool.query("SELECT epoch, ends, arrival FROM tidings.head", &[])?;
        let head = rows
            .first()
            .ok_or_else(|| Fault::Io("the database has lost the row of tidings.head".into()))?;
        Ok((
            head.get::<_, i64>(0) as u64,
            End { sequence: head.get::<_, i64>(1) as u64, arrival_us: head.get(2) },
        ))
    }

    /// The store as it is at this moment, for as long as that lasts.
    fn snapshot(&self) -> Result<Self, Fault> {
        const BEGIN: [&str; 2] = [
            "SET idle_in_transaction_session_timeout = '1h'; SET lock_timeout = '1min'; SELECT pg_advisory_lock_shared(7410, 2)",
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        ];
        let Engine { settings, identity, .. } = &*self.0;
        let session = wait(async {
            let session = Session::open(&settings.main).await?;
            for step in BEGIN {
                session.connection.batch_execute(step).await.map_err(|it| fault_of(&it))?;
            }
            Ok::<_, Fault>(session)
        })?;
        Engine::new(settings, *identity, Pool::pinned(settings.main.clone(), session)).map(Self)
    }
}

impl Store for PostgresStore {
    fn identity(&self) -> Identity {
        self.0.identity
    }

    fn contents(&self) -> Arc<dyn Contents> {
        self.0.clone()
    }

    /// An archive is of a folder, so this makes one for the moment.
    fn backup(&self, archive: &mut dyn std::io::Write) -> Result<(), Fault> {
        let folder = tempfile::tempdir().map_err(|it| {
            Fault::Io(format!("can't make a temporary folder for the backup: {it}"))
        })?;
        let snapshot = self.snapshot()?;
        let (epoch, end) = snapshot.end()?;
        let heritage =
            Heritage { identity: self.0.identity, epoch, end, holdings: snapshot.0.holdings() };
        EmbeddedStore::inherit(folder.path(), &heritage, |writer| {
            heritage.copy(&*snapshot.0, writer)
        })?;
        drop(snapshot);
        crate::backup(folder.path(), archive)
    }

    fn has_database(&self, name: &str) -> bool {
        self.0.shelves.contains_key(name)
    }

    fn partitions(&self) -> Option<Arc<dyn Partitions>> {
        Some(self.0.clone())
    }
}

impl Contents for Engine {
    fn claim(self: Arc<Self>) -> Result<Box<dyn Writer>, Fault> {
        write::claim(self)
    }

    fn read(&self, sequences: Range<u64>, bytes: usize, sieve: &Sieve) -> Result<Page, Fault> {
        self.read_page(sequences, bytes, sieve.topic_prefix.as_deref().unwrap_or_default())
    }

    fn entry(&self, sequence: u64) -> Result<Option<Arc<Entry>>, Fault> {
        self.read_entry(sequence)
    }

    fn seek(&self, arrival_us: i64) -> Result<u64, Fault> {
        self.find_time(arrival_us)
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        rows::get(&self.pool, table, key)
    }

    fn scan(
        &self,
        table: Table,
        from: &[u8],
        until: Option<&[u8]>,
        most: usize,
    ) -> Result<Vec<Row>, Fault> {
        rows::scan(&self.pool, table, from, until, most)
    }

    fn holdings(&self) -> Arc<Holdings> {
        Arc::clone(&self.known.holdings.lock())
    }

    fn health(&self) -> Health {
        Health { used_bytes: self.used_bytes.load(Relaxed), ..Health::default() }
    }

    fn maintain(&self, now_us: i64, retentions: &Retentions) -> Result<(), Fault> {
        self.keep(now_us, retentions)
    }

    fn place(&self, databases: HashMap<ChannelId, String>) {
        *self.places.write() = databases;
    }
}

/// A topic's first levels as the log has them: each with a `/` after it.
fn closed(levels: &str) -> Vec<u8> {
    tidings_event::topic::levels(levels).flat_map(|it| it.bytes().chain([b'/'])).collect()
}

/// The database has no unsigned numbers.
fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
