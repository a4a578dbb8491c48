//! On a node, what takes the place of staging and writing: proposals that go to the hub, a group at a time.

use super::{Commit, Ticket};
use crate::cluster::shards::Cursor;
use crate::cluster::{Announcement, Node, Offer, Placed, Unanswered};
use crate::transaction::{Staged, Transaction};
use crate::{Core, Error};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;
use tidings_store::{Edits, Fault};

/// While there is no hub, proposals wait so long for the next before they are refused.
const GRACE_US: i64 = 4_000_000;
const CURSOR_EVERY_US: i64 = 1_000_000;

#[derive(Debug)]
struct Waiting {
    /// `None` if it has only edits, to which more may be added.
    proposal: Option<Offer>,
    edits: Edits,
    /// It builds on what this session has staged, and so is void in another.
    is_bound: bool,
    ticket: Ticket,
    placed: Arc<OnceLock<Placed>>,
}

#[derive(Debug, Default)]
pub(super) struct Relay {
    waiting: Vec<Waiting>,
    /// The first sequence whose marks are among those, and among those that are on their way.
    marked_from: [Option<u64>; 2],
    /// Subscriptions for which the hub has queued events, and that are woken once all earlier marks are written.
    queued: Vec<u64>,
    /// On the steady clock.
    lost_us: i64,
    /// What the cursor's row last said, and when.
    cursor: (u64, i64),
}

impl Commit {
    fn enlist(&mut self, proposal: Option<Offer>, edits: &Edits, is_bound: bool) -> &Waiting {
        let waiting = &mut self.relay.waiting;
        if proposal.is_some()
            || waiting
                .last()
                .is_none_or(|last| last.proposal.is_some() || last.is_bound != is_bound)
        {
            waiting.push(Waiting {
                proposal,
                edits: Edits::default(),
                is_bound,
                ticket: Ticket::new(&self.bell),
                placed: Arc::default(),
            });
        }
        let last = waiting.len() - 1;
        waiting[last].edits.extend(edits);
        &waiting[last]
    }

    pub(super) fn has_proposals(&self) -> bool {
        !self.relay.waiting.is_empty()
    }

    /// Takes the marks of the entry at this sequence. The hub may have queued it for its producer too.
    pub fn note_marks(&mut self, marks: &Edits, sequence: u64, producer: Option<u64>) {
        self.relay.queued.extend(producer);
        if !marks.is_empty() && !self.is_refusing() {
            self.relay.marked_from[0].get_or_insert(sequence);
            self.enlist(None, marks, true).ticket.hurry();
        }
    }

    /// Releases what has been matched, which is all that comes before the sequence.
    pub fn follow_until(&mut self, core: &Core, sequence: u64, wakers: &mut Vec<Waker>) {
        self.end.sequence = self.end.sequence.max(sequence);
        self.open.entries.drain(..).for_each(|entry| core.log.keep_recent(entry));
        self.open.release(core, self.end.sequence, &mut self.inbox, wakers);
        self.note_written();
        if !self.relay.queued.is_empty() {
            self.open.ticket().hurry();
        }
    }

    /// Releases a deposit that no subscription of this node's is on.
    pub fn pass_over(&mut self, core: &Core, announced: &Announcement, wakers: &mut Vec<Waker>) {
        self.end.arrival_us = self.end.arrival_us.max(announced.arrival_us);
        core.log.skip_recent(announced.end());
        self.open.push_unseen(announced.clone(), None);
        self.follow_until(core, announced.end(), wakers);
    }

    fn note_written(&mut self) {
        let [waiting, sent] = self.relay.marked_from;
        self.written.sequence = sent.or(waiting).unwrap_or(self.end.sequence);
    }

    pub fn follow_time(&mut self, time_us: i64) {
        self.end.arrival_us = self.end.arrival_us.max(time_us);
        self.inbox.move_to(time_us);
    }
}

pub(crate) fn propose(transaction: &mut Transaction<'_>) -> Result<Staged, Error> {
    let (core, generation, is_draft) =
        (transaction.core, transaction.generation, transaction.is_draft);
    let proposal = (transaction.has_events() || transaction.keys.is_some() || is_draft)
        .then(|| Offer::of(transaction));
    let commit = &mut *core.commit.lock();
    let may_wait = generation.is_none()
        && !commit.is_closed
        && core.clock.steady_us() < commit.relay.lost_us + GRACE_US;
    if !may_wait {
        commit.check_writable(generation)?;
    }
    if proposal.is_none() && transaction.edits.is_empty() {
        return Ok(Staged {
            ticket: if transaction.is_idle { Ticket::default() } else { commit.barrier() },
            ..Staged::default()
        });
    }
    let Waiting { ticket, placed, .. } =
        commit.enlist(proposal, &transaction.edits, generation.is_some());
    if is_draft {
        ticket.hurry();
    }
    Ok(Staged {
        ticket: ticket.clone(),
        is_wanted: true,
        later: Some(Arc::clone(placed)),
        ..Staged::default()
    })
}

/// A session has begun.
pub(crate) fn resume(core: &Core) {
    let commit = &mut *core.commit.lock();
    (commit.refusal, commit.generation) = (None, commit.generation + 1);
    commit.open.ticket().hurry();
}

/// A session has ended, and all that was worked out in it is void.
pub(crate) fn suspend(core: &Core) {
    let commit = &mut *core.commit.lock();
    commit.refusal = Some(lost());
    (commit.generation, commit.relay.lost_us, commit.relay.marked_from) =
        (commit.generation + 1, core.clock.steady_us(), [None; 2]);
    commit
        .relay
        .waiting
        .extract_if(.., |it| it.is_bound)
        .for_each(|it| it.ticket.finish(Err(lost().into())));
}

pub(super) fn lost() -> Fault {
    Fault::Unreachable(Error::from(Unanswered::NotTaken).to_string())
}

/// As `flush::write`. With `is_forced`, the cursor is written even if nothing else is.
pub(super) fn send(core: &Core, node: &Node, is_forced: bool) -> bool {
    let (steady_us, mut commit) = (core.clock.steady_us(), core.commit.lock());
    if commit.is_refusing() {
        let is_over = commit.is_closed || steady_us >= commit.relay.lost_us + GRACE_US;
        let overdue = if is_over { std::mem::take(&mut commit.relay.waiting) } else { Vec::new() };
        overdue
            .into_iter()
            .map(|it| it.ticket)
            .chain([commit.take_open().ticket])
            .for_each(|it| it.finish(Err(lost().into())));
        drop(commit);
        // Whoever waits for a proposal comes straight back.
        std::thread::sleep(Duration::from_millis(5));
        return false;
    }
    let (held, end, (last, last_us)) = (node.held(), commit.end.sequence, commit.relay.cursor);
    let is_due = commit.has_proposals() && commit.relay.waiting.iter().any(|it| it.is_bound)
        || steady_us >= last_us + CURSOR_EVERY_US;
    if !held.is_empty() && (is_forced || is_due && end > last) {
        let mut edits = Edits::default();
        Cursor::Matched.put(held, end, &mut edits);
        commit.enlist(None, &edits, true);
        commit.relay.cursor = (end, steady_us);
    }
    if !commit.has_proposals() && commit.open.is_empty() {
        return false;
    }
    let (group, generation, relay) = (commit.take_open(), commit.generation, &mut commit.relay);
    let (mut all, queued) = (std::mem::take(&mut relay.waiting), std::mem::take(&mut relay.queued));
    relay.marked_from = [None, relay.marked_from[0]];
    commit.syncing = Some((group.ticket.clone(), false));
    drop(commit);

    let of_edits = |it: &Waiting| it.proposal.is_none().then(|| Offer::of_edits(&it.edits));
    let (others, mut outcomes) = (Vec::from_iter(all.iter().map(of_edits)), Vec::new());
    let offers =
        all.iter().zip(&others).filter_map(|(it, other)| it.proposal.as_ref().or(other.as_ref()));
    let placed = node.place(core, &Vec::from_iter(offers), &mut outcomes);
    let mut commit = core.commit.lock();
    commit.syncing = None;
    if let Err(unanswered) = placed {
        let (again, failed): (Vec<_>, Vec<_>) = all
            .drain(outcomes.len()..)
            .partition(|it| unanswered == Unanswered::NotTaken && !it.is_bound);
        commit.relay.waiting.splice(..0, again);
        drop(commit);
        node.give_up();
        answer(core, all, outcomes);
        failed
            .into_iter()
            .map(|it| it.ticket)
            .chain([group.ticket])
            .for_each(|it| it.finish(Err(unanswered.into())));
        return false;
    }
    if commit.generation == generation {
        commit.relay.marked_from[1] = None;
        commit.note_written();
    }
    let has_more = commit.has_proposals()
        && commit.relay.waiting.iter().any(|it| it.proposal.is_some())
        || commit.relay.marked_from[0].is_some()
        || commit.open.is_awaited;
    drop(commit);
    core.metrics.syncs.inc_by((!all.is_empty()).into());
    core.durables.wake_queued(queued);
    answer(core, all, outcomes);
    group.ticket.finish(Ok(()));
    has_more
}

fn answer(core: &Core, all: Vec<Waiting>, outcomes: Vec<Result<Placed, Error>>) {
    for (waiting, outcome) in all.into_iter().zip(outcomes) {
        core.durables.wake_edited(&waiting.edits);
        waiting.ticket.finish(outcome.map(|placed| _ = waiting.placed.set(placed)));
    }
}
