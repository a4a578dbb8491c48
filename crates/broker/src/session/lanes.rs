//! A session's live events, each priority in a lane of its own: which goes next, and the position
//! that then says how far each has come.

use super::catch_up::{CatchUp, Loss, Seeker};
use crate::outbox::{Queue, Waiting};
use crate::position::Cursors;
use crate::turns::Turns;
use tidings_store::Priority;

/// A subscriber that finds more than this waiting is not keeping up.
const KEEPING_UP_BYTES: usize = 256 << 10;

/// Its events are those of `queue`, then those of `catch_up`, and then those still in the outbox.
#[derive(Debug, Default)]
pub(super) struct Lane {
    priority: Priority,
    pub queue: Queue,
    /// It has its place among the events of `queue`.
    loss: Option<Box<Loss>>,
    catch_up: Option<Box<CatchUp>>,
    /// Where the latest stretch of the backlog started.
    stretch_start: u64,
    /// The first sequence of what was left in the outbox.
    left_from: Option<u64>,
    /// The last sequence that was handed out, or counted for a gap.
    pub done: u64,
}

impl Lane {
    #[inline]
    fn is_ready(&self) -> bool {
        !self.queue.is_empty() || self.loss.is_some()
    }

    /// Nothing before this sequence is waiting, if anything is.
    #[inline]
    fn first(&self) -> Option<u64> {
        let queued = self.queue.first();
        match &self.loss {
            Some(loss) => Some(queued.unwrap_or(u64::MAX).min((loss.place - 1).max(1))),
            None => {
                queued.or_else(|| self.catch_up.as_ref().map(|it| it.first())).or(self.left_from)
            }
        }
    }

    /// Its loss, if that is next.
    #[inline]
    pub fn take_loss(&mut self) -> Option<Box<Loss>> {
        self.loss.take_if(|loss| self.queue.first().is_none_or(|first| first >= loss.place))
    }
}

#[derive(Debug, Default)]
pub(super) struct Lanes {
    /// In the order of the outbox's.
    pub all: Vec<Lane>,
    turns: Turns,
    /// Events are waiting for the subscriber, so priority counts.
    is_pressed: bool,
    /// Nothing overtakes an event before this sequence. A subscription that has had a replay up to
    /// here must get no position with an earlier cursor, from which it would get events again.
    pub in_order_until: u64,
}

/// One lane's turn.
#[derive(Debug, Clone, Copy)]
pub(super) struct Turn {
    pub lane: usize,
    /// Others compete with it, so it is for one event and not a whole parcel.
    pub is_short: bool,
    afterwards: Turns,
}

impl Lanes {
    /// Gives each lane that has run out the next of what waits. Gives whether any has events.
    pub fn collect(&mut self, outbox: &mut [Waiting]) -> bool {
        for waiting in &outbox[self.all.len()..] {
            self.all.reserve_exact(1);
            self.all.push(Lane { priority: waiting.priority, ..Lane::default() });
        }
        let is_busy = self.all.iter().any(|lane| lane.is_ready() || lane.catch_up.is_some());
        let bytes: usize = outbox.iter().map(|waiting| waiting.queue_bytes).sum();
        self.is_pressed = is_busy && (self.is_pressed || bytes > 0)
            || bytes > KEEPING_UP_BYTES
            || outbox.iter().any(|waiting| !waiting.backlog.is_empty());
        for (lane, waiting) in self.all.iter_mut().zip(outbox) {
            if !lane.is_ready() && lane.catch_up.is_none() {
                if !waiting.queue.is_empty() {
                    std::mem::swap(&mut lane.queue, &mut waiting.queue);
                    waiting.queue_bytes = 0;
                } else if let Some(stretch) = waiting.backlog.pop() {
                    lane.stretch_start = stretch.sequences.start;
                    lane.catch_up = Some(CatchUp::new(lane.priority, stretch));
                }
            }
            lane.left_from = waiting.queue.first().or(waiting.backlog.first());
        }
        self.all.iter().any(|lane| lane.first().is_some())
    }

    pub fn is_behind(&self) -> bool {
        self.all.iter().any(|lane| lane.catch_up.is_some())
    }

    /// Takes a step through the log for each lane that needs one.
    pub fn catch_up(&mut self, seeker: &mut Seeker<'_>) {
        for lane in self.all.iter_mut().filter(|lane| !lane.is_ready()) {
            if let Some(catch_up) = &mut lane.catch_up {
                lane.loss = catch_up.step(seeker, &mut lane.queue).map(Box::new);
                lane.catch_up.take_if(|catch_up| catch_up.is_done());
            }
        }
    }

    /// Nothing before this sequence is still to be handed out or counted.
    pub fn oldest(&self) -> u64 {
        let oldest = |lane: &Lane| match lane.loss.is_some() || lane.catch_up.is_some() {
            true => Some(lane.stretch_start),
            false => lane.first(),
        };
        self.all.iter().filter_map(oldest).min().unwrap_or(u64::MAX)
    }

    /// The next turn, unless nothing waits or that lane has yet to get its events.
    #[inline]
    pub fn next(&mut self) -> Option<Turn> {
        let (mut waiting, mut earliest) = ([false; 4], None);
        for (at, lane) in self.all.iter().enumerate() {
            if let Some(first) = lane.first() {
                waiting[lane.priority as usize] = true;
                earliest = Some(earliest.map_or((first, at), |other| (first, at).min(other)));
            }
        }
        let (first, lane) = earliest?;
        let mut turn = Turn { lane, is_short: false, afterwards: Turns::default() };
        let is_contested = waiting.iter().filter(|waits| **waits).count() > 1;
        if is_contested && self.is_pressed && first >= self.in_order_until {
            (turn.afterwards, turn.is_short) = (self.turns, true);
            let priority = turn.afterwards.next(waiting)?;
            turn.lane = self.all.iter().position(|lane| lane.priority == priority)?;
        }
        if self.all[turn.lane].is_ready() {
            return Some(turn);
        }
        // A long search of the log for one priority doesn't hold up the others.
        self.spend(turn);
        None
    }

    #[inline]
    pub fn spend(&mut self, turn: Turn) {
        self.turns = turn.afterwards;
    }

    /// The cursors for the positions of one lane's events from `first` to `last`.
    #[inline]
    pub fn cursors(&self, own: usize, first: u64, last: u64) -> Cursors {
        let mut cursors = Cursors::default();
        for (_, lane) in self.all.iter().enumerate().filter(|(at, _)| *at != own) {
            cursors[lane.priority as usize] = match lane.first() {
                _ if lane.done > first => Some(lane.done),
                Some(waiting) if waiting <= last => Some(lane.done.max(waiting - 1)),
                _ => None,
            };
        }
        cursors
    }
}
