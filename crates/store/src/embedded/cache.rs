//! Two bounded caches: the entries that were committed last, and blocks that were decoded.

use super::folder::SegmentId;
use crate::Entry;
use hashbrown::HashMap;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

/// The memory of an entry, with what the allocator adds to its three parts.
pub fn weight(entry: &Entry) -> usize {
    entry.size_bytes() + 64
}

/// Every entry of the log from its first on.
#[derive(Debug, Default)]
pub struct Recent {
    entries: VecDeque<Arc<Entry>>,
    bytes: usize,
}

impl Recent {
    pub fn extend(&mut self, entries: &[Arc<Entry>], bytes_max: usize) {
        for entry in entries {
            self.bytes += weight(entry);
            self.entries.push_back(Arc::clone(entry));
        }
        while self.bytes > bytes_max
            && let Some(oldest) = self.entries.pop_front()
        {
            self.bytes -= weight(&oldest);
        }
    }

    pub fn start(&self) -> u64 {
        self.entries.front().map_or(u64::MAX, |first| first.sequence)
    }

    /// The entries that have events from this sequence on, unless some of them may not be here.
    pub fn from(&self, sequence: u64) -> Option<impl Iterator<Item = &Arc<Entry>>> {
        (self.start() <= sequence).then_some(())?;
        Some(self.entries.range(self.entries.partition_point(|entry| entry.end() <= sequence)..))
    }
}

/// A block's entries, kept or not, and the sequences that damage has taken from it.
#[derive(Debug, Default)]
pub struct Decoded {
    pub entries: Vec<Arc<Entry>>,
    pub lost: Vec<Range<u64>>,
}

/// A segment, and where the block is in it. The log's last block gets a new key as it grows.
pub type BlockKey = (SegmentId, Range<u64>);

/// When it is full, the oldest block goes that has not been used again since its last turn.
#[derive(Debug, Default)]
pub struct Blocks {
    blocks: HashMap<BlockKey, (Arc<Decoded>, bool)>,
    turns: VecDeque<(BlockKey, usize)>,
    bytes: usize,
}

impl Blocks {
    pub fn get(&mut self, key: &BlockKey) -> Option<Arc<Decoded>> {
        let (decoded, is_used) = self.blocks.get_mut(key)?;
        *is_used = true;
        Some(Arc::clone(decoded))
    }

    pub fn insert(&mut self, key: BlockKey, decoded: &Arc<Decoded>, bytes_max: usize) {
        if self.blocks.contains_key(&key) {
            return;
        }
        let bytes = 256 + decoded.entries.iter().map(|entry| weight(entry)).sum::<usize>();
        while self.bytes + bytes > bytes_max
            && let Some((oldest, bytes)) = self.turns.pop_front()
        {
            if self.blocks.get_mut(&oldest).is_some_and(|(_, is_used)| std::mem::take(is_used)) {
                self.turns.push_back((oldest, bytes));
            } else {
                self.blocks.remove(&oldest);
                self.bytes -= bytes;
            }
        }
        self.bytes += bytes;
        self.turns.push_back((key.clone(), bytes));
        self.blocks.insert(key, (Arc::clone(decoded), false));
    }
}
