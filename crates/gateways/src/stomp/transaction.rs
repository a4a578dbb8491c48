//! ACK and NACK, and the transactions that put those and SENDs off until COMMIT.

use super::connection::Stomp;
use super::frame::{Frame, Version};
use super::subscribe::Mode;
use crate::messaging::{End, Link, Receipts};
use std::collections::BTreeMap;
use tidings_broker::limits::PULL_EVENTS_MAX;
use tidings_broker::units::quoted;
use tidings_broker::{Broker, Error, Nack, Notes, Seat};
use tidings_event::limits::BATCH_BYTES_MAX;
use tidings_event::{Batch, Event};

/// On one connection: those that are open, and all that they hold.
const OPEN_MAX: usize = 64;
const BYTES_MAX: usize = BATCH_BYTES_MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Done,
    Again,
    GiveUp,
}

/// An ACK or a NACK.
#[derive(Debug)]
pub struct Answer {
    verdict: Verdict,
    /// In 1.0, a client need not say.
    subscription: Option<u32>,
    message_id: Box<str>,
}

#[derive(Debug, Default)]
pub struct Transaction {
    batch: Batch,
    answers: Vec<Answer>,
    /// Those for subscriptions that have ended since.
    verdicts: Verdicts,
    bytes: usize,
}

#[derive(Debug, Default)]
pub struct Transactions {
    open: BTreeMap<Box<str>, Transaction>,
    bytes: usize,
    /// Counts those bytes toward a quota.
    held: Option<Seat>,
}

/// The receipts of events that have been answered, by the answer.
#[derive(Debug, Default)]
pub struct Verdicts([Receipts; 3]);

fn unknown(name: &str) -> End {
    End::unexpected(format!("the transaction {} has not begun", quoted(name)))
}

impl Transactions {
    pub fn begin(&mut self, name: &str) -> Result<(), End> {
        if self.open.len() >= OPEN_MAX {
            return Err(End::refused(
                "too_large",
                format!("a connection has at most {OPEN_MAX} open transactions"),
            ));
        }
        match self.open.insert(name.into(), Transaction::default()) {
            Some(_) => {
                Err(End::unexpected(format!("the transaction {} has begun already", quoted(name))))
            }
            None => Ok(()),
        }
    }

    pub fn end(&mut self, name: &str) -> Result<Transaction, End> {
        let transaction = self.open.remove(name).ok_or_else(|| unknown(name))?;
        (self.bytes, self.held) = (self.bytes - transaction.bytes, None);
        Ok(transaction)
    }

    fn grow(&mut self, broker: &Broker, name: &str, bytes: usize) -> Result<&mut Transaction, End> {
        let transaction = self.open.get_mut(name).ok_or_else(|| unknown(name))?;
        (transaction.bytes, self.bytes) = (transaction.bytes + bytes, self.bytes + bytes);
        if self.bytes > BYTES_MAX {
            return Err(End::too_large("what this connection's transactions hold", BYTES_MAX));
        }
        broker.hold_upload(&mut self.held, self.bytes)?;
        Ok(transaction)
    }

    pub fn add_event(&mut self, broker: &Broker, name: &str, event: Event<'_>) -> Result<(), End> {
        let mut alone = Batch::default();
        alone.push(event)?;
        broker.check_event(&event)?;
        Ok(self.grow(broker, name, alone.records().len())?.batch.push(event)?)
    }

    pub fn add_answer(&mut self, broker: &Broker, name: &str, answer: Answer) -> Result<(), End> {
        self.grow(broker, name, size_of::<Answer>() + answer.message_id.len())?
            .answers
            .push(answer);
        Ok(())
    }
}

impl Verdicts {
    /// Later answers wait until these are safe.
    pub fn stage(&mut self, link: &mut Link) -> Result<(), End> {
        let [done, again, given_up] = &mut self.0;
        let ticket = done.stage(link)?;
        link.wait_for(ticket, 0);
        for (receipts, give_up) in [(again, false), (given_up, true)] {
            let how = Nack { give_up, delay: None };
            let ticket = receipts.stage_by(|name, some| {
                link.broker.give_back(name, some, &how).map(|it| it.ticket)
            })?;
            link.wait_for(ticket, 0);
        }
        Ok(())
    }
}

impl Stomp {
    pub(super) fn read_answer(&self, frame: &Frame<'_>) -> Result<Answer, End> {
        let verdict = match (frame.command, frame.get("requeue")) {
            ("ACK", _) => Verdict::Done,
            (_, Some("false")) => Verdict::GiveUp,
            _ => Verdict::Again,
        };
        let text = frame
            .get("message-id")
            .filter(|_| self.parser.version < Version::V12)
            .map_or_else(|| frame.need("id"), Ok)?;
        // Some clients of 1.2 give the message's id all the same.
        let (subscription, message_id) = match text
            .split_once('/')
            .and_then(|(id, rest)| Some((id.parse().ok()?, rest)))
        {
            Some((id, message_id)) => (Some(id), message_id),
            None => (frame.get("subscription").and_then(|key| self.subscriptions.id(key)), text),
        };
        Ok(Answer { verdict, subscription, message_id: message_id.into() })
    }

    /// One for a message that needs no answer, or has had it, does nothing.
    pub(super) fn resolve(&mut self, answer: &Answer, verdicts: &mut Verdicts) {
        let receipts = &mut verdicts.0[answer.verdict as usize];
        let ids = answer.subscription.map_or_else(|| self.inflows.ids().collect(), |id| vec![id]);
        for id in ids {
            let Some((_, one)) = self.subscriptions.get(id) else { continue };
            let (Some(name), mut is_found) = (&one.durable, false) else { continue };
            one.unsettled.take(&answer.message_id, one.mode == Mode::Cumulative, |receipt| {
                receipts.push(name, receipt);
                is_found = true;
            });
            if is_found {
                break;
            }
        }
    }

    /// Has transactions keep their receipts for a subscription that is about to end.
    pub(super) fn resolve_early(&mut self, id: u32) {
        let mut open = std::mem::take(&mut self.transactions.open);
        for Transaction { answers, verdicts, .. } in open.values_mut() {
            answers.retain_mut(|answer| {
                let named = answer.subscription.replace(id);
                if named.is_none_or(|named| named == id) {
                    self.resolve(answer, verdicts);
                }
                answer.subscription = named;
                named != Some(id)
            });
        }
        self.transactions.open = open;
    }

    /// Its events and its acknowledgements for one subscription are one step. Any others follow.
    pub(super) fn commit(
        &mut self,
        link: &mut Link,
        Transaction { batch, answers, mut verdicts, .. }: Transaction,
    ) -> Result<(), End> {
        let bytes = batch.records().len();
        answers.iter().for_each(|answer| self.resolve(answer, &mut verdicts));
        if !batch.is_empty() {
            let staged = crate::sized_work(bytes, || {
                match verdicts.0[Verdict::Done as usize].0.iter_mut().next() {
                    Some((name, receipts)) => {
                        let some: Vec<_> =
                            receipts.drain(..receipts.len().min(PULL_EVENTS_MAX)).collect();
                        Ok::<_, Error>(
                            link.broker.acknowledge_as(name, &some, Some(batch), false)?.ticket,
                        )
                    }
                    None => Ok(link.broker.publish_noting(batch, Notes::default(), false)?.1),
                }
            });
            link.wait_for(staged?, bytes);
        }
        verdicts.stage(link)
    }
}
