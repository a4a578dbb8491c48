//! The kinds of position. Each is a letter, the store's incarnation, and last a number.
//!
//! | form | resumes |
//! |---|---|
//! | `pI.S` | After `S`. |
//! | `qI.L-N-H-U.S` | After a cursor for each priority, the lowest first. An empty one is `S`. |
//! | `sI.S` | With the current state. |
//! | `eI.M.0` | With all that is kept. `M` tells whether more has been dropped since. |
//! | `fI.S-T-B.F.N` | After the `N`th firing from the time `F` on, of a pattern that started at the sequence `S` and the time `T`, and was asked for at `B`. |

use crate::patterns::{Course, Reached};
use crate::{Core, Start};

/// By priority, the sequence that it has come to, where that is not the position's own.
pub(crate) type Cursors = [Option<u64>; 4];

#[derive(Debug, Clone, Default)]
pub(crate) struct Position {
    /// `None` is the plain one.
    pub prefix: Option<String>,
    pub sequence: u64,
}

impl Position {
    pub fn plain(sequence: u64) -> Self {
        Self { prefix: None, sequence }
    }

    pub fn of_cursors(core: &Core, cursors: Cursors, sequence: u64) -> Self {
        let prefix = cursors.iter().any(Option::is_some).then(|| {
            let mut prefix = format!("q{:016x}.", core.run.incarnation);
            for (cursor, end) in cursors.into_iter().zip(['-', '-', '-', '.']) {
                prefix.extend(cursor.map(|cursor| cursor.to_string()));
                prefix.push(end);
            }
            prefix
        });
        Self { prefix, sequence }
    }

    pub fn of_state(core: &Core, sequence: u64) -> Self {
        Self { prefix: Some(format!("s{:016x}.", core.run.incarnation)), sequence }
    }

    pub fn of_earliest(core: &Core, mark: u64) -> Self {
        Self { prefix: Some(format!("e{:016x}.{mark}.", core.run.incarnation)), sequence: 0 }
    }

    pub fn of_firing(core: &Core, course: &Course, Reached { time_us, count }: Reached) -> Self {
        let (Course { sequence, start_us, born_us, .. }, incarnation) =
            (course, core.run.incarnation);
        let prefix =
            format!("f{incarnation:016x}.{sequence:x}-{start_us:x}-{born_us:x}.{time_us:x}.");
        Self { prefix: Some(prefix), sequence: count }
    }

    pub fn text(&self, core: &Core) -> String {
        match &self.prefix {
            Some(prefix) => format!("{prefix}{}", self.sequence),
            None => core.position(self.sequence),
        }
    }
}

pub(crate) fn parse(text: &str) -> Option<Start> {
    let (letter, rest) = text.split_at_checked(1)?;
    let (incarnation, rest) = rest.split_once('.').filter(|(digits, _)| digits.len() == 16)?;
    let incarnation = u64::from_str_radix(incarnation, 16).ok()?;
    match (letter, rest.split_once('.')) {
        ("p", None) => Some(Start::After { incarnation, sequence: rest.parse().ok()? }),
        ("s", None) => rest.parse::<u64>().ok().map(|_| Start::State),
        ("e", Some((mark, "0"))) => Some(Start::Kept { incarnation, mark: mark.parse().ok()? }),
        ("q", Some((cursors, sequence))) => {
            let sequence = sequence.parse().ok()?;
            let cursor = |text: &str| if text.is_empty() { Ok(sequence) } else { text.parse() };
            let sequences: Result<Vec<u64>, _> = cursors.split('-').map(cursor).collect();
            Some(Start::AfterEach { incarnation, sequences: sequences.ok()?.try_into().ok()? })
        }
        ("f", Some((course, rank))) => {
            let (time, count) = rank.split_once('.')?;
            let numbers = course.split('-').chain([time]).map(|hex| i64::from_str_radix(hex, 16));
            let [sequence, start_us, born_us, time_us] =
                numbers.collect::<Result<Vec<_>, _>>().ok()?[..]
            else {
                return None;
            };
            let (sequence, count) = (u64::try_from(sequence).ok()?.max(1), count.parse().ok()?);
            Some(Start::Fired { incarnation, sequence, start_us, born_us, time_us, count })
        }
        _ => None,
    }
}
