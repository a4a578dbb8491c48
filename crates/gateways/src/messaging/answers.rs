//! Answers that wait for their syncs, in the order of their requests.

use super::socket::Socket;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use std::collections::VecDeque;
use std::task::{Context, Poll};
use tidings_broker::{Error, Ticket};

/// With this much waiting for a sync, the client's requests are left unread.
const WAITING_BYTES_MAX: usize = 8 << 20;

/// What follows from some requests.
#[derive(Debug, Default)]
pub struct Answer {
    pub ticket: Ticket,
    pub bytes: Vec<u8>,
    /// The size of what they staged.
    pub staged_bytes: usize,
    /// Places in the order that the protocol wants to be told of.
    pub marks: u32,
}

impl Answer {
    fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.bytes.len() + self.staged_bytes
    }
}

#[derive(Default)]
struct Waiting {
    answers: VecDeque<Answer>,
    bytes: usize,
    first_done: Option<BoxFuture<'static, ()>>,
}

#[derive(Default)]
pub struct Answers {
    waiting: Option<Box<Waiting>>,
    /// The marks that have been reached, for the protocol to take.
    pub marks: u32,
}

impl Answers {
    pub fn has_room(&self) -> bool {
        self.waiting.as_ref().is_none_or(|waiting| waiting.bytes < WAITING_BYTES_MAX)
    }

    #[inline]
    pub fn push(&mut self, answer: Answer, socket: &mut Socket) {
        if self.waiting.is_none() && answer.ticket.outcome() == Some(Ok(())) {
            return self.release(&answer, socket);
        }
        let waiting = self.waiting.get_or_insert_default();
        waiting.bytes += answer.size_bytes();
        waiting.answers.push_back(answer);
    }

    fn release(&mut self, answer: &Answer, socket: &mut Socket) {
        self.marks = self.marks.saturating_add(answer.marks);
        if !answer.bytes.is_empty() {
            socket.out().extend_from_slice(&answer.bytes);
        }
    }

    /// Starts the sync for all of them.
    pub fn hurry(&self) {
        let all = self.waiting.iter().flat_map(|waiting| waiting.answers.iter().rev());
        all.map(|answer| &answer.ticket)
            .find(|it| !it.is_done())
            .into_iter()
            .for_each(Ticket::hurry);
    }

    /// Sends those that are done, and is ready once all are. None is sent after one that has failed.
    pub fn poll_release(
        &mut self,
        context: &mut Context<'_>,
        socket: &mut Socket,
    ) -> Poll<Result<(), Error>> {
        while let Some(mut waiting) = self.waiting.take() {
            let Some(first) = waiting.answers.front() else { break };
            let mut is_pending = false;
            if let Some(outcome) = first.ticket.outcome() {
                outcome?;
                self.release(first, socket);
                (waiting.bytes, waiting.first_done) = (waiting.bytes - first.size_bytes(), None);
                waiting.answers.pop_front();
            } else {
                let done = waiting.first_done.get_or_insert_with(|| {
                    let ticket = first.ticket.clone();
                    async move { drop(ticket.done().await) }.boxed()
                });
                is_pending = done.poll_unpin(context).is_pending();
            }
            self.waiting = Some(waiting);
            if is_pending {
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(()))
    }
}
