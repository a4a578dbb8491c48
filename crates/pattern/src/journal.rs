//! A run as numbered pages, of which each save adds a few. `docs/storage.md` has their form.
//!
//! A page has the cells that have changed, and the last word on a cell counts. Once most of what has
//! been written is stale, each save also *sweeps*: it writes some unchanged cells again. When that has
//! been through them all, the pages from before it are dropped. So a save costs about what has
//! changed, however many keys there are, and no row of a table is ever needed for a key.

use crate::Run;
use crate::cells::Role;
use crate::lane::Lane;
use std::ops::Range;
use tidings_event::wire::{put_bytes, put_varint, take_bytes, take_varint};

/// Unless one cell is larger. A store gives a row a power of two, so this is a little under one.
const PAGE_BYTES: usize = 63 << 10;
/// A sweep starts once the pages take so many times the memory of their run.
const STALENESS: usize = 3;
/// A sweep writes at least this much with each save, so a small run's takes only one.
const SWEPT_BYTES_MIN: usize = 16 << 10;
/// A larger cell is costly to write whole for each small change.
const LARGE_CELL_BYTES: usize = 16 << 10;

#[derive(Debug, Default)]
pub struct Journal {
    /// The numbers of those that are kept.
    pub pages: Range<u64>,
    bytes: usize,
    sweep: Option<Sweep>,
}

/// Each page says how far it has come, or else frequent restarts would keep it from ever ending.
#[derive(Debug, Clone, Copy)]
struct Sweep {
    first_page: u64,
    /// Of the pages before that.
    stale_bytes: usize,
    next_slot: u32,
}

impl Sweep {
    /// Its numbers, or three zeros for none. A sweep always has some stale bytes.
    fn write(sweep: Option<Self>, out: &mut Vec<u8>) {
        let numbers = sweep.map(|it| [it.first_page, it.stale_bytes as u64, it.next_slot.into()]);
        numbers.unwrap_or_default().into_iter().for_each(|number| put_varint(out, number));
    }

    fn read(input: &mut &[u8]) -> Option<Option<Self>> {
        let first_page = take_varint(input)?;
        let stale_bytes = take_varint(input)?.try_into().ok()?;
        let next_slot = take_varint(input)?.try_into().ok()?;
        Some((stale_bytes > 0).then_some(Self { first_page, stale_bytes, next_slot }))
    }
}

/// One save on its way out.
struct Save<'a, F> {
    journal: &'a mut Journal,
    /// What each of its pages starts with, and the cells of the next.
    head: Vec<u8>,
    cells: Vec<u8>,
    store: F,
}

impl<F: FnMut(u64, Option<&[u8]>)> Save<'_, F> {
    /// Gives the size of what it wrote.
    fn write_cell(&mut self, run: &mut Run, slot: u32) -> usize {
        let (cell, lanes) = run.cells.get_mut(slot);
        let is_free = cell.role == Role::Free;
        if !std::mem::replace(&mut cell.is_written, !is_free) && is_free {
            return 0;
        }
        let (start, page) = (self.cells.len(), &mut self.cells);
        put_varint(page, u64::from(slot) << 2 | cell.role as u64);
        if !is_free {
            page.push(cell.literals);
            put_bytes(page, &cell.texts);
            lanes.iter().for_each(|lane| lane.write(page));
        }
        let bytes = self.cells.len() - start;
        if self.cells.len() > PAGE_BYTES && start > 0 {
            self.turn_page(start);
        }
        bytes
    }

    /// Stores the cells before `end`.
    fn turn_page(&mut self, end: usize) {
        let mut page = Vec::with_capacity(self.head.len() + end + 32);
        page.extend_from_slice(&self.head);
        Sweep::write(self.journal.sweep, &mut page);
        page.extend_from_slice(&self.cells[..end]);
        self.cells.drain(..end);
        (self.store)(self.journal.pages.end, Some(&page));
        self.journal.pages.end += 1;
        self.journal.bytes += page.len();
    }
}

impl Run {
    /// How many cells have changed since it was last saved or read.
    pub fn unsaved(&self) -> usize {
        self.cells.dirty.as_ref().map_or(0, Vec::len)
    }
}

impl Journal {
    /// Reads the next of a run's pages into it, and gives the note that was saved with that page.
    /// `None` if the page is malformed.
    pub fn read<'a>(&mut self, run: &mut Run, number: u64, mut page: &'a [u8]) -> Option<&'a [u8]> {
        self.pages = if self.pages.is_empty() { number } else { self.pages.start }..number + 1;
        self.bytes += page.len();
        let input = &mut page;
        let note = take_bytes(input)?;
        run.clock_us = take_varint(input)? as i64;
        run.resumed_us = take_varint(input)? as i64;
        let counts = run.snags.iter_mut().chain(&mut run.snags_told);
        for count in [&mut run.order, &mut run.outbox.fired].into_iter().chain(counts) {
            *count = take_varint(input)?;
        }
        self.sweep = Sweep::read(input)?;
        while !input.is_empty() {
            let head = take_varint(input)?;
            let slot = u32::try_from(head >> 2).ok()?;
            run.cells.grow_to(slot.checked_add(1)?);
            let (cell, lanes) = run.cells.get_mut(slot);
            cell.role = [Role::Free, Role::Key, Role::Expected, Role::Waiting][head as usize & 3];
            cell.is_written = cell.role != Role::Free;
            if cell.is_written {
                (cell.literals, cell.texts) =
                    (*input.split_off_first()?, take_bytes(input)?.into());
            }
            for lane in lanes {
                *lane = if cell.is_written {
                    Lane::read(input, run.copier.get_mut())?
                } else {
                    Lane::Empty
                };
            }
        }
        Some(note)
    }

    /// Puts in force the pages that have been read, if any. From here on the run notes its changes.
    pub fn open(&self, run: &mut Run) {
        run.cells.index_all();
        run.cells.take_dirty();
    }

    /// Has `store` put some pages and delete others, which must be done all together or not at all,
    /// and with the run's firings so far. Gives how much of it was for very large cells.
    pub fn save(
        &mut self,
        run: &mut Run,
        note: &[u8],
        store: impl FnMut(u64, Option<&[u8]>),
    ) -> usize {
        if self.sweep.is_none() && self.bytes > STALENESS * run.cells.bytes {
            let (first_page, stale_bytes) = (self.pages.end, self.bytes);
            self.sweep = Some(Sweep { first_page, stale_bytes, next_slot: 0 });
        }
        let mut head = Vec::new();
        put_bytes(&mut head, note);
        let numbers = [run.clock_us as u64, run.resumed_us as u64, run.order, run.outbox.fired];
        for number in numbers.into_iter().chain(run.snags).chain(run.snags_told) {
            put_varint(&mut head, number);
        }
        let mut save = Save { journal: self, head, cells: Vec::new(), store };

        let (mut dirty, mut changed_bytes, mut large_bytes) = (run.cells.take_dirty(), 0, 0);
        dirty.sort_unstable();
        for slot in &dirty {
            let bytes = save.write_cell(run, *slot);
            changed_bytes += bytes;
            large_bytes += if bytes > LARGE_CELL_BYTES { bytes } else { 0 };
        }
        let mut sweep = save.journal.sweep.take();
        if let Some(Sweep { next_slot, .. }) = &mut sweep {
            let mut swept_bytes = 0;
            while *next_slot < run.cells.bound() && swept_bytes < changed_bytes + SWEPT_BYTES_MIN {
                if dirty.binary_search(next_slot).is_err() {
                    swept_bytes += 1 + save.write_cell(run, *next_slot);
                }
                *next_slot += 1;
            }
        }
        let done = sweep.take_if(|sweep| sweep.next_slot >= run.cells.bound());
        save.journal.sweep = sweep;
        save.turn_page(save.cells.len());
        if let Some(done) = done {
            (save.journal.pages.start..done.first_page).for_each(|stale| (save.store)(stale, None));
            self.pages.start = done.first_page;
            self.bytes = self.bytes.saturating_sub(done.stale_bytes);
        }
        run.cells.shrink();
        large_bytes
    }
}
