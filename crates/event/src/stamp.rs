//! What a broker adds to an event. It is kept once a batch, as numbers, and spelled out only for
//! those who ask, so that taking in an event costs no formatting.

use crate::time::format_micros;
use crate::{AttributesBuf, Event};

/// The `type` of an event whose publisher gave none.
pub const DEFAULT_TYPE: &str = "tidings.message";

/// The parts of a stamp that stay the same for one life of one broker.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Origin {
    /// The `source` of an event whose publisher gave none.
    pub source: String,
    pub id_prefix: String,
    pub position_prefix: String,
}

/// Who published an event, as the broker verified it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Publisher {
    pub principal: String,
    /// Empty if it has none.
    pub tenant: String,
}

impl Publisher {
    /// The attributes that show it, which no client can set.
    pub const ATTRIBUTES: [&str; 2] = ["publisher", "publishertenant"];

    /// Those that it has a value for.
    pub fn attributes(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let values = [&*self.principal, &*self.tenant];
        Self::ATTRIBUTES.into_iter().zip(values).filter(|(_, value)| !value.is_empty())
    }

    /// The values of [`Self::ATTRIBUTES`] that a filter sees. A copy has them in its record.
    #[inline]
    pub fn of<'a>(event: &Event<'a>, stamp: Option<Stamp<'a>>) -> [Option<&'a str>; 2] {
        let stamped = stamp.and_then(|it| it.publisher).map(|it| [&*it.principal, &*it.tenant]);
        let value = |at: usize| {
            let given = event.attributes.get(Self::ATTRIBUTES[at]);
            given.or(stamped.map(|values| values[at]).filter(|it| !it.is_empty()))
        };
        [value(0), value(1)]
    }

    /// For a copy of an event that is to do without its stamp.
    pub fn add_to(&self, attributes: &mut AttributesBuf) {
        self.attributes().for_each(|(name, value)| attributes.add_text(name, value));
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp<'a> {
    pub origin: &'a Origin,
    /// After the origin's prefix, the `id` of an event whose publisher gave none.
    pub number: u64,
    /// After the origin's prefix, the `position`. Events are matched before they have one.
    pub sequence: u64,
    /// The `time` of an event whose publisher gave none, in microseconds since 1970.
    pub time_us: i64,
    /// `None` for the server's own events, and where nobody signs in.
    pub publisher: Option<&'a Publisher>,
}

impl Stamp<'_> {
    /// The stamp of the event `index` places later in the same batch.
    #[inline]
    pub fn offset(self, index: u64) -> Self {
        let (number, sequence) = (self.number, self.sequence);
        Self { number: number.wrapping_add(index), sequence: sequence.wrapping_add(index), ..self }
    }

    pub fn id(&self) -> String {
        format!("{}{}", self.origin.id_prefix, self.number)
    }

    pub fn position(&self) -> String {
        format!("{}{}", self.origin.position_prefix, self.sequence)
    }

    pub fn time(&self) -> String {
        format_micros(self.time_us)
    }
}
