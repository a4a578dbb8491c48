//! What a filter or a pattern may cost to run, in the units that quotas count. A plain comparison
//! is 1. `docs/access.md` has the table.

use crate::pattern::{Form, Pattern, Schedule};
use crate::{Constant, Expr, Operand, Test};

/// Of a filter's text. Nothing costs less than its length says, so that can be checked first.
pub const SOURCE_BYTES_PER_UNIT: usize = 16;
const SEARCH: u64 = 10;
const REGEX: u64 = 100;
/// Filters run on their publishers' time, and one of these can take as long as so many comparisons.
const UNBOUNDED_REGEX: u64 = 100_000;
/// A test of several fields may try very many combinations of their elements.
const SEVERAL_FIELDS: u64 = 100;
const STATE: u64 = 50;
const PATTERN: u64 = 100;

impl Expr {
    pub fn cost(&self) -> u64 {
        let (mut fields, mut states) = (0, 0);
        self.own_paths(&mut |path| {
            fields += 1;
            states += u64::from(path.is_of_state());
        });
        let own = match self {
            Self::And(parts) | Self::Or(parts) => parts.iter().map(Self::cost).sum(),
            Self::Not(inner) => inner.cost(),
            Self::Any(_, inner) => SEARCH * inner.cost(),
            Self::Test(Operand::Field(_), test) => test.cost(),
            Self::Test(_, test) => 1 + test.cost(),
            _ => 1,
        };
        own + states * STATE + if fields > 1 { fields * SEVERAL_FIELDS / 2 } else { 0 }
    }
}

impl Test {
    fn cost(&self) -> u64 {
        match self {
            Self::Contains(_) | Self::Compare(_, Constant::Time(_)) => SEARCH,
            Self::Like(like) => SEARCH + like.runs().iter().map(Vec::len).sum::<usize>() as u64,
            Self::Matches(regex) => regex.effort().map_or(UNBOUNDED_REGEX, |it| REGEX + it),
            _ => 1,
        }
    }
}

impl Pattern {
    pub fn cost(&self) -> u64 {
        let filters = self.watches.iter().map(|watch| {
            // Each event is tried on each attempt that waits.
            watch.filter.cost() + watch.relation.as_ref().map_or(0, |it| PATTERN * it.cost())
        });
        PATTERN + filters.sum::<u64>()
    }

    /// The most times in a second that the clock alone fires it for one key.
    pub fn ticks_per_second(&self) -> f64 {
        let ticks = self.nodes.iter().map(|node| match node.form {
            Form::Every(Schedule::Interval(every_us)) => 1e6 / every_us as f64,
            Form::Every(Schedule::Calendar(..)) => 1.0,
            _ => 0.0,
        });
        ticks.sum()
    }
}
