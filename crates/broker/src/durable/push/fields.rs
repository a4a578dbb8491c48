//! The fields that say how fast and how often a subscription sends. Its courier reads the others.

use crate::limits::{
    ANSWER_TIME_MAX, ATTEMPTS_MAX, BATCH_MAX, CONCURRENCY_MAX, KEYS_AHEAD_MAX, RETRY_AFTER_MAX,
};
use crate::{Error, SubscriptionFields, units};
use std::time::Duration;

/// About four days in all.
const RETRY: [&str; 15] = [
    "3s", "10s", "30s", "1m", "2m", "5m", "10m", "30m", "1h", "2h", "4h", "8h", "12h", "24h", "24h",
];
/// If the subscription names a `key`.
const KEYED_CONCURRENCY: u32 = 16;

#[derive(Debug)]
pub(crate) struct Push {
    /// Before the second attempt, the third, and so on.
    retry_us: Vec<i64>,
    pub concurrency: usize,
    /// Events that have no key are kept in order with each other.
    pub is_serial: bool,
    pub batch: Option<usize>,
    /// The least time from one request to the next.
    pub spacing_us: i64,
}

fn within(field: &str, value: u32, most: u32) -> Result<usize, Error> {
    let detail = || Error::Request(format!("`{field}` is from 1 to the limit of {most}"));
    (1..=most).contains(&value).then_some(value as usize).ok_or_else(detail)
}

fn spacing_us(rate: &str) -> Result<i64, Error> {
    let spacing = |(count, span): (&str, &str)| {
        let (count, span) = (count.trim().parse::<u32>().ok()?, span.trim());
        let one = if span.starts_with(char::is_alphabetic) { "1" } else { "" };
        units::duration_us("rate", &[one, span].concat()).ok()?.checked_div(count.into())
    };
    rate.split_once('/').and_then(spacing).ok_or_else(|| {
        let rate = units::quoted(rate);
        Error::Request(format!(
            "`rate` is requests in a time, such as `10/s` or `5/15m`, not {rate}"
        ))
    })
}

impl Push {
    /// `timeout_us` is that of the subscription's acknowledgements.
    pub fn read(fields: &SubscriptionFields, timeout_us: i64) -> Result<Self, Error> {
        if Duration::from_micros(timeout_us as u64) > ANSWER_TIME_MAX {
            let limit = ANSWER_TIME_MAX.as_secs() / 60;
            let detail = format!("for a destination, `ack_timeout` is over the limit of {limit}m");
            return Err(Error::Request(detail));
        }
        let retry: Vec<&str> = match &fields.retry {
            Some(delays) => delays.iter().map(String::as_str).collect(),
            None => RETRY.into(),
        };
        if retry.len() >= ATTEMPTS_MAX as usize || fields.max_deliveries > Some(ATTEMPTS_MAX) {
            return Err(Error::Request(format!(
                "`retry` or `max_deliveries` is over the limit of {ATTEMPTS_MAX} attempts"
            )));
        }
        let usual = if fields.key.is_some() { KEYED_CONCURRENCY } else { 1 };
        let concurrency = fields.concurrency.unwrap_or(usual);
        let retry_us = retry.into_iter().map(|text| units::duration_us("retry", text));
        Ok(Self {
            retry_us: retry_us.collect::<Result<_, _>>()?,
            concurrency: within("concurrency", concurrency, CONCURRENCY_MAX)?,
            is_serial: concurrency == 1 && fields.key.is_none(),
            batch: fields.batch.map(|most| within("batch", most, BATCH_MAX)).transpose()?,
            spacing_us: fields.rate.as_deref().map_or(Ok(0), spacing_us)?,
        })
    }

    pub fn attempts(&self) -> u32 {
        self.retry_us.len() as u32 + 1
    }

    /// The wait after so many failures, moved by up to a fifth so that retries don't come in waves.
    pub fn delay_us(&self, failures: u32) -> i64 {
        let planned = self.retry_us.get(failures.saturating_sub(1) as usize);
        let planned_us = planned.or(self.retry_us.last()).copied().unwrap_or(1_000_000);
        planned_us + fastrand::i64(-planned_us / 5..=planned_us / 5)
    }

    /// How long to leave a recipient alone that has asked for that.
    pub fn patience_us(asked: Option<Duration>) -> i64 {
        asked.unwrap_or_default().min(RETRY_AFTER_MAX).as_micros() as i64
    }

    /// Waiting events of one priority that are kept in memory, and looked through for a free key.
    pub fn ahead_max(&self) -> usize {
        (self.concurrency * self.batch.unwrap_or(1).max(64)).clamp(256, KEYS_AHEAD_MAX)
    }
}
