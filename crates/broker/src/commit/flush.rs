//! Writing the open group, and then releasing it or, if the store fails, undoing it.

use super::{Commit, Group, Ticket};
use crate::log::VOLATILE;
use crate::publish::Sender;
use crate::{Broker, Core, Error, notice, tables};
use serde_json::json;
use std::task::Waker;
use tidings_store::{Edit, Edits, Fault, Writer};

/// A full disk counts as mended once this much can be written, so that it doesn't flap.
const PROBE_BYTES: usize = 64 << 10;

impl Broker {
    /// Writes and releases all that is staged. This blocks.
    pub fn flush(&self) {
        flush(&self.core);
    }
}

/// Blocks until the ticket is done, and does the writing itself if need be.
pub(crate) fn wait(core: &Core, ticket: &Ticket) -> Result<(), Error> {
    loop {
        if let Some(outcome) = ticket.outcome() {
            return outcome;
        }
        let step = || {
            let mut writer = core.writer.lock();
            if !ticket.is_done() {
                write(core, &mut **writer, false);
            }
        };
        if core.is_alone() { step() } else { crate::cluster::blocking(step) }
    }
}

/// Gives whether somebody already waits for the next.
pub(crate) fn flush(core: &Core) -> bool {
    write(core, &mut **core.writer.lock(), false)
}

/// Tells the store how far the sequences have come, whether or not anything is staged.
pub(crate) fn begin(core: &Core) {
    write(core, &mut **core.writer.lock(), true);
}

fn write(core: &Core, writer: &mut dyn Writer, is_forced: bool) -> bool {
    if let Some(node) = core.node() {
        return super::relay::send(core, node, is_forced);
    }
    let (mut group, end) = {
        let commit = &mut *core.commit.lock();
        if commit.open.is_empty() && !is_forced {
            return false;
        }
        let group = commit.take_open();
        commit.syncing = Some((group.ticket.clone(), group.holds_back));
        (group, commit.end)
    };
    let is_written = is_forced || group.needs_writing();
    if is_written {
        let began = std::time::Instant::now();
        if let Err(fault) = writer.commit_with(&group.entries, &group.deposits, &group.edits, end) {
            undo(core, group, fault);
            return false;
        }
        core.metrics.syncs.inc();
        core.metrics.sync_seconds.inc_by(began.elapsed().as_secs_f64());
        core.states.forget_edited(&group.edits);
        if let Some(hub) = core.hub() {
            hub.edited(&group.edits);
            core.durables.note_removals(&group.edits);
        }
    }
    let mut wakers = Vec::new();
    let is_next_awaited = {
        let commit = &mut *core.commit.lock();
        commit.syncing = None;
        if is_written {
            commit.written = end;
        }
        if group.holds_back {
            group.release(core, end.sequence, &mut commit.inbox, &mut wakers);
            commit.release_if_free(core, &mut wakers);
        }
        commit.open.is_awaited
    };
    core.durables.wake_edited(&group.edits);
    group.ticket.finish(Ok(()));
    wakers.into_iter().for_each(Waker::wake);
    is_next_awaited
}

/// Fails the group, and the one after it, which may have built on it.
fn undo(core: &Core, failed: Group, fault: Fault) {
    let (groups, was_refusing) = {
        let commit = &mut *core.commit.lock();
        let mut groups = [failed, commit.take_open()];
        for group in &mut groups {
            commit.keys.forget(&group.keys);
            group.drop_events();
            group.release(core, commit.end.sequence, &mut commit.inbox, &mut Vec::new());
        }
        commit.syncing = None;
        commit.generation += 1;
        (groups, commit.refusal.replace(fault.clone()).is_some())
    };
    groups.iter().for_each(|group| group.ticket.finish(Err(fault.clone().into())));
    core.metrics.write_failures.inc();
    core.durables.wake_all();
    if !was_refusing && core.hub().is_some() {
        tracing::error!(%fault, "can't write to the database; changes are refused until it takes them again");
    } else if !was_refusing {
        tracing::error!(%fault, "can't write; changes are refused until the disk takes them again");
        let data = json!({"cause": fault.to_string()});
        let sender = Sender { channel: Some(VOLATILE), ..Sender::default() };
        notice::of_disk(core, "tidings.disk.failed", &data, sender);
    }
}

/// While changes are refused, tries whether the store takes them again.
pub(crate) fn probe(core: &Core) {
    let mut writer = core.writer.lock();
    let mut edits = Edits::default();
    let (fault, end, outages) = {
        let commit = core.commit.lock();
        let Some(fault) = commit.refusal.clone() else { return };
        (
            fault,
            commit.end,
            commit.outages.with(commit.written.arrival_us, core.now_us(), &mut edits),
        )
    };
    edits.push(tables::COUNTERS, b"probe", Edit::Put(&vec![0; PROBE_BYTES]));
    edits.push(tables::COUNTERS, b"probe", Edit::Delete);
    if writer.commit(&[], &edits, end).is_ok() {
        {
            let commit = &mut *core.commit.lock();
            (commit.refusal, commit.written, commit.outages) = (None, end, outages);
            commit.generation += 1;
        }
        drop(writer);
        tracing::info!("the disk takes changes again");
        let data = json!({"cause": fault.to_string()});
        notice::of_disk(core, "tidings.disk.recovered", &data, Sender::default());
        core.durables.wake_all();
    }
}

impl Commit {
    pub(super) fn take_open(&mut self) -> Group {
        std::mem::replace(&mut self.open, Group::new(&self.bell))
    }
}
