//! From when a subscriber wants events, and where in the log that is.

use crate::gap::Gap;
use crate::log::VOLATILE;
use crate::{Core, Error, Selection, units};
use std::str::FromStr;
use tidings_event::time::{SignedDuration, Timestamp, parse_duration, parse_instant};
use tidings_store::Holding;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Start {
    #[default]
    Now,
    Earliest,
    Ago(SignedDuration),
    Time(Timestamp),
    /// After the event at a position.
    After {
        incarnation: u64,
        sequence: u64,
    },
    /// The current state, and then live events.
    State,
}

impl FromStr for Start {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let position = || {
            let (incarnation, sequence) = text.strip_prefix('p')?.split_once('.')?;
            let incarnation =
                u64::from_str_radix(incarnation, 16).ok().filter(|_| incarnation.len() == 16)?;
            Some(Self::After { incarnation, sequence: sequence.parse().ok()? })
        };
        let word = match text {
            "now" => Some(Self::Now),
            "earliest" => Some(Self::Earliest),
            "state" => Some(Self::State),
            _ => None,
        };
        word.or_else(position)
            .or_else(|| parse_duration(text).map(Self::Ago))
            .or_else(|| parse_instant(text).map(Self::Time))
            .ok_or_else(|| {
                Error::Request(format!(
                    "can't start from {}; give `now`, `earliest`, `state`, a duration such as \
                     `10m`, a time such as `2026-01-01T00:00:00Z`, or an event's position",
                    units::quoted(text)
                ))
            })
    }
}

/// The beginning of a replay.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Beginning {
    /// At least 1.
    pub sequence: u64,
    /// Events that were asked for may have gone.
    pub gap: Option<Gap>,
}

impl Start {
    /// `None` if nothing is to be replayed.
    pub(crate) fn locate(
        self,
        core: &Core,
        wanted: &Selection,
    ) -> Result<Option<Beginning>, Error> {
        let since = |time_us: i64| {
            let is_cut = |held: &Holding| held.dropped_until_us.is_some_and(|at| at >= time_us);
            let gap = loss(core, wanted, is_cut, |_, made_us| made_us <= time_us);
            Ok::<_, Error>(Beginning { sequence: core.log.seek(time_us)?.max(1), gap })
        };
        Ok(Some(match self {
            Self::Now | Self::State => return Ok(None),
            Self::Earliest => Beginning { sequence: 1, gap: None },
            Self::Ago(duration) => {
                let ago_us = duration.as_micros().try_into().unwrap_or(i64::MAX);
                since(core.now_us().saturating_sub(ago_us))?
            }
            Self::Time(time) => since(time.as_microsecond())?,
            Self::After { incarnation, .. } if incarnation != core.run.incarnation => {
                Beginning { sequence: 1, gap: Some(Gap::Restart) }
            }
            Self::After { sequence, .. } if sequence >= core.log.released() => {
                let detail = "no event has that position yet; give one that an event had";
                return Err(Error::Request(detail.into()));
            }
            Self::After { sequence, .. } => {
                Beginning { sequence: sequence + 1, gap: loss_from(core, wanted, sequence + 1) }
            }
        }))
    }
}

/// Whether wanted events from `sequence` on may have gone.
pub(crate) fn loss_from(core: &Core, wanted: &Selection, sequence: u64) -> Option<Gap> {
    loss(core, wanted, |held| held.kept_from > sequence, |made, _| made <= sequence)
}

/// `predates` says, of the sequence and time at which a channel took over its topics, whether that
/// was before all the wanted events.
fn loss(
    core: &Core,
    wanted: &Selection,
    is_cut: impl Fn(&Holding) -> bool,
    predates: impl Fn(u64, i64) -> bool,
) -> Option<Gap> {
    let mut cut = core.log.holdings();
    cut.retain(|_, held| is_cut(held));
    if cut.is_empty() {
        return None;
    }
    core.catalogue.retain_sources(&mut cut, wanted, predates);
    let is_restart = cut.keys().eq([&VOLATILE]) && !core.log.has_dropped_volatile();
    (!cut.is_empty()).then_some(if is_restart { Gap::Restart } else { Gap::Retention })
}
