//! The thread that changes the index for live subscriptions. A change waits for publishers that
//! are in mid-batch, so it is kept off the threads that carry events, and all that are waiting are
//! made together.

use crate::commit::{self, Fence, Member};
use crate::group::{GROUPED, Seat};
use crate::outbox::Outbox;
use crate::patterns::{self, Tap};
use crate::session::presence;
use crate::{Core, Selection};
use hashbrown::{HashMap, HashSet};
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::time::Duration;
use tidings_matcher::{Editor, TermId};
use tokio::sync::oneshot;

/// Changes made together.
const GROUP_MAX: usize = 1024;
/// How often the index is asked whether it has anything to tune.
const TUNE_EVERY: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(crate) enum Change {
    Add {
        member: Member,
        selection: Selection,
        /// A version of the same session that ends exactly where this one starts.
        replaces: Option<u32>,
        /// Gets the first sequence that the new version is tested on.
        started: oneshot::Sender<u64>,
    },
    /// Starts the pattern of a version that has been added, or that only reads the past.
    Tap {
        tap: Box<Tap>,
        started: oneshot::Sender<()>,
    },
    Remove(Member),
    /// Removes a member. `ended` gets a sequence before which all its events are, once they are released.
    End {
        member: Member,
        ended: oneshot::Sender<u64>,
    },
    /// Removes all of a session's members, and frees its slot.
    Close {
        slot: u32,
    },
    /// Tells of the end of more subscriptions than a connection's own thread should.
    Left {
        outbox: Arc<Outbox>,
        selections: Vec<Selection>,
    },
}

/// Ends with the last sender.
pub(crate) fn run(core: &Core, receiver: &mpsc::Receiver<Change>) {
    let mut terms = Terms::default();
    loop {
        match receiver.recv_timeout(TUNE_EVERY) {
            Ok(first) => {
                let others = receiver.try_iter().take(GROUP_MAX);
                apply(core, &mut terms, [first].into_iter().chain(others).collect());
                crate::adverts::tell(core);
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        }
        if let moved @ 1.. = core.index.tune() {
            tracing::debug!(moved, "filed subscriptions anew, by what recent events show");
        }
    }
}

fn apply(core: &Core, terms: &mut Terms, group: Vec<Change>) {
    // A node matches events only once they are released, and a client's earlier publishes come before its change.
    let is_in_turn = |it: &Change| matches!(it, Change::Add { .. } | Change::End { .. });
    if core.node().is_some() && group.iter().any(is_in_turn) {
        let barrier = core.commit.lock().barrier();
        _ = commit::wait(core, &barrier);
    }
    core.index.change(|editor| group.iter().for_each(|change| terms.edit(core, editor, change)));

    // Publishers hold their snapshot until they have staged, and the change has waited for the old
    // snapshots. So each event that is staged from now on is matched with what was just added.
    let (mut replaced, mut wakers, mut detached) = (Vec::new(), Vec::new(), Vec::new());
    let mut grouped = Vec::new();
    let (mut left, mut taps, mut tapped) = (Vec::new(), Vec::new(), Vec::new());
    let mut commit = core.commit.lock();
    terms.joined.drain(..).for_each(|seat| seat.start());
    for change in group {
        match change {
            Change::Add { member, replaces, started, selection } => {
                core.node().inspect(|node| node.note_topic(&selection.topic));
                grouped.extend(
                    selection
                        .group
                        .clone()
                        .filter(|_| core.node().is_some())
                        .map(|name| (member, selection, name)),
                );
                if let Some(outbox) = commit.outboxes.get(member.slot).cloned() {
                    let (version, sequence) = (member.version, commit.end.sequence);
                    commit.open.push_fence(Fence { outbox, version, replaces, sequence, started });
                }
                replaced
                    .extend(replaces.map(|version| Change::Remove(Member { version, ..member })));
            }
            Change::End { member, ended } => {
                if let Some(outbox) = commit.outboxes.get(member.slot).cloned() {
                    let (replaces, sequence) = (Some(member.version), commit.end.sequence);
                    // No subscription has the version 0.
                    let fence = Fence { outbox, version: 0, replaces, sequence, started: ended };
                    commit.open.push_fence(fence);
                }
            }
            Change::Tap { tap, started } => {
                taps.push(*tap);
                tapped.push(started);
            }
            Change::Remove(_) => {}
            Change::Close { slot } => detached.push(commit.outboxes.detach(slot)),
            Change::Left { outbox, selections } => left.push((outbox, selections)),
        }
    }
    // Before they have started, so that whoever then asks the hub for its answer comes after this.
    core.node().inspect(|node| {
        grouped
            .iter()
            .for_each(|(member, selection, name)| node.join_group(*member, selection, name))
    });
    if !commit.release_if_free(core, &mut wakers) {
        commit.barrier().hurry();
    }
    drop(commit);
    wakers.into_iter().for_each(Waker::wake);
    if !replaced.is_empty() {
        core.index
            .change(|editor| replaced.iter().for_each(|change| terms.edit(core, editor, change)));
    }
    if !taps.is_empty() || !terms.untapped.is_empty() {
        patterns::steer(core, taps, std::mem::take(&mut terms.untapped));
        tapped.into_iter().for_each(|started| started.send(()).unwrap_or(()));
    }
    for (outbox, selections) in left {
        presence::left(core, &outbox, &selections);
    }
}

#[derive(Default)]
struct Terms {
    /// By slot and version, what is in the index, and whether it is in a group.
    filters: HashMap<u32, HashMap<u32, (TermId, bool)>>,
    /// Of those in groups, the ones that have yet to start.
    joined: Vec<Arc<Seat>>,
    /// By slot, the versions that have patterns. Then those whose patterns are to end.
    tapped: HashMap<u32, HashSet<u32>>,
    untapped: Vec<Member>,
}

fn in_index(member: Member, is_grouped: bool) -> u64 {
    u64::from(member) | if is_grouped { GROUPED } else { 0 }
}

fn remove(
    core: &Core,
    editor: &mut Editor<'_>,
    member: Member,
    (term, is_grouped): (TermId, bool),
) {
    editor.remove(term, in_index(member, is_grouped));
    if is_grouped {
        core.groups.leave(member);
        core.node().inspect(|node| node.leave_group(member));
    }
}

impl Terms {
    fn edit(&mut self, core: &Core, editor: &mut Editor<'_>, change: &Change) {
        match *change {
            Change::Add {
                member,
                selection: Selection { ref topic, ref filter, ref group, .. },
                ..
            } => {
                let term = editor.insert(topic, filter, in_index(member, group.is_some()));
                let own = self.filters.entry(member.slot).or_default();
                own.insert(member.version, (term, group.is_some()));
                self.joined.extend(group.as_ref().map(|name| core.groups.join(member, name)));
            }
            Change::Tap { ref tap, .. } => {
                self.tapped.entry(tap.member.slot).or_default().insert(tap.member.version);
            }
            Change::Remove(member) | Change::End { member, .. } => {
                if self.tapped.get_mut(&member.slot).is_some_and(|own| own.remove(&member.version))
                {
                    self.untapped.push(member);
                }
                if let Some(term) = self
                    .filters
                    .get_mut(&member.slot)
                    .and_then(|terms| terms.remove(&member.version))
                {
                    remove(core, editor, member, term);
                }
            }
            Change::Left { .. } => {}
            Change::Close { slot } => {
                let tapped = self.tapped.remove(&slot).unwrap_or_default();
                self.untapped.extend(tapped.into_iter().map(|version| Member { slot, version }));
                for (version, term) in self.filters.remove(&slot).unwrap_or_default() {
                    remove(core, editor, Member { slot, version }, term);
                }
            }
        }
    }
}
