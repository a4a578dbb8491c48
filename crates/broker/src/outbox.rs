//! Where publishers leave events for one session. They never wait here: once the queue is full, they
//! only count what the session is owed, until it has caught up from the log.

use crate::backlog::{Backlog, Counts};
use crate::limits::QUEUE_BYTES_MAX;
use crate::parcel::{Hit, Parcel};
use hashbrown::HashSet;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

/// Parcels in order, and their hits.
#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// Each with where its hits are.
    pub parcels: VecDeque<(Arc<Parcel>, Range<usize>)>,
    pub hits: Vec<Hit>,
}

impl Queue {
    pub fn push(&mut self, parcel: Arc<Parcel>, hits: &[Hit]) {
        if self.parcels.is_empty() {
            self.hits.clear();
        }
        let start = self.hits.len();
        self.hits.extend_from_slice(hits);
        self.parcels.push_back((parcel, start..self.hits.len()));
    }

    /// Gives back the room of a burst, so that an idle session is small.
    pub fn shrink(&mut self) {
        const IDLE_HITS_MAX: usize = 1024;
        if self.parcels.is_empty() && self.hits.capacity() > IDLE_HITS_MAX {
            *self = Self::default();
        }
    }
}

#[derive(Debug, Default)]
struct State {
    queue: Queue,
    queue_bytes: usize,
    /// What comes after the queue. While there is any, nothing joins the queue.
    backlog: Backlog,
    /// The versions that have started and not ended, whose events a backlog counts.
    counted: HashSet<u32>,
    waker: Option<Waker>,
    closed: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Outbox(Mutex<State>);

/// What a session has to do next.
#[derive(Debug)]
pub(crate) enum Next {
    /// Hand out the queue that it was just given.
    Queue,
    /// Find its events among these sequences of the log.
    Log(Range<u64>),
    Wait,
    End,
}

impl Outbox {
    /// Takes the session's part of a parcel: `hits`, and `unlisted` ones that were only counted.
    /// Gives the session's waker, and whether this is what made it fall behind.
    pub fn offer(
        &self,
        parcel: &Arc<Parcel>,
        offset_bytes: u64,
        hits: &[Hit],
        unlisted: &Counts,
    ) -> (Option<Waker>, bool) {
        let state = &mut *self.0.lock();
        let bytes = parcel.size_bytes() + size_of_val(hits);
        // The log holds the latest batch anyway, so an empty queue can take one of any size.
        let needed =
            if state.queue_bytes == 0 { size_of_val(hits) } else { state.queue_bytes + bytes };
        let was_behind = !state.backlog.is_empty();
        let fits = !was_behind && unlisted.is_empty() && needed <= QUEUE_BYTES_MAX;
        if fits {
            state.queue.push(Arc::clone(parcel), hits);
            state.queue_bytes += bytes;
        } else {
            let listed = hits.iter().map(|hit| (hit.version, 1));
            let all = listed.chain(unlisted.iter().map(|(version, count)| (*version, *count)));
            state.backlog.add(
                &parcel.entry,
                offset_bytes,
                all.filter(|(version, _)| state.counted.contains(version)),
            );
        }
        (state.waker.take(), !fits && !was_behind)
    }

    /// Swaps the queue for `drained` if there is anything in it. With nothing to do, `waker` is kept.
    pub fn next(&self, drained: &mut Queue, waker: &Waker) -> Next {
        let state = &mut *self.0.lock();
        if !state.queue.parcels.is_empty() {
            std::mem::swap(&mut state.queue, drained);
            state.queue_bytes = 0;
            Next::Queue
        } else if let Some(sequences) = state.backlog.front() {
            Next::Log(sequences)
        } else if state.closed {
            Next::End
        } else {
            state.waker = Some(waker.clone());
            state.queue.shrink();
            Next::Wait
        }
    }

    pub fn with_backlog<T>(&self, change: impl FnOnce(&mut Backlog) -> T) -> T {
        change(&mut self.0.lock().backlog)
    }

    /// Called under the commit lock, so that it falls between two batches.
    pub fn start_counting(&self, version: u32, instead_of: Option<u32>) {
        let counted = &mut self.0.lock().counted;
        counted.insert(version);
        instead_of.map(|old| counted.remove(&old));
    }

    pub fn stop_counting(&self, version: u32) {
        self.0.lock().counted.remove(&version);
    }

    pub fn close(&self) {
        let mut state = self.0.lock();
        state.closed = true;
        state.waker.take().into_iter().for_each(Waker::wake);
    }
}
