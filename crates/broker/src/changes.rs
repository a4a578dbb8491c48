//! The thread that changes the index for live subscriptions. A change waits for publishers that
//! are in mid-batch, so it is kept off the threads that carry events, and all that are waiting are
//! made together.

use crate::commit::{Fence, Member};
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
    core.index.change(|editor| group.iter().for_each(|change| terms.edit(editor, change)));

    // Publishers hold their snapshot until they have staged, and the change has waited for the old
    // snapshots. So each event that is staged from now on is matched with what was just added.
    let (mut replaced, mut wakers, mut detached) = (Vec::new(), Vec::new(), Vec::new());
    let (mut left, mut taps, mut tapped) = (Vec::new(), Vec::new(), Vec::new());
    let mut commit = core.commit.lock();
    for change in group {
        match change {
            Change::Add { member, replaces, started, .. } => {
                if let Some(outbox) = commit.outboxes.get(member.slot).cloned() {
                    let (version, sequence) = (member.version, commit.end.sequence);
                    commit.open.push_fence(Fence { outbox, version, replaces, sequence, started });
                }
                replaced
                    .extend(replaces.map(|version| Change::Remove(Member { version, ..member })));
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
    if !commit.release_if_free(core, &mut wakers) {
        commit.barrier().hurry();
    }
    drop(commit);
    wakers.into_iter().for_each(Waker::wake);
    if !replaced.is_empty() {
        core.index.change(|editor| replaced.iter().for_each(|change| terms.edit(editor, change)));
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
    /// By slot and version, what is in the index.
    filters: HashMap<u32, HashMap<u32, TermId>>,
    /// By slot, the versions that have patterns. Then those whose patterns are to end.
    tapped: HashMap<u32, HashSet<u32>>,
    untapped: Vec<Member>,
}

impl Terms {
    fn edit(&mut self, editor: &mut Editor<'_>, change: &Change) {
        match *change {
            Change::Add { member, ref selection, .. } => {
                let term = editor.insert(&selection.topic, &selection.filter, member.into());
                self.filters.entry(member.slot).or_default().insert(member.version, term);
            }
            Change::Tap { ref tap, .. } => {
                self.tapped.entry(tap.member.slot).or_default().insert(tap.member.version);
            }
            Change::Remove(member) => {
                if self.tapped.get_mut(&member.slot).is_some_and(|own| own.remove(&member.version))
                {
                    self.untapped.push(member);
                }
                if let Some(term) = self
                    .filters
                    .get_mut(&member.slot)
                    .and_then(|terms| terms.remove(&member.version))
                {
                    editor.remove(term, member.into());
                }
            }
            Change::Left { .. } => {}
            Change::Close { slot } => {
                let tapped = self.tapped.remove(&slot).unwrap_or_default();
                self.untapped.extend(tapped.into_iter().map(|version| Member { slot, version }));
                for (version, term) in self.filters.remove(&slot).unwrap_or_default() {
                    editor.remove(term, Member { slot, version }.into());
                }
            }
        }
    }
}
