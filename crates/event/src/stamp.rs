//! What a broker adds to an event. It is kept once a batch, as numbers, and spelled out only for
//! those who ask, so that taking in an event costs no formatting.

use crate::time::format_micros;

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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp<'a> {
    pub origin: &'a Origin,
    /// After the origin's prefix, the `id` of an event whose publisher gave none.
    pub number: u64,
    /// After the origin's prefix, the `position`. Events are matched before they have one.
    pub sequence: u64,
    /// The `time` of an event whose publisher gave none, in microseconds since 1970.
    pub time_us: i64,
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
