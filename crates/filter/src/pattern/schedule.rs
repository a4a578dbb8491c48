//! The instants of an `EVERY`: a fixed interval, or a cron line in a time zone.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use jiff::tz::TimeZone;

#[derive(Debug, Clone, PartialEq)]
pub enum Schedule {
    /// At each multiple of so many microseconds since 1970.
    Interval(i64),
    Calendar(Box<Cron>, TimeZone),
}

impl Schedule {
    /// The error is the cause, for a message.
    pub fn calendar(line: &str, zone: TimeZone) -> Result<Self, String> {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let hours = fields.get(if fields.len() > 5 { 2 } else { 1 }).or(fields.first());
        // A line for every hour goes by real time, and has a run in each hour that a day really has.
        // Any other goes by the wall clock, and has each of its runs once.
        let is_hourly = hours.is_some_and(|hours| {
            ["*", "*/1", "0-23", "@hourly"].iter().any(|all| all.eq_ignore_ascii_case(hours))
        });
        let rule = if is_hourly { FixedTimeRule::SingleValue } else { FixedTimeRule::All };
        let cron = CronParser::builder().fixed_time_rule(rule).build().parse(line);
        let cron =
            cron.map_err(|fault| faulty_field(&fields).unwrap_or_else(|| fault.to_string()))?;
        Ok(Self::Calendar(Box::new(cron), zone))
    }

    /// The first instant after this one, if there is any.
    pub fn next_us(&self, after_us: i64) -> Option<i64> {
        match self {
            Self::Interval(every_us) => (after_us.div_euclid(*every_us) + 1).checked_mul(*every_us),
            Self::Calendar(cron, zone) => {
                let second = Timestamp::from_second(after_us.div_euclid(1_000_000)).ok()?;
                let next = cron
                    .find_next_occurrence(&second.to_zoned_datetime(zone.clone()), false)
                    .ok()?;
                Some(next.timestamp().as_microsecond())
            }
        }
    }
}

/// Names the first field of a cron line that is refused by itself, which the library doesn't say.
fn faulty_field(fields: &[&str]) -> Option<String> {
    const NAMES: [&str; 6] = ["second", "minute", "hour", "day", "month", "weekday"];
    let names = NAMES.get(6_usize.checked_sub(fields.len()).filter(|skipped| *skipped < 2)?..)?;
    let is_refused = |at: &usize| {
        let alone = (0..fields.len()).map(|other| if other == *at { fields[other] } else { "*" });
        CronParser::new().parse(&alone.collect::<Vec<_>>().join(" ")).is_err()
    };
    (0..fields.len())
        .find(is_refused)
        .map(|at| format!("the {} can't be {}", names[at], fields[at]))
}
