//! The ends of a pending event: acknowledged, given back, given up, expired or missed.

use super::lane::{Flight, Item};
use super::queue::Visit;
use super::row::{self, Mark, Record, RowKey};
use crate::log::Reader;
use crate::publish::{EXPIRY, Sender};
use crate::receipt::{self, Claim, Reply};
use crate::{Broker, Error, Pending, feedback, notice, units};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tidings_event::{AttributeKind, Batch, EventBuf, View};
use tidings_store::Entry;

/// The answer to an acknowledgement.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Acknowledged {
    /// Events that were not settled before.
    pub acknowledged: usize,
    /// If there were any to publish.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub published: Option<usize>,
    /// The same events had been acknowledged before, so nothing was published.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub duplicate: bool,
}

/// How events are given back.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct Nack {
    pub delay: Option<String>,
    pub give_up: bool,
}

/// What a claimed event is now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// Pending, and at the front.
    Known,
    /// Pending, and so far only on disk, with its deliveries.
    Ahead(u32),
    Acknowledged,
    /// Settled in some other way, or too long ago to tell.
    Gone,
}

impl Broker {
    /// Settles events for good. With `outputs`, it publishes them in the same step, but only if none
    /// of the events was settled before.
    pub fn acknowledge(
        &self,
        name: &str,
        receipts: &[impl AsRef<str>],
        outputs: Option<Batch>,
    ) -> Result<Pending<Acknowledged>, Error> {
        let queue = self.core.durables.open(&self.core, name)?;
        let claims = self.claims(queue.id, receipts)?;
        if outputs.is_some() && claims.is_empty() {
            return Err(Error::Request("`publish` needs at least one receipt to go with".into()));
        }
        let (answer, ticket) =
            queue.visit(&self.core)?.run(true, |visit| visit.acknowledge(&claims, outputs))?;
        Ok(Pending { answer, ticket })
    }

    /// Gives events back, and answers with how many of them were pending.
    pub fn give_back(
        &self,
        name: &str,
        receipts: &[impl AsRef<str>],
        how: &Nack,
    ) -> Result<Pending<usize>, Error> {
        let delay_us = how.delay.as_deref().map_or(Ok(0), |text| units::delay_us("delay", text))?;
        if how.give_up && how.delay.is_some() {
            return Err(Error::Request("give `delay` or `give_up`, not both".into()));
        }
        let queue = self.core.durables.open(&self.core, name)?;
        let claims = self.claims(queue.id, receipts)?;
        let work =
            |visit: &mut Visit<'_>| visit.give_back(&claims, (!how.give_up).then_some(delay_us));
        let (answer, ticket) = queue.visit(&self.core)?.run(true, work)?;
        Ok(Pending { answer, ticket })
    }

    /// In order, and each once.
    fn claims(&self, subscription: u64, receipts: &[impl AsRef<str>]) -> Result<Vec<Claim>, Error> {
        use crate::limits::PULL_EVENTS_MAX;
        if receipts.len() > PULL_EVENTS_MAX {
            let (what, limit, unit) = ("the request", PULL_EVENTS_MAX, "receipts");
            return Err(tidings_event::Invalid::TooLarge { what, limit, unit }.into());
        }
        let claim = |text: &str| {
            let claim = self
                .core
                .signer
                .read(text)?
                .claim
                .filter(|claim| claim.subscription == subscription);
            claim.ok_or_else(|| {
                Error::Receipt(format!(
                    "the receipt {} is not from this subscription; send it to the one that gave it",
                    units::quoted(text)
                ))
            })
        };
        let mut claims =
            receipts.iter().map(|text| claim(text.as_ref())).collect::<Result<Vec<_>, _>>()?;
        claims.sort_unstable();
        claims.dedup();
        Ok(claims)
    }
}

impl Visit<'_> {
    fn standings(&self, claims: &[Claim]) -> Result<Vec<Standing>, Error> {
        // A loss that is still unwritten looks, in the store, like an unwritten acknowledgement.
        let unwritten =
            if self.front.last_loss.is_done() { Standing::Acknowledged } else { Standing::Gone };
        let mut last_row: (Option<RowKey>, Vec<Record>) = Default::default();
        let mut standing = |&Claim { subscription, lane: number, sequence }: &Claim| {
            let (lane, key) = (
                &self.front.lanes[usize::from(number)],
                RowKey::of(subscription, number, sequence),
            );
            if lane.items.contains_key(&sequence) {
                return Ok(Standing::Known);
            }
            if last_row.0 != Some(key) {
                last_row = (Some(key), row::read(&*self.core.tables, key)?);
            }
            Ok(match row::find(&last_row.1, sequence) {
                Some(record) if record.mark == Mark::Acknowledged => Standing::Acknowledged,
                Some(record) if record.is_pending() && !lane.swept_rows.contains(&key.start) => {
                    let is_settled =
                        sequence < lane.cursor || lane.settled_ahead.contains(&sequence);
                    if is_settled { unwritten } else { Standing::Ahead(record.deliveries) }
                }
                _ => Standing::Gone,
            })
        };
        claims.iter().map(&mut standing).collect()
    }

    pub(super) fn acknowledge(
        &mut self,
        claims: &[Claim],
        outputs: Option<Batch>,
    ) -> Result<Acknowledged, Error> {
        self.touch();
        let standings = self.standings(claims)?;
        let is_pending =
            |standing: &Standing| matches!(standing, Standing::Known | Standing::Ahead(_));
        let acknowledged = standings.iter().filter(|standing| is_pending(standing)).count();
        let published = outputs.as_ref().map(Batch::len);
        if let Some(outputs) = outputs {
            if standings.iter().all(|standing| *standing == Standing::Acknowledged) {
                return Ok(Acknowledged { acknowledged: 0, published: Some(0), duplicate: true });
            } else if acknowledged < claims.len() {
                return Err(Error::Conflict(format!(
                    "{} of the {} events were already acknowledged, given up or dropped, so nothing \
                     was acknowledged or published; handle the others by themselves",
                    claims.len() - acknowledged,
                    claims.len()
                )));
            }
            self.transaction.add_published(outputs, self.as_producer(), None);
        }
        for (claim, _) in claims.iter().zip(standings).filter(|(_, standing)| is_pending(standing))
        {
            self.settle(claim.lane, claim.sequence, Mark::Acknowledged)?;
        }
        self.core.metrics.acknowledged.inc_by(acknowledged as u64);
        Ok(Acknowledged { acknowledged, published, duplicate: false })
    }

    /// With no delay, the events are given up.
    fn give_back(&mut self, claims: &[Claim], delay_us: Option<i64>) -> Result<usize, Error> {
        self.touch();
        let mut count = 0;
        for (&Claim { lane, sequence, .. }, standing) in claims.iter().zip(self.standings(claims)?)
        {
            match (standing, delay_us) {
                (Standing::Acknowledged | Standing::Gone, _) => continue,
                (Standing::Known, Some(delay_us)) => self.bring_back(lane, sequence, delay_us)?,
                (Standing::Known, None) => {
                    let deliveries =
                        self.front.lanes[usize::from(lane)].items[&sequence].deliveries;
                    self.give_up(lane, sequence, deliveries, "refused")?;
                }
                (Standing::Ahead(deliveries), None) => {
                    self.give_up(lane, sequence, deliveries, "refused")?
                }
                // Its flight ended with a restart, so it is back already.
                (Standing::Ahead(_), Some(_)) => {}
            }
            count += 1;
        }
        Ok(count)
    }

    pub fn as_producer(&self) -> Sender {
        Sender { producer: Some(self.queue.id), ..Sender::default() }
    }

    /// Takes an item out of its flight, or else from among the ready.
    fn unplace(&mut self, lane: u8, sequence: u64, item: &Item) {
        let front = &mut *self.front;
        match item.flight {
            Some(flight) => front.flights.end(lane, sequence, item.key, flight),
            None => drop(
                front.lanes[usize::from(lane)]
                    .ready
                    .remove(&item.rank(sequence, self.settings.rules.order)),
            ),
        }
        self.has_freed |= item.flight.is_some();
    }

    /// Gives an item at the front another flight, or makes it ready.
    pub fn place(&mut self, lane: u8, sequence: u64, change: impl FnOnce(&mut Item)) {
        let Some(item) = self.front.lanes[usize::from(lane)].items.get_mut(&sequence) else {
            return;
        };
        let old = *item;
        change(item);
        let item = *item;
        self.unplace(lane, sequence, &old);
        let front = &mut *self.front;
        match item.flight {
            Some(flight) => front.flights.start(lane, sequence, item.key, flight),
            None => drop(
                front.lanes[usize::from(lane)]
                    .ready
                    .insert(item.rank(sequence, self.settings.rules.order)),
            ),
        }
    }

    /// Ends a flight. The event is ready again after the delay, unless it has had all its deliveries.
    pub fn bring_back(&mut self, lane: u8, sequence: u64, delay_us: i64) -> Result<(), Error> {
        let deliveries = self.front.lanes[usize::from(lane)].items[&sequence].deliveries;
        if deliveries >= self.settings.rules.deliveries_max {
            return self.give_up(lane, sequence, deliveries, "max_deliveries");
        }
        let flight = (delay_us > 0)
            .then_some(Flight { consumer: None, until_us: self.steady_us + delay_us });
        self.place(lane, sequence, |item| item.flight = flight);
        Ok(())
    }

    pub fn bring_back_overdue(&mut self) -> Result<(), Error> {
        while let Some((until_us, lane, sequence)) = self.front.flights.first()
            && until_us <= self.steady_us
        {
            self.bring_back(lane, sequence, 0)?;
        }
        Ok(())
    }

    pub fn mark(&mut self, lane: u8, sequence: u64, mark: Mark) {
        let (edits, now_ms) =
            (&mut self.transaction.edits, self.transaction.time_us.max(0) as u64 / 1000);
        self.marker.mark(edits, self.queue.id, lane, sequence..sequence + 1, mark, now_ms);
    }

    /// Ends a pending event, whether or not it is at the front.
    pub fn settle(&mut self, number: u8, sequence: u64, mark: Mark) -> Result<(), Error> {
        let lane = &mut self.front.lanes[usize::from(number)];
        let item = lane.items.remove(&sequence);
        if sequence >= lane.cursor {
            lane.settled_ahead.insert(sequence);
        }
        item.iter().for_each(|item| self.unplace(number, sequence, item));
        self.mark(number, sequence, mark);
        self.has_lost |= mark != Mark::Acknowledged;
        let progress = &mut self.front.progress;
        let (total, outcome) = match mark {
            Mark::Acknowledged => (&mut progress.acknowledged, Some("acknowledged")),
            Mark::GivenUp => (&mut progress.given_up, Some("given_up")),
            Mark::Expired => (&mut progress.expired, Some("expired")),
            _ => (&mut progress.missed, None),
        };
        *total += 1;
        if let Some(outcome) = outcome.filter(|_| item.is_none_or(|item| item.wants_report))
            && let Some((entry, index)) = Reader::new(&self.core.log).find(sequence)?
        {
            self.report(entry, index, outcome);
        }
        Ok(())
    }

    fn report(&mut self, entry: &Entry, index: usize, outcome: &str) {
        let Some(request) = entry.terms.report else { return };
        let data = json!({"id": view(entry, index).attribute("id"), "subscription": self.queue.name, "outcome": outcome});
        let topic = feedback::topic(self.core, Reply { request, channel: entry.terms.channel });
        let report = notice::one(&topic, "tidings.report", &data);
        self.transaction
            .add(report, Sender { channel: Some(entry.terms.channel), ..self.as_producer() });
    }

    pub fn give_up(
        &mut self,
        lane: u8,
        sequence: u64,
        deliveries: u32,
        reason: &str,
    ) -> Result<(), Error> {
        let mut reader = Reader::new(&self.core.log);
        let Some((entry, index)) = reader.find(sequence)? else {
            return self.settle(lane, sequence, Mark::Missed);
        };
        self.settle(lane, sequence, Mark::GivenUp)?;
        self.core.metrics.given_up.inc();
        let (view, name) = (view(entry, index), &self.queue.name);
        if let Some(topic) = &self.settings.rules.dead_letter {
            let mut letter = EventBuf { topic: topic.clone(), ..view.event().into() };
            for name in ["id", "source", "time"] {
                letter.attributes.set_text(name, view.attribute(name).unwrap_or_default());
            }
            for name in [EXPIRY, receipt::ATTRIBUTE] {
                letter.attributes.remove(name);
            }
            for (name, value) in [
                ("deadtopic", view.event().topic),
                ("deadsubscription", name),
                ("deadreason", reason),
            ] {
                letter.attributes.set_text(name, value);
            }
            letter.attributes.set(
                "deaddeliveries",
                &deliveries.to_string(),
                AttributeKind::Literal,
            );
            let mut batch = Batch::default();
            batch.push_trusted(letter.as_event());
            self.transaction.add(batch, self.as_producer());
        }
        let data = json!({
            "subscription": name, "reason": reason, "deliveries": deliveries,
            "id": view.attribute("id"), "topic": view.event().topic, "position": self.core.position(sequence),
        });
        let notice =
            notice::one(&format!("$tidings/dead-letters/{name}"), "tidings.dead_letter", &data);
        self.transaction.add(notice, self.as_producer());
        Ok(())
    }
}

/// The envelope of one event of an entry.
fn view(entry: &Entry, index: usize) -> View<'_> {
    View::new(entry.batch.event(index), Some(entry.stamp().offset(index as u64)), None)
}
