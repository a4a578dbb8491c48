//! The tables file as redb sees it.
//!
//! A *detached* backend keeps what is written in memory. So redb can repair and read a file that
//! must not or can't be changed. A failed write detaches the backend instead of reaching redb, which
//! would refuse to read from then on.

use crate::embedded::folder::File;
use crate::{Damage, Fault};
use parking_lot::{Mutex, RwLock};
use redb::BackendError;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

const PAGE_BYTES: usize = 4096;

/// The checksum of each page that has been read or written, or 0. redb checks its own only as it
/// opens, and these catch what changes after that.
pub type Sums = Arc<Mutex<Vec<u32>>>;

#[derive(Debug)]
pub struct Backend {
    file: File,
    sums: Sums,
    length: AtomicU64,
    /// By number, the pages that were written since it was detached.
    detached: RwLock<Option<BTreeMap<u64, Vec<u8>>>>,
    fault: Mutex<Option<Fault>>,
    has_failed_read: AtomicBool,
}

impl Backend {
    pub fn new(file: File, sums: Sums) -> Result<Arc<Self>, Fault> {
        let (length, detached, fault) = (fitting_length(&file)?.into(), None.into(), None.into());
        Ok(Arc::new(Self { file, sums, length, detached, fault, has_failed_read: false.into() }))
    }

    pub fn detach(&self) {
        self.detached.write().get_or_insert_default();
    }

    pub fn is_detached(&self) -> bool {
        self.detached.read().is_some()
    }

    pub fn has_failed_read(&self) -> bool {
        self.has_failed_read.load(Relaxed)
    }

    pub fn length(&self) -> u64 {
        self.length.load(Relaxed)
    }

    /// Gives the first fault that there has been.
    pub fn check(&self) -> Result<(), Fault> {
        self.fault.lock().clone().map_or(Ok(()), Err)
    }

    pub fn damage(&self, cause: String) -> Damage {
        Damage { file: self.file.path.to_string(), bytes: None, sequences: None, cause }
    }

    /// Whether the file itself was changed.
    fn attempt(&self, change: impl FnOnce(&File) -> Result<(), Fault>) -> bool {
        let failed = |fault: &Fault| {
            self.fault.lock().get_or_insert_with(|| fault.clone());
            self.detach();
        };
        !self.is_detached() && change(&self.file).inspect_err(failed).is_ok()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Fault> {
        let end = offset.saturating_add(out.len() as u64);
        if end > self.length() {
            return Err(Fault::Damaged(self.damage("it has no page where one should be".into())));
        }
        let count = self.file.read_into(offset, out)?;
        out[count..].fill(0);
        let detached = self.detached.read();
        for (number, within, part) in pages(offset, out.len()) {
            match detached.as_ref().and_then(|pages| pages.get(&number)) {
                Some(page) => out[part.clone()].copy_from_slice(&page[within..][..part.len()]),
                // The first page is redb's header, which is written in parts.
                None if part.len() < PAGE_BYTES || number == 0 => {}
                None => self.verify(number, &out[part])?,
            }
        }
        Ok(())
    }

    fn verify(&self, number: u64, page: &[u8]) -> Result<(), Fault> {
        let (sum, sums) = (crc32fast::hash(page), &mut *self.sums.lock());
        let known = slot(sums, number);
        if *known == 0 || *known == sum {
            *known = sum;
            return Ok(());
        }
        let start = number * PAGE_BYTES as u64;
        let damage = self.damage("a page has changed since it was checked".into());
        Err(Fault::Damaged(Damage { bytes: Some(start..start + PAGE_BYTES as u64), ..damage }))
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        if self.attempt(|file| file.write(offset, bytes)) {
            for (number, _, part) in pages(offset, bytes.len()) {
                let sum = if part.len() == PAGE_BYTES { crc32fast::hash(&bytes[part]) } else { 0 };
                *slot(&mut self.sums.lock(), number) = sum;
            }
            return Ok(());
        }
        let mut detached = self.detached.write();
        for (number, within, part) in pages(offset, bytes.len()) {
            let page = detached.get_or_insert_default().entry(number).or_default();
            if page.is_empty() {
                *page = vec![0; PAGE_BYTES];
                self.file.read_into(number * PAGE_BYTES as u64, page)?;
            }
            page[within..][..part.len()].copy_from_slice(&bytes[part]);
        }
        Ok(())
    }

    fn failed_read(&self, fault: Fault) -> BackendError {
        self.has_failed_read.store(true, Relaxed);
        self.fault.lock().get_or_insert_with(|| fault.clone());
        BackendError::Other(Box::new(fault))
    }
}

/// The length to show redb, which refuses a file that has lost or gained a few bytes before it looks
/// at any page. Missing bytes are read as zeros, so the checksums decide whether they mattered.
///
/// The layout in redb's header has no checksum. So it is believed only if it is near the file's
/// length, and whole pages beyond it are kept: redb takes them as free if they are.
pub fn fitting_length(file: &File) -> Result<u64, Fault> {
    let (length, header, page) = (file.length()?, file.read(0..32)?, PAGE_BYTES as u64);
    let Some(&[_, _, _, _, head, data, full, trailing]) = header.as_chunks().0.first_chunk() else {
        return Ok(length);
    };
    let [head, data, full, trailing] =
        [head, data, full, trailing].map(|field| u128::from(u32::from_le_bytes(field)));
    // The header's own page, the full regions, and the last region if it is not full.
    let pages = 1 + full * (head + data) + if trailing > 0 { head + trailing } else { 0 };
    Ok(match u64::try_from(pages * u128::from(page)) {
        Ok(laid_out) if laid_out <= length => length - length % page,
        Ok(laid_out) if laid_out <= 4 * length + (2 << 20) => laid_out,
        _ => length.next_multiple_of(page),
    })
}

fn slot(sums: &mut Vec<u32>, number: u64) -> &mut u32 {
    sums.resize(sums.len().max(number as usize + 1), 0);
    &mut sums[number as usize]
}

/// For each page that some bytes touch: its number, where in it they start, and which they are.
fn pages(offset: u64, length: usize) -> impl Iterator<Item = (u64, usize, std::ops::Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (at, start) = (offset + done as u64, done);
        let within = (at % PAGE_BYTES as u64) as usize;
        done = length.min(done + PAGE_BYTES - within);
        (start < length).then_some((at / PAGE_BYTES as u64, within, start..done))
    })
}

#[derive(Debug)]
pub struct Shared(pub Arc<Backend>);

impl redb::StorageBackend for Shared {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.length())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out).map_err(|fault| self.0.failed_read(fault))
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        if self.0.attempt(|file| file.set_length(length)) {
            self.0.sums.lock().truncate(length as usize / PAGE_BYTES);
        }
        self.0.length.store(length, Relaxed);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.0.attempt(File::sync);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        self.0.write(offset, bytes).map_err(|fault| self.0.failed_read(fault))
    }
}
