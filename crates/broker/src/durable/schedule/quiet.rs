//! The hours of each day in which a subscription hands nothing out.

use super::QuietFields;
use super::fields::zone;
use crate::{Error, units};
use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};
use tidings_store::Priority;

#[derive(Debug)]
pub(crate) struct Quiet {
    from: Time,
    to: Time,
    zone: TimeZone,
    /// The lowest that is not held.
    pass: Option<Priority>,
}

fn time_of_day(field: &str, text: &str) -> Result<Time, Error> {
    let is_number = |part: &str| (1..=2).contains(&part.len()) && !part.starts_with(['+', '-']);
    let parts = text.trim().split(':').map(|part| part.parse().ok().filter(|_| is_number(part)));
    let time = match parts.collect::<Option<Vec<i8>>>().as_deref() {
        Some([24, 0] | [24, 0, 0]) => Some(Time::midnight()),
        Some(&[hour, minute]) => Time::new(hour, minute, 0, 0).ok(),
        Some(&[hour, minute, second]) => Time::new(hour, minute, second, 0).ok(),
        _ => None,
    };
    time.ok_or_else(|| {
        let text = units::quoted(text);
        Error::Request(format!("`{field}` must be a time of day such as `22:00`, not {text}"))
    })
}

impl Quiet {
    pub fn read(fields: &QuietFields) -> Result<Self, Error> {
        let (from, to) =
            (time_of_day("quiet.from", &fields.from)?, time_of_day("quiet.to", &fields.to)?);
        if from == to {
            let detail = "`quiet` starts and ends at the same time; to hold all events, pause the subscription";
            return Err(Error::Request(detail.into()));
        }
        let pass = match fields.pass.as_deref().map(|text| (text, Priority::named(text))) {
            None => Some(Priority::Urgent),
            Some(("none", _)) => None,
            Some((_, Some(priority))) if priority > Priority::Low => Some(priority),
            Some((text, _)) => {
                return Err(Error::Request(format!(
                    "`quiet.pass` is `normal`, `high`, `urgent` or `none`, not {}",
                    units::quoted(text)
                )));
            }
        };
        Ok(Self { from, to, zone: zone("quiet.zone", fields.zone.as_deref())?, pass })
    }

    /// Whether the quiet hours hold the events of a lane.
    pub fn holds(&self, lane: u8) -> bool {
        let priority = Priority::ALL.get(usize::from(lane));
        priority.zip(self.pass).is_none_or(|(priority, pass)| *priority < pass)
    }

    /// The first instant at which the zone's clocks show this time or a later one. So a time that is
    /// skipped comes with the change, and one that comes twice counts the first time.
    fn instant_us(&self, date: Date, time: Time) -> Option<i64> {
        let candidates = self.zone.to_ambiguous_timestamp(date.to_datetime(time));
        let is_skipped = matches!(candidates.offset(), AmbiguousOffset::Gap { .. });
        let mut instant = candidates.earlier().ok()?;
        if is_skipped {
            instant = self.zone.following(instant).next()?.timestamp();
        }
        Some(instant.as_microsecond())
    }

    /// If it is quiet now, when that ends.
    pub fn until_us(&self, now_us: i64) -> Option<i64> {
        let today = self.zone.to_datetime(Timestamp::from_microsecond(now_us).ok()?).date();
        [today.yesterday().ok()?, today].into_iter().find_map(|day| {
            let last_day = if self.to < self.from { day.tomorrow().ok()? } else { day };
            let hours = self.instant_us(day, self.from)?..self.instant_us(last_day, self.to)?;
            hours.contains(&now_us).then_some(hours.end)
        })
    }
}
