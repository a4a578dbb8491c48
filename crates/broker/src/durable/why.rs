//! What became of one event for one subscription.

use super::definition::Definition;
use super::fate::{Fate, Verdict, of_queued};
use super::row::{self, NOTICES, Record, RowKey};
use super::{missing, seen, stored, take};
use crate::access::{Principal, Sight};
use crate::log::FIRINGS;
use crate::network::{self, Traced};
use crate::parcel::recut;
use crate::{Broker, Core, Error, Selection, commit, feedback, state, units};
use std::sync::Arc;
use tidings_event::body::Document;
use tidings_event::{Batch, View};
use tidings_filter::explain::{Explanation, explain};
use tidings_filter::{Expr, Truth};
use tidings_store::{Entry, Sieve};

/// An event that has the id, and its lane and record if the subscription's queue has it.
pub(super) struct Found {
    entry: Arc<Entry>,
    index: usize,
    pub queued: Option<(u8, Record)>,
}

/// The places of an entry's events that have this id.
pub(crate) fn places_of(entry: &Entry, id: &str) -> Vec<usize> {
    let number =
        id.strip_prefix(&entry.run.origin.id_prefix).and_then(|digits| digits.parse::<u64>().ok());
    let stamped = number
        .and_then(|number| number.checked_sub(entry.number))
        .filter(|at| *at < entry.batch.len() as u64);
    if !entry.batch.has_attributes() {
        return stamped.map(|at| at as usize).into_iter().collect();
    }
    let has_id = |at, own: Option<&str>| own.map_or(stamped == Some(at as u64), |own| own == id);
    entry
        .batch
        .iter()
        .enumerate()
        .filter(|(at, event)| has_id(*at, event.attributes.get("id")))
        .map(|(at, _)| at)
        .collect()
}

/// Several events can have one id, as a dead letter has. The latest that concerns the subscription wins.
/// One that the reader may not see is not found, unless it was once queued for the subscription.
pub(super) fn search(
    core: &Core,
    reader: &Principal,
    subscription: u64,
    selection: &Selection,
    id: &str,
) -> Result<Option<Found>, Error> {
    let sieve = Sieve { attributes: vec![("id".into(), vec![id.into()])], ..Sieve::default() };
    let mut best: Option<(u8, Found)> = None;
    for page in core.log.pages_with_firings(1..core.log.released(), &sieve) {
        for entry in page?.entries {
            for index in places_of(&entry, id) {
                let (sequence, topic) =
                    (entry.sequence + index as u64, entry.batch.event(index).topic);
                let mut queued = None;
                for lane in [NOTICES, entry.terms.priority as u8] {
                    let records =
                        row::read(&*core.tables, RowKey::of(subscription, lane, sequence))?;
                    queued = queued.or(row::find(&records, sequence).map(|record| (lane, record)));
                }
                let concern =
                    if queued.is_some() { 2 } else { u8::from(selection.topic.matches(topic)) };
                // Feedback is for its publisher alone, and a firing for its subscription.
                let is_secret = concern == 0 && topic.starts_with(feedback::ROOT)
                    || concern < 2 && entry.terms.channel == FIRINGS
                    || concern < 2 && matches!(reader.see_in(&entry, index), Sight::Nothing);
                if !is_secret && best.as_ref().is_none_or(|(most, _)| concern >= *most) {
                    best = Some((concern, Found { entry: Arc::clone(&entry), index, queued }));
                }
            }
        }
    }
    Ok(best.map(|(_, found)| found))
}

impl Broker {
    /// This blocks, and may read much of the log.
    pub fn why(&self, name: &str, id: &str) -> Result<Verdict, Error> {
        let core = &*self.core;
        // The marks that nobody has waited for tell of deliveries.
        commit::flush(core);
        let (reader, owned) = (self.principal()?, &self.owned(name)?);
        let definition = stored(core, owned)?.ok_or_else(|| missing(owned))?;
        super::check_reader(reader, owned, &definition.grants)?;
        let gated = definition.gated(core)?.selection;
        if let Ok(scheduled) = self.scheduled(id) {
            let detail = format!("it is not published yet, and is due at {}", scheduled.due);
            return Ok(Verdict {
                at: Some(scheduled.due),
                ..Verdict::new(Fate::Scheduled, detail)
            });
        }
        let Some(Found { entry, index, queued }) =
            search(core, reader, definition.id, gated.asked(), id)?
        else {
            return self.why_not_here((name, &definition), &gated, id);
        };
        let lane = queued.map_or(0, |(lane, _)| lane);
        let seen = match take::sight(reader, definition.withheld_before, lane, &entry, index) {
            Sight::Nothing => return Ok(withheld()),
            Sight::Whole => recut(&entry, index, Batch::of(entry.batch.event(index))),
            Sight::Part(part) => part,
        };
        let mut verdict = match queued {
            Some((lane, record)) => of_queued(core, &definition, &entry, lane, record)?,
            None if is_outside(&gated, &entry, index) => withheld(),
            None => of_passed_over(self, (name, &definition), &gated, &seen)?,
        };
        verdict.event.push(seen);
        Ok(Verdict { path: network::path_of(core, &entry), ..verdict })
    }

    /// Another broker may have it.
    fn why_not_here(
        &self,
        subscription: (&str, &Definition),
        gated: &Selection,
        id: &str,
    ) -> Result<Verdict, Error> {
        let (core, reader) = (&*self.core, self.principal()?);
        let missing = |silent: Vec<String>| {
            let unseen = if reader.is_unbounded { "" } else { ", or no grant shows it to you" };
            let silent = match silent.len() {
                0 => String::new(),
                _ if self.check_overseeing().is_ok() => format!(
                    "; these brokers gave no answer, and may have it: {}",
                    silent.join(", ")
                ),
                _ => "; some brokers gave no answer, and may have it".into(),
            };
            Error::NotFound(format!(
                "no kept event has the id {}; it was never published, or its channel has dropped it{unseen}{silent}",
                units::quoted(id)
            ))
        };
        let (entry, was_sent) = match network::trace(core, id)? {
            Traced::Found { entry, was_sent } => (entry, was_sent),
            Traced::Nowhere(silent) => return Err(missing(silent)),
        };
        let (origin, is_outside) = (entry.run.broker.clone(), is_outside(gated, &entry, 0));
        let seen = match reader.see_in(&entry, 0) {
            Sight::Nothing => return Err(missing(Vec::new())),
            Sight::Whole => entry,
            Sight::Part(part) => part,
        };
        // It has no sequence here, and so counts as earlier if there is nothing else against it.
        let mut verdict =
            if is_outside { withheld() } else { of_passed_over(self, subscription, gated, &seen)? };
        (verdict.fate, verdict.detail) = match (verdict.fate, was_sent) {
            (Fate::Earlier, true) => (
                Fate::OnItsWay,
                format!(
                    "the broker `{origin}` has it for this one; it has not come yet, or has been dropped here since"
                ),
            ),
            (Fate::Earlier, false) => (
                Fate::Earlier,
                format!(
                    "it stayed at the broker `{origin}`, where this subscription was not in force yet"
                ),
            ),
            (fate, true) => (fate, verdict.detail),
            (Fate::Seen, false) => {
                (Fate::Seen, format!("at the broker `{origin}`, {}", verdict.detail))
            }
            (fate, false) => {
                (fate, format!("it stayed at the broker `{origin}`, since {}", verdict.detail))
            }
        };
        verdict.event.push(seen);
        Ok(Verdict { path: vec![origin], ..verdict })
    }
}

fn withheld() -> Verdict {
    Verdict::new(Fate::Withheld, "it is not within the grants that the subscription's owner has")
}

/// Whether an event is on the subscription's topic, and its gate keeps it out.
fn is_outside(gated: &Selection, entry: &Entry, index: usize) -> bool {
    let (event, mut document) = (entry.batch.event(index), Document::default());
    gated.gate().is_some_and(|gate| {
        let view =
            View::new(event, Some(entry.stamp().offset(index as u64)), document.read(&event, None));
        let is_inside =
            gated.topic.matches(event.topic) && gate.guard(&Expr::everything()).matches(&view);
        gate.asked.topic.matches(event.topic) && !is_inside
    })
}

/// The reason of the first condition that keeps the whole from being true.
pub(super) fn first_reason(explanation: &Explanation) -> Option<&str> {
    let failed =
        explanation.parts.iter().filter(|part| part.truth != Truth::True).find_map(first_reason);
    Some(&*explanation.reason).filter(|reason| !reason.is_empty()).or(failed)
}

/// `entry` has the one event, as far as the caller may see it.
fn of_passed_over(
    broker: &Broker,
    (name, definition): (&str, &Definition),
    gated: &Selection,
    entry: &Entry,
) -> Result<Verdict, Error> {
    let (core, selection) = (&*broker.core, gated.asked());
    let (event, stamp, topic) = (entry.batch.event(0), entry.stamp(), &selection.topic);
    if !topic.matches(event.topic) {
        let detail = format!("its topic is `{}`, which `{topic}` doesn't select", event.topic);
        return Ok(Verdict::new(Fate::OtherTopic, detail));
    }
    let states = state::Lens(Arc::clone(&core.states), broker.principal()?.identity.clone());
    let mut document = Document::default();
    let view = View::new(event, Some(stamp), document.read(&event, None)).with_states(&states);
    let is_own = entry.terms.producer == Some(definition.id);
    let own =
        || Verdict::new(Fate::Own, "the subscription published it itself, and so doesn't get it");
    if let Some((rule, course)) = selection.rule().zip(definition.course.as_ref()) {
        let sighting = match seen::sighting(rule, &view, entry.arrival_us) {
            Ok(sighting) => sighting,
            Err(verdict) => return Ok(*verdict),
        };
        let is_upstream = course.parts.iter().any(|it| it.broker == entry.run.incarnation);
        let is_earlier = if is_upstream {
            entry.time_us < course.born_us
        } else {
            stamp.sequence < course.sequence
        };
        return match is_earlier {
            _ if is_own => Ok(own()),
            true => Ok(Verdict::new(
                Fate::Earlier,
                "it came before the subscription had this pattern; rewind the subscription to show it",
            )),
            false => seen::verdict(broker, name, rule, &sighting),
        };
    }
    let explanation = explain(&selection.filter, &view);
    Ok(if explanation.truth != Truth::True {
        let detail = first_reason(&explanation)
            .map_or("it fails the filter".into(), |why| format!("it fails the filter: {why}"));
        let caveat =
            if selection.filter.reads_state() { ", by the state as it is now" } else { "" };
        let detail = detail + caveat;
        Verdict { explanation: Some(explanation), ..Verdict::new(Fate::Filtered, detail) }
    } else if is_own {
        own()
    } else if stamp.sequence >= definition.since && selection.filter.reads_state() {
        Verdict::new(
            Fate::NotMatched,
            "it passes the filter now, but the state was different when it was published",
        )
    } else {
        Verdict::new(
            Fate::Earlier,
            "it came before the subscription had this filter; rewind the subscription to get it",
        )
    })
}
