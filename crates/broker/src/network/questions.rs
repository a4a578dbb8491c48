//! Asking other brokers, by notes that may be lost, and answering them.

use super::{edges, trace};
use crate::cluster::{Answer, Question};
use crate::{Core, patterns};
use hashbrown::HashMap;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use tidings_event::wire::{put_bytes, put_varint, take_text, take_varint};
use tidings_routing::{BrokerId, PRIORITIES, Plane};

/// A note's first byte.
pub(super) const OF_EVENT: u8 = 1;
const ANSWER: u8 = 2;
const OF_PART: u8 = 3;
const OF_EDGE: u8 = 4;
const PATIENCE: Duration = Duration::from_secs(3);
/// Other brokers' questions that are worked on at once. More go unanswered.
const ANSWERING_MAX: usize = 4;

type Answers = mpsc::Sender<(BrokerId, Vec<u8>)>;

#[derive(Debug, Default)]
pub(super) struct Questions {
    /// By number.
    open: Mutex<HashMap<u64, Answers>>,
    answering: AtomicUsize,
}

/// Gives the first thing that `read` makes of an answer that comes in time. This blocks.
pub(super) fn ask<T>(
    core: &Core,
    mut brokers: Vec<BrokerId>,
    (kind, text): (u8, &str),
    mut read: impl FnMut(BrokerId, Vec<u8>) -> Option<T>,
) -> Option<T> {
    let (network, number, (sender, answers)) = (&core.network, fastrand::u64(..), mpsc::channel());
    let (mut question, deadline) = (vec![kind], Instant::now() + PATIENCE);
    put_varint(&mut question, number);
    put_bytes(&mut question, text.as_bytes());
    network.questions.open.lock().insert(number, sender);
    brokers.retain(|to| {
        let send = |router: &mut tidings_routing::Router| {
            router.is_reachable(*to).then(|| router.send_note(*to, question.clone().into()))
        };
        network.with_plane(network.plane_of(*to), send).flatten().is_some()
    });
    let next = |_| answers.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
    let found = brokers.iter().map_while(next).find_map(|(from, answer)| read(from, answer));
    network.questions.open.lock().remove(&number);
    found
}

/// This blocks.
pub(crate) fn ask_of_part(core: &Core, broker: BrokerId, question: &str) -> Option<Vec<u8>> {
    match core.node().map(|node| node.enquire(Question::Part(broker.0, question.into()))) {
        None => ask(core, vec![broker], (OF_PART, question), |_, answer| Some(answer)),
        Some(Ok(Answer::Part(answer))) => answer,
        Some(_) => None,
    }
}

/// By priority, how far an edge's former parent has taken its events. This blocks.
pub(super) fn ask_for_marks(
    core: &Core,
    parent: BrokerId,
    edge: BrokerId,
) -> Option<[u64; PRIORITIES]> {
    ask(core, vec![parent], (OF_EDGE, &edge.to_string()), |_, answer| {
        serde_json::from_slice(&answer).ok()?
    })
}

pub(super) fn take_note(core: &Core, from: BrokerId, mut note: &[u8]) -> Option<()> {
    let (questions, kind, number) =
        (&core.network.questions, *note.split_off_first()?, take_varint(&mut note)?);
    if kind == ANSWER {
        return questions.open.lock().get(&number)?.send((from, note.into())).ok();
    }
    let (text, own) = (take_text(&mut note)?.to_owned(), core.itself.upgrade()?);
    let has_room = |count| (count < ANSWERING_MAX).then_some(count + 1);
    questions.answering.fetch_update(Ordering::SeqCst, Ordering::SeqCst, has_room).ok()?;
    tokio::task::spawn_blocking(move || {
        let guest = |label: &str| own.network.intake.lock().remotes.get(&from)?.guest(label);
        let found = match kind {
            OF_EVENT => trace::answer(&own, from, &text).ok(),
            OF_PART => patterns::answer(&own, &text, guest),
            OF_EDGE if own.network.plane_of(from) == Plane::Inner => {
                serde_json::to_vec(&edges::id_of(&text).and_then(|it| edges::hand_over(&own, it)))
                    .ok()
            }
            _ => None,
        };
        if let Some(found) = found {
            let mut answer = vec![ANSWER];
            put_varint(&mut answer, number);
            own.network.with_plane(own.network.plane_of(from), |router| {
                router.send_note(from, [answer, found].concat().into())
            });
        }
        own.network.questions.answering.fetch_sub(1, Ordering::SeqCst);
        // A step may have found the intake taken.
        own.network.ring();
    });
    Some(())
}
