//! The tables as readers see them: the latest edits, over those being checkpointed, over the file.

use super::base::Base;
use super::overlay::{Change, Key, Overlay, full_key};
use super::voids::{DELETED_ROWS_MIN, Voids};
use crate::embedded::format::Place;
use crate::{Damage, Edit, Edits, Fault, Row, SCAN_BYTES, Table};
use parking_lot::Mutex;
use std::collections::btree_map;
use std::iter::Peekable;
use std::ops::Bound;
use std::sync::Arc;

#[derive(Debug, Default)]
pub struct Layers {
    pub active: Overlay,
    pub frozen: Option<Arc<Overlay>>,
    /// `None` before the first checkpoint, and when the file is no use.
    pub base: Option<Arc<Base>>,
    /// The file is no use, and the log can't make up for it.
    pub broken: Option<Damage>,
    /// The file has come this far for certain. What it shows may not be synced.
    pub durable: Place,
    pub voids: Mutex<Voids>,
}

impl Layers {
    pub fn check(&self) -> Result<(), Fault> {
        self.broken.clone().map_or(Ok(()), |damage| Err(Fault::Damaged(damage)))
    }

    pub fn base_place(&self) -> Place {
        self.base.as_ref().map_or(Place::default(), |base| base.place)
    }

    /// A checkpoint that failed may be in the file all the same.
    fn frozen(&self) -> Option<&Overlay> {
        self.frozen.as_deref().filter(|frozen| frozen.until > self.base_place())
    }

    /// Takes in the edits of the commit that ends at `place`.
    pub fn apply(&mut self, edits: &Edits, place: Place) {
        let mut full_key = Vec::new();
        for (table, key, edit) in edits.iter() {
            full_key.clear();
            full_key.push(table.0);
            full_key.extend_from_slice(key);
            if edit != Edit::Delete {
                self.voids.get_mut().fill(&full_key);
            }
            self.active.edit(&full_key, edit);
        }
        self.active.until = self.active.until.max(place);
    }

    pub fn get(&self, table: Table, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        self.check()?;
        let key = full_key(table, key);
        let overlays = self.frozen().into_iter().chain([&self.active]);
        let changes = overlays.filter_map(|overlay| overlay.changes.get(&key[..]));
        let needs_base = changes.clone().all(|change| matches!(change, Change::Append(_)));
        let stored = match &self.base {
            Some(base) if needs_base => base.get(&key)?,
            _ => None,
        };
        Ok(changes.fold(stored, |value, change| change.onto(value)))
    }

    pub fn scan(
        &self,
        table: Table,
        from: &[u8],
        until: Option<&[u8]>,
        most: usize,
    ) -> Result<Vec<Row>, Fault> {
        self.check()?;
        let from = full_key(table, from);
        let mut scan = Scan {
            voids: &self.voids,
            table,
            from: &from,
            until,
            most,
            rows: Vec::new(),
            bytes: 0,
            deleted: 0,
            resume: (most > 0).then(|| from.clone()),
        };
        while let Some(start) = scan.resume.take() {
            if self.merge(&start, |key, value| scan.take(key, value))? {
                scan.end_void(None);
            }
        }
        Ok(scan.rows)
    }

    /// Shows `visit` each key of any layer from `start` on, with its value unless it is deleted.
    /// Says whether it came to the end, which it doesn't if `visit` answers `false`.
    fn merge(
        &self,
        start: &[u8],
        mut visit: impl FnMut(&[u8], Option<Vec<u8>>) -> bool,
    ) -> Result<bool, Fault> {
        let bounds = (Bound::Included(start), Bound::Unbounded);
        let overlays = [self.frozen(), Some(&self.active)];
        let mut changes = Changes(overlays.map(|overlay| {
            let range = overlay.map(|overlay| overlay.changes.range::<[u8], _>(bounds));
            range.unwrap_or_default().peekable()
        }));
        let mut goes_on = true;
        if let Some(base) = &self.base {
            base.visit(start, |key, stored| {
                goes_on = changes.visit_before(Some(key), &mut visit)
                    && visit(key, changes.take(key, Some(stored.to_vec())));
                Ok(goes_on)
            })?;
        }
        Ok(goes_on && changes.visit_before(None, &mut visit))
    }
}

/// What is left of each overlay, the older first.
struct Changes<'a>([Peekable<btree_map::Range<'a, Key, Change>>; 2]);

impl Changes<'_> {
    fn take(&mut self, key: &[u8], stored: Option<Vec<u8>>) -> Option<Vec<u8>> {
        let changes =
            self.0.iter_mut().filter_map(|rest| rest.next_if(|(next, _)| next[..] == *key));
        changes.fold(stored, |value, (_, change)| change.onto(value))
    }

    fn visit_before(
        &mut self,
        bound: Option<&[u8]>,
        visit: &mut impl FnMut(&[u8], Option<Vec<u8>>) -> bool,
    ) -> bool {
        loop {
            let next = self.0.iter_mut().filter_map(|rest| rest.peek().map(|&(key, _)| key)).min();
            let Some(key) = next.filter(|key| bound.is_none_or(|bound| &key[..] < bound)) else {
                return true;
            };
            if !visit(key, self.take(key, None)) {
                return false;
            }
        }
    }
}

struct Scan<'a> {
    voids: &'a Mutex<Voids>,
    table: Table,
    from: &'a [u8],
    until: Option<&'a [u8]>,
    most: usize,
    rows: Vec<Row>,
    bytes: usize,
    /// Passed over since the last row.
    deleted: usize,
    /// Where to start again, past a void.
    resume: Option<Vec<u8>>,
}

impl Scan<'_> {
    /// Says whether to go on.
    fn take(&mut self, full_key: &[u8], value: Option<Vec<u8>>) -> bool {
        let key = &full_key[1..];
        if full_key[0] != self.table.0 || self.until.is_some_and(|until| key >= until) {
            self.end_void(Some(full_key));
            return false;
        }
        let Some(value) = value else {
            self.deleted += 1;
            if self.deleted.is_multiple_of(DELETED_ROWS_MIN) {
                self.resume = self.voids.lock().end_of(full_key);
            }
            return self.resume.is_none();
        };
        self.end_void(Some(full_key));
        self.bytes += size_of::<Row>() + key.len() + value.len();
        self.rows.push((key.into(), value));
        self.rows.len() < self.most && self.bytes < SCAN_BYTES
    }

    /// There is no row between the last and this key, or the end of the table.
    fn end_void(&mut self, end: Option<&[u8]>) {
        if std::mem::take(&mut self.deleted) >= DELETED_ROWS_MIN {
            let after = |(key, _): &Row| [&[self.table.0], &key[..], &[0]].concat();
            let start = self.rows.last().map_or_else(|| self.from.into(), after);
            let next_table = [self.table.0.saturating_add(1)];
            self.voids.lock().add(start, end.unwrap_or(&next_table).into());
        }
    }
}
