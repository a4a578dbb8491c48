//! The one writer. It numbers its commits and makes one at a time, so they are seen in order, and one
//! whose answer is lost can be sent again.

use super::append::{Holder, WRITERS};
use super::pool::{PATIENCE, TIME_PER_BYTE, Values, wait};
use super::rows::Changes;
use super::segment::Segment;
use super::{Engine, SPAN_AGE, closed, signed};
use crate::{
    Appender, Contents, Deposit, Edits, End, Entry, Fault, Lease, Load, Ordered, Partitions, Pin,
    Writer,
};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

/// What a commit may take beyond the usual, for each of its rows.
const TIME_PER_ROW: Duration = Duration::from_micros(200);
const COMMIT: &str = "SELECT tidings.commit($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21)";

#[derive(Debug, Clone, Copy, Default)]
struct Span {
    id: i32,
    bytes: u64,
    arrival_us: i64,
}

#[derive(Debug)]
struct Scribe {
    engine: Arc<Engine>,
    epoch: i64,
    commits: i64,
    end: End,
    span: Span,
    holder: Holder,
    /// It has been replaced, or can't tell whether its last commit was made. Either way it writes no more.
    is_fenced: bool,
}

pub(super) fn claim(engine: Arc<Engine>) -> Result<Box<dyn Writer>, Fault> {
    const SPAN: &str = "SELECT id, arrival, (SELECT coalesce(sum(bytes), 0) FROM tidings.tallies WHERE span = id)::bigint FROM tidings.spans ORDER BY id DESC LIMIT 1";
    let rows = engine.pool.query(
        "UPDATE tidings.head SET epoch = epoch + 1 RETURNING epoch, commits, ends, arrival",
        &[],
    )?;
    let head = rows.first().ok_or(Fault::Fenced)?;
    let end = End { sequence: head.get::<_, i64>(2) as u64, arrival_us: head.get(3) };
    let span = engine
        .pool
        .query(SPAN, &[])?
        .first()
        .map(|it| Span { id: it.get(0), arrival_us: it.get(1), bytes: it.get::<_, i64>(2) as u64 })
        .unwrap_or_default();
    engine.read_holdings()?;
    let lease = Lease { epoch: head.get::<_, i64>(0) as u32, turn: 0 };
    engine.known.epoch.store(lease.epoch, SeqCst);
    engine.open_span.store(span.id, Relaxed);
    Ok(Box::new(Scribe {
        epoch: head.get(0),
        commits: head.get(1),
        end,
        span,
        holder: Holder::new(Arc::clone(&engine), lease, vec![WRITERS]),
        is_fenced: false,
        engine,
    }))
}

/// Neighbouring entries of one channel.
#[derive(Debug)]
struct LogRow {
    sequences: Range<u64>,
    arrival_us: i64,
    /// With no payload, if that is in a deposit.
    load: Load,
    deposit: Option<(Deposit, Pin)>,
}

impl LogRow {
    /// In the order of the log.
    fn all(mut entries: &[Arc<Entry>], deposits: &[Ordered]) -> Vec<Self> {
        let mut all = Vec::new();
        for next in deposits.iter().map(Some).chain([None]) {
            let is_earlier = |it: &Arc<Entry>| next.is_none_or(|next| it.sequence < next.sequence);
            let mut earlier = entries.split_off(..entries.partition_point(is_earlier));
            all.extend(std::iter::from_fn(|| Self::take(earlier.as_mut()?)));
            all.extend(next.map(Self::of_deposit));
        }
        all
    }

    fn take(entries: &mut &[Arc<Entry>]) -> Option<Self> {
        let (channel, mut bytes) = (entries.first()?.terms.channel, 0);
        let fits = |it: &&Arc<Entry>| {
            bytes += it.batch.records().len();
            it.terms.channel == channel && bytes - it.batch.records().len() < Load::BYTES
        };
        let own = entries.split_off(..entries.iter().take_while(fits).count())?;
        let (first, last) = (own.first()?, own.last()?);
        Some(Self {
            sequences: first.sequence..last.end(),
            arrival_us: last.arrival_us,
            load: Load::of(channel, own.iter().map(|it| &**it)),
            deposit: None,
        })
    }

    fn of_deposit(Ordered { deposit, sequence, arrival_us, pin }: &Ordered) -> Self {
        let Deposit { channel, events, bytes, ref levels, .. } = *deposit;
        Self {
            sequences: *sequence..sequence + events,
            arrival_us: *arrival_us,
            load: Load { channel, events, bytes, levels: levels.clone(), payload: Vec::new() },
            deposit: Some((deposit.clone(), pin.clone())),
        }
    }
}

impl Scribe {
    /// Deposits the rows whose channels are placed on other databases. While one of those fails, its rows stay
    /// in the main one, since otherwise all that shares their commit would fail.
    fn shelve(&mut self, rows: &mut [LogRow]) -> Result<(), Fault> {
        let is_due =
            |it: &&mut LogRow| it.deposit.is_none() && self.engine.is_placed(it.load.channel);
        let mut due: Vec<_> = rows.iter_mut().filter(is_due).collect();
        while !due.is_empty() {
            let outcomes = self.holder.append(&Vec::from_iter(due.iter().map(|it| &it.load)));
            for (row, deposit) in std::mem::take(&mut due).into_iter().zip(outcomes) {
                let deposit = match deposit {
                    Ok(deposit) => deposit,
                    Err(Fault::Fenced) => return Err(self.fence()),
                    Err(_) => continue,
                };
                match self.engine.gate.lock().admit(Segment::of(&deposit)) {
                    Some(pin) => {
                        (row.deposit, row.load.payload) = (Some((deposit, pin)), Vec::new())
                    }
                    None => {
                        self.holder.close_segment(deposit.channel);
                        due.push(row);
                    }
                }
            }
        }
        Ok(())
    }

    fn fence(&mut self) -> Fault {
        self.is_fenced = true;
        let epoch = &self.engine.known.epoch;
        _ = epoch.compare_exchange(self.epoch as u32, 0, SeqCst, SeqCst);
        Fault::Fenced
    }

    fn send(&mut self, patience: Duration, values: Values<'_>) -> Result<(), Fault> {
        let pool = &self.engine.pool;
        let outcome = match wait(pool.attempt(patience, COMMIT, values))? {
            Err(Fault::Unreachable(_)) => wait(pool.repeat(patience, COMMIT, values)),
            answered => Ok(answered?),
        };
        let is_made = outcome.is_ok_and(|rows| rows.first().is_some_and(|it| it.get(0)));
        if is_made { Ok(()) } else { Err(self.fence()) }
    }
}

impl Writer for Scribe {
    fn epoch(&self) -> u64 {
        self.epoch as u64
    }

    fn end(&self) -> End {
        self.end
    }

    fn commit(&mut self, entries: &[Arc<Entry>], edits: &Edits, end: End) -> Result<(), Fault> {
        self.commit_with(entries, &[], edits, end)
    }

    fn commit_with(
        &mut self,
        entries: &[Arc<Entry>],
        deposits: &[Ordered],
        edits: &Edits,
        end: End,
    ) -> Result<(), Fault> {
        if self.is_fenced {
            return Err(Fault::Fenced);
        }
        let (engine, mut rows) = (Arc::clone(&self.engine), LogRow::all(entries, deposits));
        self.shelve(&mut rows)?;
        let Changes { kinds, keys: [starts, digests, rests], values } = Changes::of(edits);
        let (bytes, mut span) = (rows.iter().map(|it| it.load.bytes).sum::<u64>(), self.span);
        if bytes > 0
            && (span.id == 0
                || span.bytes >= engine.room(engine.holdings().values().map(|it| it.bytes).sum())
                || end.arrival_us - span.arrival_us > SPAN_AGE.as_micros() as i64)
        {
            span = Span { id: span.id + 1, bytes: 0, arrival_us: end.arrival_us };
        }
        let patience = PATIENCE
            + TIME_PER_BYTE * (bytes as usize + edits.as_bytes().len()) as u32
            + TIME_PER_ROW * kinds.len() as u32;
        let column =
            |read: fn(&LogRow) -> u64| Vec::from_iter(rows.iter().map(|it| signed(read(it))));
        let texts = |read: fn(&Deposit) -> String| {
            let read = |it: &LogRow| it.deposit.as_ref().map(|it| read(&it.0)).unwrap_or_default();
            Vec::from_iter(rows.iter().map(read))
        };
        let (epoch, _committing) = (self.epoch, engine.known.committing.lock());
        self.send(
            patience,
            &[
                &epoch,
                &(self.commits + 1),
                &signed(end.sequence),
                &end.arrival_us,
                &span.id,
                &column(|it| it.sequences.start),
                &column(|it| it.sequences.end),
                &column(|it| it.load.channel.0.into()),
                &Vec::from_iter(rows.iter().map(|it| it.arrival_us)),
                &column(|it| it.load.events),
                &column(|it| it.load.bytes),
                &Vec::from_iter(rows.iter().map(|it| closed(&it.load.levels))),
                &texts(|it| it.database.clone()),
                &texts(|it| Segment::of(it).name()),
                &column(|it| it.deposit.as_ref().map_or(0, |it| it.0.number)),
                &Vec::from_iter(rows.iter().map(|it| &it.load.payload[..])),
                &kinds,
                &starts,
                &digests,
                &rests,
                &values,
            ],
        )?;
        (self.commits, self.end, self.span) =
            (self.commits + 1, end, Span { bytes: span.bytes + bytes, ..span });
        engine.open_span.store(span.id, Relaxed);
        engine.known.add(rows.iter().map(|it| (it.load.channel, it.load.events, it.load.bytes)));
        Ok(())
    }

    fn close(&mut self) -> Result<(), Fault> {
        Ok(())
    }
}
