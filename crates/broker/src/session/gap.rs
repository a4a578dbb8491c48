//! The event that stands in the place of those that a subscriber can no longer have.

use crate::parcel::{Parcel, Source};
use crate::{Core, now_us};
use std::sync::Arc;
use tidings_event::{AttributesBuf, Batch, Event};
use tidings_store::Entry;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Gap {
    /// The subscriber fell behind, and missed exactly this many.
    Slow {
        count: u64,
    },
    /// It asked for events that the log had dropped, of which there were so many on all topics.
    Retention {
        at_most: Option<u64>,
    },
    Restart,
}

impl Gap {
    /// The event, whose position resumes at the sequence `next`.
    pub fn parcel(self, core: &Core, next: u64) -> Arc<Parcel> {
        let body = match self {
            Self::Slow { count } => format!(r#"{{"reason":"slow","count":{count}}}"#),
            Self::Retention { at_most: Some(most) } => {
                format!(r#"{{"reason":"retention","count":null,"at_most":{most}}}"#)
            }
            Self::Retention { at_most: None } => r#"{"reason":"retention","count":null}"#.into(),
            Self::Restart => r#"{"reason":"restart","count":null}"#.into(),
        };
        let mut attributes = AttributesBuf::default();
        attributes.set_text("type", "tidings.gap");
        let mut batch = Batch::default();
        batch.push_trusted(Event {
            topic: "$tidings/gap",
            attributes: attributes.as_attributes(),
            body: body.as_bytes(),
            implied_json: true,
        });
        let (origin, number, time_us) = (Arc::clone(&core.origin), core.take_numbers(1), now_us());
        let entry = Entry {
            batch,
            origin,
            number,
            time_us,
            sequence: next - 1,
            arrival_us: time_us,
            offset_bytes: 0,
        };
        Parcel::new(Arc::new(entry), Source::Gap)
    }
}
