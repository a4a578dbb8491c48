//! What a connection's task and its users hand each other: requests that await their answers, and
//! deliveries that await their reader. Both are bounded here.

use crate::protocol::Outcome;
use crate::{Delivery, Error};
use parking_lot::Mutex;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

/// Requests that are not yet answered. A larger one goes alone.
const UNANSWERED_BYTES_MAX: u32 = 8 << 20;
/// What a request counts for beside its bytes, which bounds the number of small ones.
const REQUEST_OVERHEAD_BYTES: usize = 512;
/// Unread deliveries, past which the socket is left alone, so that the server holds the rest.
const UNREAD_BYTES_PAUSE: usize = 4 << 20;
/// Unread deliveries that are held to get at the answers behind them.
const UNREAD_BYTES_MAX: usize = 256 << 20;
/// A reader that takes nothing for this long may itself be waiting for an answer.
const READER_PATIENCE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(crate) struct Exchange {
    state: Mutex<State>,
    window: Arc<Semaphore>,
    /// Wakes the reader of deliveries.
    arrived: Notify,
    /// Wakes the connection's task from [`Self::room`].
    stirred: Notify,
}

#[derive(Debug, Default)]
struct State {
    /// A permit goes back with the answer, whether or not anybody awaits it.
    unanswered: HashMap<u64, (oneshot::Sender<Outcome>, OwnedSemaphorePermit)>,
    unread: VecDeque<Delivery>,
    unread_bytes: usize,
    reader: Reader,
    /// Once this is set, `unanswered` stays empty.
    ended: Option<Error>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Reader {
    #[default]
    Active,
    Stalled,
    Gone,
}

impl Exchange {
    pub fn new() -> Self {
        Self {
            state: Mutex::default(),
            window: Arc::new(Semaphore::new(UNANSWERED_BYTES_MAX as usize)),
            arrived: Notify::new(),
            stirred: Notify::new(),
        }
    }

    /// Waits until a request of `bytes` may be sent, and gives the place where its answer will be.
    pub async fn admit(
        &self,
        reference: u64,
        bytes: usize,
    ) -> Result<oneshot::Receiver<Outcome>, Error> {
        let weight = (bytes + REQUEST_OVERHEAD_BYTES).min(UNANSWERED_BYTES_MAX as usize) as u32;
        let permit = Arc::clone(&self.window).acquire_many_owned(weight).await;
        let mut state = self.state.lock();
        let (Ok(permit), None) = (permit, &state.ended) else {
            return Err(state.ended.clone().unwrap_or_else(abandoned));
        };
        let (sender, receiver) = oneshot::channel();
        state.unanswered.insert(reference, (sender, permit));
        self.stirred.notify_one();
        Ok(receiver)
    }

    pub fn answer(&self, reference: u64, outcome: Outcome) {
        let request = self.state.lock().unanswered.remove(&reference);
        if let Some((sender, _permit)) = request {
            let _ = sender.send(outcome);
        }
    }

    pub async fn all_answered(&self) {
        let _ = self.window.acquire_many(UNANSWERED_BYTES_MAX).await;
    }

    /// Waits until another message should be read from the socket.
    ///
    /// Answers and events share the socket, so a reader that falls behind slows the answers too,
    /// and with them the publishing. But a program that awaits an answer before it reads again
    /// would wait for ever, so for a stalled reader the events are piled up instead.
    pub async fn room(&self) -> Result<(), Error> {
        loop {
            let reader = {
                let state = self.state.lock();
                let must_read = state.reader == Reader::Stalled && !state.unanswered.is_empty();
                match state.unread_bytes {
                    ..UNREAD_BYTES_PAUSE => return Ok(()),
                    UNREAD_BYTES_MAX.. if must_read => return Err(Error::Unread),
                    _ if must_read => return Ok(()),
                    _ => state.reader,
                }
            };
            if reader == Reader::Stalled {
                self.stirred.notified().await;
            } else if tokio::time::timeout(READER_PATIENCE, self.stirred.notified()).await.is_err()
            {
                self.state.lock().set_reader(Reader::Stalled);
            }
        }
    }

    pub fn deliver(&self, delivery: Delivery) {
        let mut state = self.state.lock();
        if state.reader != Reader::Gone {
            state.unread_bytes += delivery.size_bytes();
            state.unread.push_back(delivery);
            self.arrived.notify_one();
        }
    }

    /// The next delivery. What arrived before the connection ended comes before the error.
    pub async fn take(&self) -> Result<Delivery, Error> {
        loop {
            {
                let mut state = self.state.lock();
                if let Some(delivery) = state.unread.pop_front() {
                    state.unread_bytes -= delivery.size_bytes();
                    state.set_reader(Reader::Active);
                    self.stirred.notify_one();
                    return Ok(delivery);
                }
                if let Some(error) = &state.ended {
                    return Err(error.clone());
                }
            }
            self.arrived.notified().await;
        }
    }

    pub fn discard_deliveries(&self) {
        let mut state = self.state.lock();
        (state.unread, state.unread_bytes, state.reader) = (VecDeque::new(), 0, Reader::Gone);
        self.stirred.notify_one();
    }

    /// Fails every request, now and later. The first error stands.
    pub fn end(&self, error: Error) {
        let mut state = self.state.lock();
        let error = state.ended.get_or_insert(error).clone();
        for (_, (sender, _permit)) in state.unanswered.drain() {
            let _ = sender.send(Err(error.clone()));
        }
        self.window.close();
        self.arrived.notify_one();
    }
}

impl State {
    fn set_reader(&mut self, reader: Reader) {
        if self.reader != Reader::Gone {
            self.reader = reader;
        }
    }
}

/// The error for a connection whose task was dropped before it could say why.
pub(crate) fn abandoned() -> Error {
    Error::Disconnected("the runtime that it was made on has stopped".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Answer;
    use futures_util::FutureExt;
    use tidings_event::frame::DeliveryWriter;
    use tidings_event::{Batch, Event, Origin, Stamp};

    fn full_delivery() -> Delivery {
        let mut batch = Batch::default();
        batch.push_trusted(Event::new("t", &vec![0; UNREAD_BYTES_PAUSE]));
        let stamp = Stamp {
            origin: &Origin::default(),
            number: 0,
            sequence: 0,
            time_us: 0,
            publisher: None,
        };
        let mut writer = DeliveryWriter::with_capacity(0);
        writer.push(&stamp, &batch, 0, &[1]);
        Delivery::new(writer.finish().unwrap().into()).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn reading_pauses_until_events_are_taken() {
        let exchange = Exchange::new();
        exchange.deliver(full_delivery());
        assert!(tokio::time::timeout(100 * READER_PATIENCE, exchange.room()).await.is_err());
        exchange.take().await.unwrap();
        exchange.room().await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn an_awaited_answer_is_read_past_unread_events_up_to_a_bound() {
        let (exchange, delivery) = (Exchange::new(), full_delivery());
        let _answer = exchange.admit(1, 0).await.unwrap();
        for _ in 0..UNREAD_BYTES_MAX / UNREAD_BYTES_PAUSE {
            exchange.room().await.unwrap();
            exchange.deliver(delivery.clone());
        }
        assert!(matches!(exchange.room().await, Err(Error::Unread)));
    }

    #[tokio::test]
    async fn requests_wait_for_earlier_answers() {
        let exchange = Exchange::new();
        exchange.admit(1, 64 << 20).await.unwrap();
        assert!(exchange.admit(2, 1).now_or_never().is_none());
        exchange.answer(1, Ok(Answer::default()));
        exchange.admit(2, 1).await.unwrap();
    }
}
