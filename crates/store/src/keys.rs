//! The idempotency keys of recent appends, within a time and a size.

use crate::{Answer, Key, Retention};
use hashbrown::HashMap;
use std::collections::VecDeque;

/// About what a key takes in the map and in the queue, with their spare room.
const KEY_BYTES: usize = 128;

#[derive(Debug, Default)]
pub(crate) struct Keys {
    /// With the time of each one's arrival.
    answers: HashMap<Key, (i64, Answer)>,
    /// Oldest first.
    order: VecDeque<Key>,
    bytes: usize,
    pub evicted: u64,
}

fn size_bytes(answer: &Answer) -> usize {
    KEY_BYTES + answer.id.as_deref().map_or(0, str::len)
}

impl Keys {
    pub fn len(&self) -> usize {
        self.answers.len()
    }

    pub fn recall(&self, key: &Key, now_us: i64, retention: &Retention) -> Option<Answer> {
        let (arrival_us, answer) = self.answers.get(key)?;
        (!Retention::outlived(retention.key_age, *arrival_us, now_us)).then(|| answer.clone())
    }

    /// Forgets what is too old, and then adds `keys`.
    pub fn add(
        &mut self,
        keys: impl Iterator<Item = (Key, Answer)>,
        now_us: i64,
        retention: &Retention,
    ) {
        while let Some((arrival_us, _)) = self.order.front().and_then(|key| self.answers.get(key))
            && Retention::outlived(retention.key_age, *arrival_us, now_us)
        {
            self.forget_oldest();
        }
        for (key, answer) in keys {
            let bytes = size_bytes(&answer);
            if self.answers.try_insert(key, (now_us, answer)).is_ok() {
                self.order.push_back(key);
                self.bytes += bytes;
            }
            while self.bytes > retention.key_bytes {
                self.forget_oldest();
                self.evicted += 1;
            }
        }
    }

    fn forget_oldest(&mut self) {
        let oldest = self.order.pop_front().and_then(|key| self.answers.remove(&key));
        self.bytes -= oldest.map_or(0, |(_, answer)| size_bytes(&answer));
    }
}
