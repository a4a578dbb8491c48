//! The way of a batch: match it, leave out repeats, append it, and queue it.

mod fanout;
mod keys;

use crate::limits::IDEMPOTENCY_KEY_BYTES_MAX;
use crate::{Core, Error, now_us};
use fanout::Fanout;
use keys::Keys;
use std::cell::RefCell;
use std::sync::Arc;
use tidings_event::{Batch, Invalid, Stamp};
use tidings_store::{Append, Key};

thread_local! {
    static FANOUT: RefCell<Fanout> = RefCell::default();
}

/// The answer to a publish.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Published {
    /// Events in the batch, repeats included.
    pub count: usize,
    /// How many of them were not stored again.
    pub duplicates: usize,
    /// The id and the position of the last event.
    pub last: Option<(String, String)>,
}

impl Published {
    /// Whether it was all published before.
    pub fn is_duplicate(&self) -> bool {
        self.count > 0 && self.duplicates == self.count
    }
}

/// One publish, which takes a second attempt if it turns out to have repeats.
struct Request<'a> {
    key: Option<&'a str>,
    count: usize,
    duplicates: usize,
    /// The id and key of the last event, if it was left out as a repeat.
    repeated_last: Option<(String, Key)>,
}

enum Attempt {
    Done(Published),
    /// The batch without its repeats, to be tried again.
    Without(Batch),
}

pub(crate) fn publish(
    core: &Core,
    mut batch: Batch,
    key: Option<&str>,
) -> Result<Published, Error> {
    if key.is_some_and(|key| key.len() > IDEMPOTENCY_KEY_BYTES_MAX) {
        Err(Invalid::too_many_bytes("the idempotency key", IDEMPOTENCY_KEY_BYTES_MAX))?;
    }
    let mut request = Request { key, count: batch.len(), duplicates: 0, repeated_last: None };
    let published = loop {
        if batch.is_empty() {
            break request.answer(core, None);
        }
        batch.shrink_to_fit();
        match FANOUT.with_borrow_mut(|fanout| request.attempt(core, fanout, batch))? {
            Attempt::Done(published) => break published,
            Attempt::Without(rest) => batch = rest,
        }
    };
    if published.duplicates > 0 {
        core.metrics.duplicates.inc_by(published.duplicates as u64);
    }
    Ok(published)
}

impl Request<'_> {
    /// Repeats are rare and are only known for sure under the lock, so the batch is matched as if
    /// it had none.
    fn attempt(
        &mut self,
        core: &Core,
        fanout: &mut Fanout,
        batch: Batch,
    ) -> Result<Attempt, Error> {
        let keys = Keys::of(&batch, self.key);
        let (number, time_us) = (core.take_numbers(batch.len()), now_us());
        let stamp = Stamp { origin: &core.origin, number, sequence: 0, time_us };
        let last = batch.len() - 1;
        let own_id = batch.event(last).attributes.get("id");
        let last_id = own_id.map_or_else(|| stamp.offset(last as u64).id(), str::to_owned);

        // The snapshot is held until the batch is committed: `changes` relies on that.
        let snapshot = core.index.snapshot();
        fanout.find(&snapshot, &batch, stamp);
        let mut commit = core.commit.lock();
        if commit.is_closed() {
            return Err(Error::Unavailable);
        }
        if let Some(first) = keys.request.and_then(|key| commit.writer.recall(&key, time_us)) {
            let last = first.id.map(|id| (id.into(), core.position(first.sequence)));
            let count = first.count as usize;
            return Ok(Attempt::Done(Published { count, duplicates: count, last }));
        }
        let repeats = keys.repeats(|key| commit.writer.recall(key, time_us).is_some());
        if !repeats.is_empty() {
            drop((commit, snapshot));
            if let Some(key) = repeats.get(&last) {
                self.repeated_last.get_or_insert((last_id, *key));
            }
            self.duplicates += repeats.len();
            let mut rest = Batch::default();
            let kept = batch.iter().enumerate().filter(|(index, _)| !repeats.contains_key(index));
            kept.for_each(|(_, event)| rest.push_trusted(event));
            return Ok(Attempt::Without(rest));
        }

        let keys = keys.with_answers(last, self.count, &last_id);
        let append = Append { batch, origin: Arc::clone(&core.origin), number, time_us, keys };
        let entry = commit.writer.append(append).map_err(|_| Error::Unavailable)?;
        commit.next = entry.end();
        fanout.offer(&commit, &entry, &core.metrics);
        drop((commit, snapshot));
        fanout.wake();

        core.metrics.published.inc_by(entry.batch.len() as u64);
        core.metrics.published_bytes.inc_by(entry.batch.records().len() as u64);
        Ok(Attempt::Done(self.answer(core, Some((last_id, entry.end() - 1)))))
    }

    /// `stored` is the id and sequence of the last event that was stored just now.
    fn answer(&mut self, core: &Core, stored: Option<(String, u64)>) -> Published {
        let first_time =
            |(id, key)| Some((id, core.commit.lock().writer.recall(&key, now_us())?.sequence));
        let last = self.repeated_last.take().and_then(first_time).or(stored);
        let last = last.map(|(id, sequence)| (id, core.position(sequence)));
        Published { count: self.count, duplicates: self.duplicates, last }
    }
}
