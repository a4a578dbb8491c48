//! What a subscription's pattern made of one event.

use super::fate::{Fate, Verdict};
use super::why::first_reason;
use crate::{Broker, Error, patterns, units};
use tidings_event::View;
use tidings_filter::Truth;
use tidings_filter::explain::explain;
use tidings_pattern::Rule;

/// What the pattern needs of the event, or why it doesn't take it.
pub(super) fn sighting(
    rule: &Rule,
    view: &View<'_>,
    arrival_us: i64,
) -> Result<Vec<u8>, Box<Verdict>> {
    let (watches, mut sighting) = (rule.watches_passed(view), Vec::new());
    let verdict = if watches == 0 {
        let explanation = explain(&rule.pattern.any_step(), view);
        let reason = first_reason(&explanation).filter(|_| explanation.truth != Truth::True);
        let detail = format!(
            "it fails every step of the pattern{}",
            reason.map_or(String::new(), |it| format!(": {it}"))
        );
        Verdict { explanation: Some(explanation), ..Verdict::new(Fate::Filtered, detail) }
    } else if !rule.read(view, watches, &mut sighting) {
        Verdict::new(Fate::Filtered, rule.lacks(watches.trailing_zeros() as usize))
    } else if let Some(snag) = rule.snag_of(&sighting, arrival_us) {
        let detail =
            format!("it was counted in a gap of `{}` events: {}", snag.reason(), snag.detail(rule));
        Verdict::new(Fate::NotMatched, detail)
    } else {
        return Ok(sighting);
    };
    Err(Box::new(verdict))
}

pub(super) fn verdict(
    broker: &Broker,
    name: &str,
    rule: &Rule,
    sighting: &[u8],
) -> Result<Verdict, Error> {
    let keys = patterns::standings(broker, name, &rule.keys_in(sighting))?;
    if let Some(turn_us) = rule.turn_us(sighting).filter(|turn_us| *turn_us >= broker.core.now_us())
    {
        let detail = format!(
            "the pattern holds it until {}, in case earlier events are still to come",
            units::time_text(turn_us)
        );
        return Ok(Verdict { keys, ..Verdict::new(Fate::Seen, detail) });
    }
    let now = keys.first().map(|it| format!("; for the key {}, {}", it.key, it.detail));
    let detail = format!("the pattern has seen it{}", now.unwrap_or_default());
    Ok(Verdict { keys, ..Verdict::new(Fate::Seen, detail) })
}
