//! One file of a pretend disk: what readers see, what the device has, and what a fault makes of the
//! difference.

use fastrand::Rng;
use std::collections::BTreeSet;
use std::ops::Range;

const SECTOR_BYTES: usize = 512;

#[derive(Debug, Default)]
pub struct PretendFile {
    pub seen: Vec<u8>,
    durable: Vec<u8>,
    /// The sectors that the next sync writes.
    dirty: BTreeSet<usize>,
    /// The least that the length has been since the last sync.
    shortest: usize,
    /// Writes have made it longer since the last sync, so any length on the way may be durable.
    has_grown: bool,
    pub handles: usize,
}

fn sector(number: usize, length: usize) -> Range<usize> {
    (number * SECTOR_BYTES).min(length)..((number + 1) * SECTOR_BYTES).min(length)
}

fn resize(bytes: &mut Vec<u8>, length: usize) {
    // Unlike `Vec::resize`, this is quick in a build that is not optimised.
    bytes.extend_from_slice(&vec![0; length.saturating_sub(bytes.len())]);
    bytes.truncate(length);
}

impl PretendFile {
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let end = offset + bytes.len();
        self.has_grown |= end > self.seen.len();
        self.set_length(end.max(self.seen.len()));
        self.seen[offset..end].copy_from_slice(bytes);
        self.dirty.extend(offset / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES));
    }

    pub fn set_length(&mut self, length: usize) {
        resize(&mut self.seen, length);
        self.shortest = self.shortest.min(length);
    }

    /// Writes the length, and those dirty sectors that `arrives` lets through. Gives the others.
    fn flush(&mut self, mut arrives: impl FnMut() -> bool) -> Vec<Range<usize>> {
        let length = self.seen.len();
        self.durable.truncate(self.shortest);
        resize(&mut self.durable, length);
        (self.shortest, self.has_grown) = (length, false);
        let mut lost = Vec::new();
        for number in std::mem::take(&mut self.dirty) {
            let bytes = sector(number, length);
            if arrives() {
                self.durable[bytes.clone()].copy_from_slice(&self.seen[bytes]);
            } else {
                lost.push(bytes);
            }
        }
        lost
    }

    pub fn sync(&mut self) {
        self.flush(|| true);
    }

    /// As on Linux, the sectors that did not arrive count as clean, so no later sync writes them.
    /// Readers go on seeing them, or don't.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        let (share, evicted) = (rng.u8(..3), rng.bool());
        for bytes in self.flush(|| rng.u8(..2) < share) {
            if evicted {
                self.seen[bytes.clone()].copy_from_slice(&self.durable[bytes]);
            }
        }
    }

    pub fn lose_power(&mut self, rng: &mut Rng) {
        match rng.u8(..4) {
            0 => {}
            1 => self.sync(),
            _ => self.tear(rng),
        }
        self.seen.clone_from(&self.durable);
        self.dirty.clear();
        (self.shortest, self.has_grown, self.handles) = (self.seen.len(), false, 0);
    }

    fn tear(&mut self, rng: &mut Rng) {
        if rng.bool() {
            self.durable.truncate(self.shortest);
        }
        let (old, new) = (self.durable.len(), self.seen.len());
        if new > old {
            let between = if self.has_grown { rng.usize(old..=new) } else { old };
            resize(&mut self.durable, [old, new, new, between][rng.usize(..4)]);
        }
        let with_garbage = rng.bool();
        for &number in &self.dirty {
            let bytes = sector(number, self.durable.len().min(new));
            let (durable, seen) = (&mut self.durable[bytes.clone()], &self.seen[bytes]);
            match rng.u8(..4) {
                0 => {}
                1 if with_garbage => {
                    // Only what was being written over nothing: synced bytes are safe.
                    let used = durable.iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1);
                    let written = durable.iter_mut().zip(seen).skip(used);
                    written.filter(|(_, new)| **new != 0).for_each(|(byte, _)| *byte = rng.u8(..));
                }
                _ => durable.copy_from_slice(seen),
            }
        }
    }

    pub fn flip(&mut self, offset: usize, mask: u8) {
        for bytes in [&mut self.seen, &mut self.durable] {
            if let Some(byte) = bytes.get_mut(offset) {
                *byte ^= mask;
            }
        }
    }
}
