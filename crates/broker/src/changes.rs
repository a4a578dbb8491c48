//! The thread that changes the index. A change waits for publishers that are in mid-batch, so it is
//! kept off the threads that carry events, and all that are waiting are made together.

use crate::commit::Member;
use crate::{Core, Selection};
use hashbrown::HashMap;
use std::sync::{Arc, mpsc};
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
    Remove(Member),
    /// Removes all of a session's members, and frees its slot.
    Close {
        slot: u32,
    },
}

/// The thread ends with the last sender.
pub(crate) fn spawn(core: Arc<Core>) -> std::io::Result<mpsc::Sender<Change>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().name("tidings-changes".into()).spawn(move || {
        let mut terms = Terms::default();
        loop {
            match receiver.recv_timeout(TUNE_EVERY) {
                Ok(first) => {
                    let others = receiver.try_iter().take(GROUP_MAX);
                    apply(&core, &mut terms, [first].into_iter().chain(others).collect());
                }
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
            if let moved @ 1.. = core.index.tune() {
                tracing::debug!(moved, "filed subscriptions anew, by what recent events show");
            }
        }
    })?;
    Ok(sender)
}

fn apply(core: &Core, terms: &mut Terms, group: Vec<Change>) {
    core.index.change(|editor| group.iter().for_each(|change| terms.edit(editor, change)));

    // Publishers hold their snapshot until they have committed, and the change has waited for the
    // old snapshots. So each event from `next` on is matched with what was just added.
    let (mut replaced, mut answers, mut detached) = (Vec::new(), Vec::new(), Vec::new());
    let mut commit = core.commit.lock();
    for change in group {
        match change {
            Change::Add { member, replaces, started, .. } => {
                if let Some(outbox) = commit.outbox(member.slot) {
                    outbox.start_counting(member.version, replaces);
                }
                replaced
                    .extend(replaces.map(|version| Change::Remove(Member { version, ..member })));
                answers.push((started, commit.next));
            }
            Change::Remove(_) => {}
            Change::Close { slot } => detached.push(commit.detach(slot)),
        }
    }
    drop(commit);
    for (started, sequence) in answers {
        // A session that has gone meanwhile has sent a `Close`, which removes this too.
        let _ = started.send(sequence);
    }
    if !replaced.is_empty() {
        core.index.change(|editor| replaced.iter().for_each(|change| terms.edit(editor, change)));
    }
}

/// By slot and version, what is in the index.
#[derive(Default)]
struct Terms(HashMap<u32, HashMap<u32, TermId>>);

impl Terms {
    fn edit(&mut self, editor: &mut Editor<'_>, change: &Change) {
        match *change {
            Change::Add { member, ref selection, .. } => {
                let term = editor.insert(&selection.pattern, &selection.filter, member.into());
                self.0.entry(member.slot).or_default().insert(member.version, term);
            }
            Change::Remove(member) => {
                if let Some(term) =
                    self.0.get_mut(&member.slot).and_then(|terms| terms.remove(&member.version))
                {
                    editor.remove(term, member.into());
                }
            }
            Change::Close { slot } => {
                for (version, term) in self.0.remove(&slot).unwrap_or_default() {
                    editor.remove(term, Member { slot, version }.into());
                }
            }
        }
    }
}
