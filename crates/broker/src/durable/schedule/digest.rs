//! Gathering events, and making one of them.
//!
//! An open digest has copies of its events, since it may outlast their channel's retention. They are
//! whole, and are checked against the owner's grants as the digest is made.

use super::fields::Gathering;
use super::key::{By, Print};
use super::sheet::{NEVER, Sheet};
use super::sort::{Candidate, Latest, Sorter};
use super::{DigestFields, Names};
use crate::access::Sight;
use crate::durable::letters::copy_for;
use crate::durable::row::{Mark, Shelf};
use crate::durable::shape::shaped;
use crate::limits::DIGEST_BYTES_MAX;
use crate::log::FIRINGS;
use crate::tables::{self, QUEUES};
use crate::{Core, Error, units};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use tidings_event::body::Document;
use tidings_event::cloudevents::Writer;
use tidings_event::limits::DEPTH_MAX;
use tidings_event::wire::{put_varint, take_varint};
use tidings_event::{Batch, Event, EventBuf, Publisher, Stamp, View, json};
use tidings_pattern::TRAIL;
use tidings_store::{Entry, Priority};

const TYPE: &str = "tidings.digest";
/// The levels of a digest's body above an event's `data`.
const LEVELS_ABOVE: usize = 3;

/// A key's open digest.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Open {
    serial: u64,
    count: u32,
    /// Of its events as JSON.
    bytes: usize,
    /// The sequence of the event that it got last.
    last: u64,
    /// As it was when the digest began.
    by: Names,
}

impl Open {
    fn take_out(&mut self, bytes: usize) {
        (self.count, self.bytes) = (self.count.saturating_sub(1), self.bytes.saturating_sub(bytes));
    }
}

/// The row of one event of an open digest.
struct Held<'a> {
    due_us: i64,
    expires_us: i64,
    lane: u8,
    is_firing: bool,
    suppressed: u32,
    /// As JSON.
    bytes: usize,
    event: Event<'a>,
}

impl<'a> Held<'a> {
    fn key(id: u64, serial: u64, sequence: u64) -> Vec<u8> {
        Shelf::Held.key(id, &[&serial.to_be_bytes(), &sequence.to_be_bytes()])
    }

    fn write(&self) -> Vec<u8> {
        let mut row = vec![self.lane, self.is_firing.into()];
        let numbers =
            [self.due_us as u64, self.expires_us as u64, self.suppressed.into(), self.bytes as u64];
        numbers.into_iter().for_each(|number| put_varint(&mut row, number));
        self.event.write(&mut row);
        row
    }

    fn read(row: &'a [u8]) -> Result<Self, Error> {
        let read = |row: &'a [u8]| {
            let (&[lane, is_firing], mut rest) = row.split_first_chunk()?;
            let [due_us, expires_us, suppressed, bytes] = [(); 4].map(|()| take_varint(&mut rest));
            Some(Self {
                due_us: due_us? as i64,
                expires_us: expires_us? as i64,
                lane,
                is_firing: is_firing != 0,
                suppressed: suppressed? as u32,
                bytes: bytes? as usize,
                event: Event::take(&mut rest)?,
            })
        };
        read(row).ok_or_else(|| tables::malformed(QUEUES))
    }
}

/// Each digest is an entry of its own.
pub(crate) fn is_digest(entry: &Entry) -> bool {
    entry.terms.channel == FIRINGS && entry.batch.event(0).attributes.get("type") == Some(TYPE)
}

/// `created_us` and `id` are the subscription's.
pub(crate) fn id_of_digest(created_us: i64, id: u64, serial: u64) -> String {
    format!("digest-{created_us:x}-{id}-{serial}")
}

/// If an event's digest is still open, when that is due, unless only its count ends it.
pub(crate) fn held_until(
    core: &Core,
    id: u64,
    serial: u64,
    sequence: u64,
) -> Result<Option<Option<i64>>, Error> {
    let row = core.tables.get(QUEUES, &Held::key(id, serial, sequence))?;
    row.map(|row| Ok(Some(Held::read(&row)?.due_us).filter(|it| *it != NEVER))).transpose()
}

/// When a subscription's next digest is due after this time, if that is known.
pub(crate) fn next_digest_us(
    core: &Core,
    id: u64,
    fields: &DigestFields,
    after_us: i64,
) -> Result<Option<i64>, Error> {
    /// Keys of other stages may be due first.
    const KEYS_MAX: usize = 256;
    let rule = Gathering::read(fields)?;
    if rule.goes_by_calendar() {
        return Ok(Some(rule.due_us(after_us)));
    }
    let due = Sheet::new(&*core.tables, id, 0).first_due(KEYS_MAX)?;
    Ok(due.into_iter().find(|it| it.0 > after_us && it.1 == Shelf::Digests).map(|it| it.0))
}

impl Sorter<'_, '_> {
    /// A copy has all else of its stamp among its attributes.
    fn stamp<'s>(core: &'s Core, sequence: u64) -> Stamp<'s> {
        Stamp { sequence, ..core.stamp_of(None) }
    }

    /// Puts an event into its key's digest, and gives that key and the digest's serial. `None` if the
    /// event would not fit any digest.
    pub fn hold(
        &mut self,
        rule: &Gathering,
        one: &Candidate<'_>,
    ) -> Result<Option<(Print, u64)>, Error> {
        let Candidate { lane, sequence, entry, index, is_firing, suppressed, .. } = *one;
        let event = entry.batch.event(index);
        let (mut copy, mut text) = (copy_for(event.topic, entry, index), Vec::new());
        let publisher = Publisher::of(&event, Some(entry.stamp()));
        for (name, value) in Publisher::ATTRIBUTES.into_iter().zip(publisher) {
            value.into_iter().for_each(|value| copy.attributes.set_text(name, value));
        }
        let stamp = Self::stamp(self.visit.core, sequence);
        Writer::default().write(&copy.as_event(), &stamp, &mut text);
        let bytes = text.len();
        if bytes > DIGEST_BYTES_MAX || json::is_deeper(event.body, DEPTH_MAX - LEVELS_ABOVE) {
            return Ok(None);
        }
        // An event that was being synced as a calendar's digest went is not due at that same time.
        let now_us = entry.arrival_us.max(self.visit.front.progress.closed_us);
        let (print, _) = rule.by.print(one.view, is_firing);
        let mut old = self.sheet.get::<Open>(Shelf::Digests, &print)?;
        if let Some((due_us, mut open)) = old.take_if(|(_, open)| open.last >= sequence) {
            self.take_out_rewound(&mut open, sequence)?;
            if open.count == 0 {
                self.sheet.remove((Shelf::Digests, &print), due_us);
            }
            old = (open.count > 0).then_some((due_us, open));
        }
        let is_over = |(due_us, open): &mut (i64, Open)| {
            *due_us <= entry.arrival_us || open.bytes + bytes > DIGEST_BYTES_MAX
        };
        if let Some((due_us, open)) = old.take_if(is_over) {
            self.close(&print, Some(due_us), &open, due_us.min(now_us))?;
        }
        let old_us = old.as_ref().map(|(due_us, _)| *due_us);
        let (due_us, mut open) = old.unwrap_or_else(|| {
            let serial = &mut self.visit.front.progress.digests;
            *serial += 1;
            (
                rule.due_us(now_us),
                Open { serial: *serial, count: 0, bytes: 0, last: 0, by: rule.by.names() },
            )
        });
        (open.count, open.bytes, open.last) = (open.count + 1, open.bytes + bytes, sequence);
        let (expires_us, event) = (entry.terms.expires_us.unwrap_or(NEVER), copy.as_event());
        let held = Held { due_us, expires_us, lane, is_firing, suppressed, bytes, event };
        let (serial, key) = (open.serial, Held::key(self.sheet.id, open.serial, sequence));
        self.visit.front.progress.held += 1;
        self.sheet.set_row(key, Some(held.write()));
        self.visit.settle_with(lane, sequence, Mark::Digested, serial)?;
        if open.count >= rule.most || old_us.is_none() && !self.has_room() {
            self.close(&print, old_us, &open, now_us)?;
        } else {
            self.sheet.set((Shelf::Digests, &print), old_us, Some((due_us, open)));
        }
        Ok(Some((print, serial)))
    }

    /// Takes out the events from `first` on that a rewind is about to bring again.
    fn take_out_rewound(&mut self, open: &mut Open, first: u64) -> Result<(), Error> {
        let (from, until) = (
            Held::key(self.sheet.id, open.serial, first),
            Held::key(self.sheet.id, open.serial + 1, 0),
        );
        for (key, row) in self.sheet.rows(from, until, usize::MAX)? {
            let (held, sequence) =
                (Held::read(&row)?, key.last_chunk().copied().map_or(0, u64::from_be_bytes));
            if sequence == first || self.visit.is_pending(held.lane, sequence)? {
                open.take_out(held.bytes);
                self.remove_held(key);
            }
        }
        Ok(())
    }

    fn remove_held(&mut self, key: Vec<u8>) {
        self.sheet.set_row(key, None);
        let held = &mut self.visit.front.progress.held;
        *held = held.saturating_sub(1);
    }

    pub fn is_held(&self, serial: u64, sequence: u64) -> Result<bool, Error> {
        Ok(self.sheet.row(&Held::key(self.sheet.id, serial, sequence))?.is_some())
    }

    /// Takes an event out of its open digest, for a later one of its key, unless that came too late.
    pub fn release(
        &mut self,
        (print, serial): (Print, u64),
        &Latest { lane, sequence, .. }: &Latest,
        arrival_us: i64,
    ) -> Result<(), Error> {
        let key = Held::key(self.sheet.id, serial, sequence);
        let found = self.sheet.row(&key)?.zip(self.sheet.get::<Open>(Shelf::Digests, &print)?);
        let (row, (due_us, mut open)) = found.ok_or_else(|| tables::malformed(QUEUES))?;
        if due_us <= arrival_us {
            return Ok(());
        }
        open.take_out(Held::read(&row)?.bytes);
        self.remove_held(key);
        self.sheet.set((Shelf::Digests, &print), Some(due_us), Some((due_us, open)));
        self.visit.mark(lane, sequence, Mark::Superseded);
        self.visit.front.progress.superseded += 1;
        Ok(())
    }

    /// Queues the digest as one event, unless none of its events is left. `old_us` is when its key was
    /// due, if that is remembered.
    pub fn close(
        &mut self,
        print: &Print,
        old_us: Option<i64>,
        open: &Open,
        time_us: i64,
    ) -> Result<(), Error> {
        let (core, id, settings) =
            (self.visit.core, self.sheet.id, Arc::clone(&self.visit.settings));
        old_us.into_iter().for_each(|old_us| self.sheet.remove((Shelf::Digests, print), old_us));
        let (from, until) = (Held::key(id, open.serial, 0), Held::key(id, open.serial + 1, 0));
        let (mut digest, mut writer) = (EventBuf::default(), Writer::default());
        let (mut highest, mut trail) = (0, String::new());
        for (key, row) in self.sheet.rows(from, until, usize::MAX)? {
            let sequence = key.last_chunk().copied().map_or(0, u64::from_be_bytes);
            let (held, stamp) = (Held::read(&row)?, Self::stamp(core, sequence));
            self.remove_held(key);
            self.bytes += held.bytes;
            let progress = &mut self.visit.front.progress;
            let sight = match held.is_firing {
                true if sequence < settings.withheld_before => Sight::Nothing,
                true => Sight::Whole,
                false => self.owner.see(&held.event, stamp),
            };
            let event = match &sight {
                Sight::Nothing => {
                    progress.withheld += 1;
                    continue;
                }
                _ if held.expires_us < self.visit.transaction.time_us => {
                    progress.expired += 1;
                    continue;
                }
                Sight::Whole => held.event,
                Sight::Part(part) => part.as_event(),
            };
            self.visit.front.progress.digested += 1;
            if digest.body.is_empty() {
                let mut document = Document::default();
                let view = View::new(event, Some(stamp), document.read(&event, None));
                digest.body.extend_from_slice(br#"{"key":"#);
                By::read("by", Some(&open.by))?.write_json(&view, held.is_firing, &mut digest.body);
                digest.body.extend_from_slice(br#","events":["#);
            } else {
                digest.body.push(b',');
            }
            let pick = settings.rules.pick.as_ref().filter(|_| !held.is_firing);
            let changed = shaped(event, pick, held.suppressed);
            let shown = changed.as_ref().map_or(event, EventBuf::as_event);
            writer.write(&shown, &stamp, &mut digest.body);
            event.topic.clone_into(&mut digest.topic);
            highest = highest.max(held.lane);
            // With the longest trail, a cycle is seen even if it goes through a digest.
            if let Some(longer) = event.attributes.get(TRAIL).filter(|it| it.len() > trail.len()) {
                trail = longer.into();
            }
        }
        if digest.body.is_empty() {
            return Ok(());
        }
        digest.body.extend_from_slice(b"]}");
        digest.implied_json = true;
        for (name, value) in [
            ("id", &*id_of_digest(settings.created_us, id, open.serial)),
            ("type", TYPE),
            ("time", &units::time_text(time_us)),
            ("subscription", self.visit.queue.name.name()),
            (TRAIL, &trail),
        ] {
            if !value.is_empty() {
                digest.attributes.add_text(name, value);
            }
        }
        let priority = Priority::ALL.get(usize::from(highest)).copied().unwrap_or_default();
        self.visit.transaction.add_firings(Batch::of(digest.as_event()), id, priority);
        core.metrics.digests.inc();
        Ok(())
    }
}
