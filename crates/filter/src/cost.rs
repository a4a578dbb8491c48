//! What a filter or a pattern may cost to run, in the units that quotas count. `docs/access.md` has
//! the table.
//!
//! Filters run on their publishers' time, so a price is for a condition's worst case: no key rules it
//! out, and its field is a list or a text. The benchmark `neighbours` times a whole quota of each kind.

use crate::pattern::{Form, Pattern, Schedule};
use crate::{Constant, Expr, Operand, Test};

/// Of a filter's text. Nothing costs less than its length says, so that can be checked first.
pub const SOURCE_BYTES_PER_UNIT: usize = 16;
const TEST: u64 = 25;
const SEARCH: u64 = 100;
const COMPUTED: u64 = 200;
/// For each. A test of several fields may try very many combinations of their elements.
const SEVERAL_FIELDS: u64 = 300;
const ELEMENTS: u64 = 5;
/// Of a run in the middle of a `LIKE` that has a `_`, which is tried at each place of the text.
const RUN_WITH_GAPS: u64 = 2500;
const REGEX: u64 = 200;
/// One of these can be a thousand times slower than others of its length.
const UNBOUNDED_REGEX: u64 = 100_000;
const STATE: u64 = 200;
const PATTERN: u64 = 100;
/// Each event is tried on each attempt that waits.
const ATTEMPTS: u64 = 10;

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
            Self::Any(_, inner) => ELEMENTS * inner.cost(),
            Self::Test(Operand::Field(_), test) => test.cost(),
            Self::Test(_, test) => COMPUTED + test.cost(),
            Self::Relate(..) | Self::Between(_) => COMPUTED,
            _ => 2 * TEST,
        };
        own + states * STATE + if fields > 1 { fields * SEVERAL_FIELDS } else { 0 }
    }
}

impl Test {
    fn cost(&self) -> u64 {
        match self {
            Self::Contains(_) | Self::Compare(_, Constant::Time(_)) => SEARCH,
            Self::Like(like) => {
                let middle = like.runs().iter().skip(1).rev().skip(1);
                let each = middle.map(|run| if run.len() > 1 { RUN_WITH_GAPS } else { SEARCH });
                2 * SEARCH + each.sum::<u64>()
            }
            Self::In(_) => 2 * TEST,
            Self::Matches(regex) => regex.effort().map_or(UNBOUNDED_REGEX, |it| REGEX + it),
            _ => TEST,
        }
    }
}

impl Pattern {
    pub fn cost(&self) -> u64 {
        let filters = self.watches.iter().map(|watch| {
            watch.filter.cost() + watch.relation.as_ref().map_or(0, |it| ATTEMPTS * it.cost())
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
