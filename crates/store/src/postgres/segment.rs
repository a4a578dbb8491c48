//! A partition keeps each channel's deposits in tables of their own, the *segments*, which retention drops whole.
//!
//! A segment goes once no row of the log names it. The writer first closes it, so that no later row can.

use super::{Engine, signed};
use crate::{ChannelId, Deposit, Fault, Lease, Pin};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use tidings_database::tokio_postgres::Row;

const DROPPING_MAX: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Segment {
    pub lease: Lease,
    pub channel: ChannelId,
    /// The number of its first deposit.
    pub first: u64,
}

impl Segment {
    pub fn of(deposit: &Deposit) -> Self {
        Self { lease: deposit.lease, channel: deposit.channel, first: deposit.segment }
    }

    /// That of its table.
    pub fn name(self) -> String {
        let Self { lease: Lease { epoch, turn }, channel: ChannelId(channel), first } = self;
        format!("segment_{epoch}_{turn}_{channel}_{first}")
    }

    pub fn named(name: &str) -> Option<Self> {
        let mut parts = name.strip_prefix("segment_")?.split('_');
        let mut small = || parts.next()?.parse().ok();
        let (lease, channel) = (Lease { epoch: small()?, turn: small()? }, ChannelId(small()?));
        Some(Self { lease, channel, first: parts.next()?.parse().ok()? })
    }
}

/// What the writer knows of the segments of the leases that it has given.
#[derive(Debug, Default)]
pub(super) struct Gate {
    pins: HashMap<Segment, Pin>,
    /// The last that is closed. A holder goes on only to later ones.
    closed: HashMap<(Lease, ChannelId), u64>,
}

impl Gate {
    pub fn admit(&mut self, segment: Segment) -> Option<Pin> {
        let closed = self.closed.get(&(segment.lease, segment.channel));
        closed
            .is_none_or(|it| *it < segment.first)
            .then(|| self.pins.entry(segment).or_default().clone())
    }

    /// Gives whether it is closed, and no commit that names it is on its way.
    fn close(&mut self, segment: Segment) -> bool {
        if self.pins.get(&segment).is_some_and(|it| Arc::strong_count(&it.0) > 1) {
            return false;
        }
        self.pins.remove(&segment);
        let last = self.closed.entry((segment.lease, segment.channel)).or_default();
        *last = segment.first.max(*last);
        true
    }
}

impl Engine {
    /// The rows of these deposits, each given by its database, its segment's name and its number. A row's second column is the payload.
    pub(super) fn payloads<'a>(
        &self,
        wanted: impl Iterator<Item = (&'a str, &'a str, i64)>,
    ) -> Result<BTreeMap<(&'a str, i64), Row>, Fault> {
        let (mut lists, mut found) = (BTreeMap::<_, Vec<i64>>::new(), BTreeMap::new());
        for (database, segment, number) in wanted {
            lists.entry((database, segment)).or_default().push(number);
        }
        for ((database, segment), numbers) in lists {
            const SQL: &str = "SELECT number, data FROM tidings.fetch($1, $2)";
            let named = |fault| match fault {
                Fault::Unreachable(cause) if !database.is_empty() => {
                    Fault::Unreachable(format!("the database `{database}`: {cause}"))
                }
                other => other,
            };
            let rows = self.database(database)?.query(SQL, &[&segment, &numbers]).map_err(named)?;
            found.extend(rows.into_iter().map(|it| ((segment, it.get(0)), it)));
        }
        Ok(found)
    }

    pub(super) fn payload(&self, deposit: &Deposit) -> Result<Option<Vec<u8>>, Fault> {
        let name = Segment::of(deposit).name();
        let wanted = (&*deposit.database, &*name, signed(deposit.number));
        Ok(self.payloads([wanted].into_iter())?.values().next().map(|it| it.get(1)))
    }

    fn named_segments(&self) -> Result<HashSet<Segment>, Fault> {
        let rows = self.pool.query("SELECT DISTINCT segment FROM tidings.tallies", &[])?;
        Ok(rows.iter().filter_map(|it| Segment::named(it.get(0))).collect())
    }

    /// For the writer: drops the segments that the log doesn't name, and that were `unnamed` the last time too. A
    /// younger one's first deposit is mostly on its way.
    pub(super) fn drop_segments(&self, unnamed: &mut HashSet<Segment>) -> Result<(), Fault> {
        const LIST: &str = "SELECT relname::text FROM pg_class WHERE relnamespace = 'tidings'::regnamespace AND relkind = 'r'";
        let (earlier, named) = (std::mem::take(unnamed), self.named_segments()?);
        let (epoch, mut closed) = (self.known.epoch.load(SeqCst), Vec::new());
        for pool in self.databases().filter(|it| !it.is_away()) {
            let rows = pool.query(LIST, &[])?;
            // A later writer's are its own to judge.
            let own = rows
                .iter()
                .filter_map(|it| Segment::named(it.get(0)))
                .filter(|it| it.lease.epoch <= epoch && !named.contains(it));
            for segment in own {
                unnamed.insert(segment);
                if earlier.contains(&segment) && self.gate.lock().close(segment) {
                    closed.push((pool, segment));
                }
            }
        }
        if closed.is_empty() || epoch == 0 {
            return Ok(());
        }
        let named = self.named_segments()?;
        // A commit whose end is unknown may yet name one.
        closed.retain(|it| !named.contains(&it.1) && self.known.epoch.load(SeqCst) == epoch);
        closed.into_iter().try_for_each(|(pool, segment)| {
            pool.once(DROPPING_MAX, "SELECT tidings.clear($1)", &[&segment.name()]).map(drop)
        })
    }
}
