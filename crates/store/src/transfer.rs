//! Copying one store into another, whole and with every sequence as it was.

use crate::{
    ChannelId, Contents, Damage, Edit, Edits, End, Fault, Holdings, Identity, Sieve, Store, Table,
    Writer,
};
use std::sync::Arc;

const PAGE_BYTES: usize = 4 << 20;
const PAGE_ROWS: usize = 10_000;
const TABLES: std::ops::Range<u8> = 0..240;

/// All that a store has beside its events and its rows.
#[derive(Debug, Clone)]
pub struct Heritage {
    pub identity: Identity,
    pub epoch: u64,
    pub end: End,
    pub holdings: Arc<Holdings>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Copied {
    pub events: u64,
    pub rows: u64,
}

impl Heritage {
    /// It fences the store's writer, so that nothing changes afterwards.
    pub fn claim(store: &dyn Store) -> Result<(Self, Arc<dyn Contents>), Fault> {
        let contents = store.contents();
        let writer = Arc::clone(&contents).claim()?;
        let (identity, epoch, end) = (store.identity(), writer.epoch(), writer.end());
        Ok((Self { identity, epoch, end, holdings: contents.holdings() }, contents))
    }

    /// Each channel that has dropped events, with its `kept_from` and `dropped_until_us`.
    pub(crate) fn floors(&self) -> impl Iterator<Item = (ChannelId, u64, i64)> {
        self.holdings.iter().filter_map(|(id, it)| Some((*id, it.kept_from, it.dropped_until_us?)))
    }

    /// Fills a store that was made with this heritage. It fails rather than leave anything out.
    pub fn copy(&self, from: &dyn Contents, to: &mut dyn Writer) -> Result<Copied, Fault> {
        let (mut copied, mut next) = (Copied::default(), 0);
        while next < self.end.sequence {
            let page = from.read(next..self.end.sequence, PAGE_BYTES, &Sieve::default())?;
            if let Some(lost) = page.damaged.into_iter().next() {
                let cause =
                    "some of its events can't be read, and a copy would lose them unnoticed".into();
                return Err(Fault::Damaged(Damage {
                    file: "the log".into(),
                    bytes: None,
                    sequences: Some(lost),
                    cause,
                }));
            }
            if let Some(last) = page.entries.last() {
                to.commit(
                    &page.entries,
                    &Edits::default(),
                    End { sequence: last.end(), arrival_us: last.arrival_us },
                )?;
            }
            copied.events += page.entries.iter().map(|it| it.batch.len() as u64).sum::<u64>();
            next = page.next.max(to.end().sequence);
        }
        to.commit(&[], &Edits::default(), self.end)?;
        for table in TABLES.map(Table) {
            let mut start = Vec::new();
            while let rows @ [.., (last, _)] = &from.scan(table, &start, None, PAGE_ROWS)?[..] {
                let mut edits = Edits::default();
                rows.iter().for_each(|(key, value)| edits.push(table, key, Edit::Put(value)));
                to.commit(&[], &edits, self.end)?;
                (start, copied.rows) = ([last, &[0][..]].concat(), copied.rows + rows.len() as u64);
            }
        }
        Ok(copied)
    }
}
