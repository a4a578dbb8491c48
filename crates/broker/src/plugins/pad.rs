//! What a plug-in keeps for one channel or subscription: values, timers, and the events that it has
//! delayed. It is all in memory, as rows like the stored ones, which `docs/storage.md` describes.

use crate::Error;
use crate::limits::{PAD_BYTES_MAX, PAD_NAME_BYTES_MAX};
use crate::tables;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tidings_event::{Event, EventBuf, Publisher};
use tidings_store::{Contents, Edit, Edits, Table};

/// The first byte of a key.
const VALUE: u8 = 0;
const TIMER: u8 = 1;
const DUE: u8 = 2;
/// What a row counts for beside its key and its value.
const ROW_BYTES: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Pad {
    rows: BTreeMap<Vec<u8>, Vec<u8>>,
    bytes: usize,
    /// Each row that the present call has changed, as it was before.
    undo: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    unstaged: BTreeSet<Vec<u8>>,
}

pub(super) enum Due {
    Timer(Vec<u8>),
    Event(EventBuf, Option<Arc<Publisher>>),
}

fn due_key(due_us: i64, kind: u8, rest: &[u8]) -> Vec<u8> {
    [&[DUE][..], &due_us.max(0).to_be_bytes(), &[kind], rest].concat()
}

fn named(kind: u8, name: &[u8]) -> Result<Vec<u8>, String> {
    if name.len() > PAD_NAME_BYTES_MAX {
        return Err(format!("a name is over the limit of {PAD_NAME_BYTES_MAX} bytes"));
    }
    Ok([&[kind], name].concat())
}

impl Pad {
    pub fn load(stored: &dyn Contents, table: Table, prefix: &[u8]) -> Result<Self, Error> {
        let mut pad = Self::default();
        for rows in tables::pages(stored, table, prefix.into(), Some([prefix, &[DUE + 1]].concat()))
        {
            rows?
                .into_iter()
                .for_each(|(key, value)| drop(pad.replace(&key[prefix.len()..], Some(value))));
        }
        Ok(pad)
    }

    fn replace(&mut self, key: &[u8], value: Option<Vec<u8>>) -> Option<Vec<u8>> {
        let size = |value: &Option<Vec<u8>>| {
            value.as_ref().map_or(0, |it| ROW_BYTES + key.len() + it.len())
        };
        self.bytes += size(&value);
        let old = match value {
            Some(value) => self.rows.insert(key.into(), value),
            None => self.rows.remove(key),
        };
        self.bytes -= size(&old);
        old
    }

    fn set(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) -> Result<(), String> {
        let (is_removal, old) = (value.is_none(), self.replace(&key, value));
        if !is_removal || old.is_some() {
            self.undo.entry(key).or_insert(old);
        }
        match self.bytes {
            bytes if bytes <= PAD_BYTES_MAX || is_removal => Ok(()),
            _ => Err(format!(
                "its pad, timers and delayed events are over the limit of {PAD_BYTES_MAX} bytes"
            )),
        }
    }

    /// Ends a call, whose changes stay or are taken back.
    #[inline]
    pub fn end_call(&mut self, keeps: bool) {
        while let Some((key, old)) = self.undo.pop_first() {
            if keeps {
                self.unstaged.insert(key);
            } else {
                self.replace(&key, old);
            }
        }
    }

    pub fn value(&self, name: &[u8]) -> Option<&[u8]> {
        self.rows.get(&named(VALUE, name).ok()?).map(|it| &it[..])
    }

    pub fn set_value(&mut self, name: &[u8], value: Option<&[u8]>) -> Result<(), String> {
        self.set(named(VALUE, name)?, value.map(Vec::from))
    }

    pub fn set_timer(&mut self, name: &[u8], due_us: Option<i64>) -> Result<(), String> {
        let key = named(TIMER, name)?;
        if let Some(old) = self.rows.get(&key).and_then(|it| it.first_chunk()) {
            self.set(due_key(i64::from_be_bytes(*old), TIMER, name), None)?;
        }
        due_us.map_or(Ok(()), |due_us| self.set(due_key(due_us, TIMER, name), Some(Vec::new())))?;
        self.set(key, due_us.map(|it| it.max(0).to_be_bytes().into()))
    }

    /// Events that are due together keep their order.
    pub fn hold(
        &mut self,
        event: &EventBuf,
        publisher: Option<&Publisher>,
        due_us: i64,
    ) -> Result<(), String> {
        let mut alike = self.rows.range(due_key(due_us, VALUE, &[])..due_key(due_us, TIMER, &[]));
        let last = alike.next_back().and_then(|(key, _)| key.last_chunk().copied());
        let (serial, mut row) = (last.map_or(0, |it| u64::from_be_bytes(it) + 1), Vec::new());
        tables::put_publisher(&mut row, publisher);
        event.as_event().write(&mut row);
        self.set(due_key(due_us, VALUE, &serial.to_be_bytes()), Some(row))
    }

    fn first_due(&self) -> Option<(&Vec<u8>, i64)> {
        let (key, _) = self.rows.range(vec![DUE]..).next()?;
        Some((key, i64::from_be_bytes(*key[1..].first_chunk()?)))
    }

    pub fn due_us(&self) -> Option<i64> {
        self.first_due().map(|it| it.1)
    }

    /// Takes out the first that is due by this time, for good.
    pub fn take_due(&mut self, until_us: i64) -> Option<Due> {
        let key = self.first_due().filter(|it| it.1 <= until_us)?.0.clone();
        let (row, (kind, name)) = (self.replace(&key, None)?, key.get(9..)?.split_first()?);
        self.unstaged.insert(key.clone());
        if *kind == TIMER {
            let key = named(TIMER, name).ok()?;
            self.replace(&key, None);
            self.unstaged.insert(key);
            return Some(Due::Timer(name.into()));
        }
        let mut rest = &row[..];
        let publisher = tables::take_publisher(&mut rest)?;
        Some(Due::Event(Event::take(&mut rest)?.into(), publisher))
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn clear(&mut self) {
        self.unstaged.extend(std::mem::take(&mut self.rows).into_keys());
        self.bytes = 0;
    }

    /// Gives whether there were any.
    #[inline]
    pub fn write_changes(&mut self, table: Table, prefix: &[u8], edits: &mut Edits) -> bool {
        let has_changes = !self.unstaged.is_empty();
        while let Some(key) = self.unstaged.pop_first() {
            edits.push(
                table,
                &[prefix, &key].concat(),
                self.rows.get(&key).map_or(Edit::Delete, |it| Edit::Put(it)),
            );
        }
        has_changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The plain twin is two maps, copied before each call.
    #[test]
    fn a_pad_and_its_rows_have_just_what_the_calls_that_ended_well_left() {
        for seed in 0..50 {
            let (mut random, mut pad) = (fastrand::Rng::with_seed(seed), Pad::default());
            let (mut values, mut timers, mut stored) =
                (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
            for _ in 0..40 {
                let before = (values.clone(), timers.clone());
                for _ in 0..random.usize(..6) {
                    let (name, number) = (random.u8(..5), random.bool().then(|| random.u8(..)));
                    if random.bool() {
                        pad.set_value(&[name], number.as_ref().map(std::slice::from_ref)).unwrap();
                        values.insert(name, number);
                    } else {
                        pad.set_timer(&[name], number.map(i64::from)).unwrap();
                        timers.insert(name, number);
                    }
                }
                let (keeps, mut edits) = (random.u8(..4) > 0, Edits::default());
                pad.end_call(keeps);
                if !keeps {
                    (values, timers) = before;
                }
                let until = random.u8(..64);
                let first = timers
                    .iter()
                    .filter_map(|(name, due)| Some(((*due)?, *name)))
                    .min()
                    .filter(|it| it.0 <= until);
                let fired = pad.take_due(until.into()).map(
                    |due| matches!(due, Due::Timer(name) if Some(name[0]) == first.map(|it| it.1)),
                );
                assert_eq!(fired, first.map(|it| timers.remove(&it.1).is_some()), "seed {seed}");
                assert!(
                    values
                        .iter()
                        .all(|(name, value)| pad.value(&[*name]).map(|it| it[0]) == *value)
                );
                pad.write_changes(Table(0), &[], &mut edits);
                for (_, key, edit) in edits.iter() {
                    match edit {
                        Edit::Put(value) => stored.insert(key.to_vec(), value.to_vec()),
                        _ => stored.remove(key),
                    };
                }
                assert_eq!(stored, pad.rows, "seed {seed}");
                assert_eq!(
                    pad.bytes,
                    stored
                        .iter()
                        .map(|(key, value)| ROW_BYTES + key.len() + value.len())
                        .sum::<usize>()
                );
            }
        }
    }
}
