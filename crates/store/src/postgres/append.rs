//! Holding partitions of the log, and appending to them.

use super::pool::{PATIENCE, TIME_PER_BYTE, wait};
use super::segment::Segment;
use super::{Engine, SPAN_AGE, signed};
use crate::{Appender, ChannelId, Contents, Deposit, Fault, Lease, Load, Partitions, Pin};
use futures_util::future::join_all;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

/// The partition for what the writer itself puts on other databases.
pub(super) const WRITERS: u16 = 256;

#[derive(Debug)]
struct Open {
    database: String,
    first: u64,
    bytes: u64,
    since: Instant,
}

#[derive(Debug)]
pub(super) struct Holder {
    engine: Arc<Engine>,
    lease: Lease,
    held: Vec<u16>,
    last_number: u64,
    segments: HashMap<ChannelId, Open>,
    /// The databases on which it has taken all its partitions.
    taken: HashSet<String>,
}

impl Holder {
    pub fn new(engine: Arc<Engine>, lease: Lease, held: Vec<u16>) -> Self {
        let (last_number, segments, taken) = Default::default();
        Self { engine, lease, held, last_number, segments, taken }
    }

    fn address(&mut self, load: &Load) -> Deposit {
        let Load { channel, events, bytes, .. } = *load;
        let (engine, number) = (&self.engine, self.last_number + 1);
        let database = engine.place_of(channel).unwrap_or_default();
        let held_bytes = engine.holdings().get(&channel).map_or(0, |it| it.bytes);
        // A channel that keeps little gets small ones, so that what it drops soon frees its room.
        let room = engine.room(held_bytes).min(held_bytes.max(engine.settings.span_bytes / 16));
        let open = self
            .segments
            .remove(&channel)
            .filter(|it| {
                it.database == database && it.bytes < room && it.since.elapsed() < SPAN_AGE
            })
            .unwrap_or(Open { database, first: number, bytes: 0, since: Instant::now() });
        let deposit = Deposit {
            database: open.database.clone(),
            partition: self.held[channel.0 as usize % self.held.len()],
            lease: self.lease,
            channel,
            segment: open.first,
            number,
            events,
            bytes,
            levels: load.levels.clone(),
        };
        self.segments.insert(channel, Open { bytes: open.bytes + bytes, ..open });
        self.last_number = number;
        deposit
    }

    async fn write(&self, database: &str, loads: &[(&Deposit, &Load)]) -> Result<(), Fault> {
        const SQL: &str = "SELECT tidings.append($1, $2, $3, $4, $5)";
        let is_meant = |id: &u16| {
            !self.taken.contains(database) || loads.iter().any(|it| it.0.partition == *id)
        };
        let held: Vec<_> =
            self.held.iter().filter(|it| is_meant(it)).map(|it| *it as i16).collect();
        let segments: Vec<_> = loads.iter().map(|it| Segment::of(it.0).name()).collect();
        let numbers: Vec<_> = loads.iter().map(|it| signed(it.0.number)).collect();
        let payloads: Vec<_> = loads.iter().map(|it| &it.1.payload[..]).collect();
        let patience =
            PATIENCE + TIME_PER_BYTE * payloads.iter().map(|it| it.len() as u32).sum::<u32>();
        let lease = i64::from(self.lease.epoch) << 32 | i64::from(self.lease.turn);
        let pool = self.engine.database(database)?;
        let written = match pool.is_away() {
            true => Err(Fault::Unreachable("the database can't be reached".into())),
            false => {
                pool.repeat(patience, SQL, &[&lease, &held, &segments, &numbers, &payloads]).await
            }
        };
        match written {
            Ok(rows) if rows.first().is_some_and(|it| it.get(0)) => Ok(()),
            Ok(_) => Err(Fault::Fenced),
            Err(fault) if database.is_empty() => Err(fault),
            Err(fault) => {
                if let Fault::Unreachable(_) = fault {
                    pool.await_return();
                }
                Err(Fault::Unreachable(format!("the database `{database}`: {fault}")))
            }
        }
    }
}

impl Appender for Holder {
    fn append(&mut self, loads: &[&Load]) -> Vec<Result<Deposit, Fault>> {
        let deposits: Vec<_> = loads.iter().map(|it| self.address(it)).collect();
        let mut shares = BTreeMap::<&str, Vec<_>>::new();
        for (deposit, load) in deposits.iter().zip(loads) {
            shares.entry(&deposit.database).or_default().push((deposit, *load));
        }
        let own = &*self;
        let write = async |(name, loads): (&&str, &Vec<_>)| {
            (String::from(*name), own.write(name, loads).await)
        };
        let outcomes = HashMap::<_, _>::from_iter(wait(join_all(shares.iter().map(write))));
        self.taken.extend(outcomes.iter().filter(|it| it.1.is_ok()).map(|it| it.0.clone()));
        deposits.into_iter().map(|it| outcomes[&it.database].clone().map(|()| it)).collect()
    }

    fn close_segment(&mut self, channel: ChannelId) {
        self.segments.remove(&channel);
    }
}

impl Partitions for Engine {
    /// On another database they are taken with the first deposit there, so that one which is away holds up nothing.
    fn hold(self: Arc<Self>, lease: Lease, held: Vec<u16>) -> Result<Box<dyn Appender>, Fault> {
        let mut holder = Holder::new(self, lease, held);
        wait(holder.write("", &[]))?;
        holder.taken.insert(String::new());
        Ok(Box::new(holder))
    }

    fn is_placed(&self, channel: ChannelId) -> bool {
        self.place_of(channel).is_some()
    }

    fn admit(&self, deposit: &Deposit) -> Option<Pin> {
        let is_own = deposit.lease.epoch == self.known.epoch.load(SeqCst)
            && self.database(&deposit.database).is_ok();
        is_own.then(|| self.gate.lock().admit(Segment::of(deposit)))?
    }

    fn fetch(&self, deposit: &Deposit) -> Result<Option<Vec<u8>>, Fault> {
        self.payload(deposit)
    }
}
