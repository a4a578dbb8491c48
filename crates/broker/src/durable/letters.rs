//! The events that settling publishes: reports to a publisher, and dead letters.

use super::queue::Visit;
use super::row::Mark;
use crate::limits::DEATHS_MAX;
use crate::log::Reader;
use crate::publish::{EXPIRY, Sender};
use crate::receipt::{self, Reply};
use crate::{Error, feedback, notice};
use serde_json::json;
use tidings_event::{AttributeKind, Batch, EventBuf, View};
use tidings_pattern::TRAIL;
use tidings_store::Entry;

/// The reason for giving up an event that has come round again.
pub(super) const CYCLE: &str = "cycle";

impl Visit<'_> {
    /// Tells the event's publisher, if it asked.
    pub fn report(&mut self, entry: &Entry, index: usize, outcome: &str) {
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
        // Subscriptions that take each other's dead letters would otherwise pass one round for ever.
        let deaths = view.attribute("deadcount").and_then(|count| count.parse().ok()).unwrap_or(0);
        if let Some(topic) =
            self.settings.rules.dead_letter.as_ref().filter(|_| deaths < DEATHS_MAX)
        {
            let mut letter = copy_for(topic, entry, index);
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
            for (name, count) in [("deaddeliveries", deliveries), ("deadcount", deaths + 1)] {
                letter.attributes.set(name, &count.to_string(), AttributeKind::Literal);
            }
            let mut batch = Batch::default();
            batch.push_trusted(letter.as_event());
            self.transaction.add(batch, self.as_producer());
        }
        let mut data = json!({
            "subscription": name, "reason": reason, "deliveries": deliveries,
            "id": view.attribute("id"), "topic": view.event().topic, "position": self.core.position(sequence),
        });
        if let Some(trail) = view.attribute(TRAIL).filter(|_| reason == CYCLE) {
            data["path"] = trail.split('/').chain([&**name]).collect();
            tracing::warn!(
                subscription = name,
                trail,
                "an event came round again, and was given up"
            );
        }
        let notice =
            notice::one(&format!("$tidings/dead-letters/{name}"), "tidings.dead_letter", &data);
        self.transaction.add(notice, self.as_producer());
        Ok(())
    }
}

/// An event for another topic, with the id, source and time that it has here.
pub(super) fn copy_for(topic: &str, entry: &Entry, index: usize) -> EventBuf {
    let view = view(entry, index);
    let mut copy = EventBuf { topic: topic.into(), ..view.event().into() };
    for name in ["id", "source", "time"] {
        copy.attributes.set_text(name, view.attribute(name).unwrap_or_default());
    }
    copy
}

/// The envelope of one event of an entry.
fn view(entry: &Entry, index: usize) -> View<'_> {
    View::new(entry.batch.event(index), Some(entry.stamp().offset(index as u64)), None)
}
