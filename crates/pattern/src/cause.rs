//! The events that a partial match holds. Each is a copy, so it outlives the log's.

use std::sync::Arc;
use tidings_event::wire::{put_bytes, put_varint, take_bytes, take_text, take_varint};
use tidings_event::{AttributeKind, AttributesBuf, Event, Origin, Stamp};

/// The attribute of a cause that has lost its body, and of a firing that has such a cause.
pub(crate) const TRUNCATED: &str = "truncated";

/// Shows `take` an event that is [`TRUNCATED`].
pub(crate) fn without_body<T>(event: Event<'_>, take: impl FnOnce(&Event<'_>) -> T) -> T {
    let mut attributes = AttributesBuf::from(event.attributes);
    attributes.set(TRUNCATED, "true", AttributeKind::Literal);
    take(&Event { attributes: attributes.as_attributes(), body: &[], ..event })
}

/// Eight bytes each of its order and its sequence. Then the rest of its stamp, and its record.
#[derive(Debug, Clone)]
pub(crate) struct Copied(Arc<[u8]>);

impl Copied {
    /// `order` counts the events that its run has taken. `scratch` is only for its room.
    #[inline]
    pub fn of(event: &Event<'_>, stamp: &Stamp<'_>, order: u64, scratch: &mut Vec<u8>) -> Self {
        scratch.clear();
        for number in [order, stamp.sequence, stamp.time_us as u64] {
            scratch.extend_from_slice(&number.to_le_bytes());
        }
        put_varint(scratch, stamp.number);
        put_bytes(scratch, stamp.origin.source.as_bytes());
        put_bytes(scratch, stamp.origin.id_prefix.as_bytes());
        event.write(scratch);
        Self(scratch[..].into())
    }

    fn number_at(&self, place: usize) -> u64 {
        self.0[place * 8..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    #[inline]
    pub fn order(&self) -> u64 {
        self.number_at(0)
    }

    pub fn sequence(&self) -> u64 {
        self.number_at(1)
    }

    /// Its stamp takes `origin`, which keeps its prefix for positions.
    pub fn open<'a>(&'a self, origin: &'a mut Origin) -> (Event<'a>, Stamp<'a>) {
        let (number, source, id_prefix, event) = parts(&self.0).unwrap_or_default();
        source.clone_into(&mut origin.source);
        id_prefix.clone_into(&mut origin.id_prefix);
        let (sequence, time_us) = (self.sequence(), self.number_at(2) as i64);
        (event, Stamp { origin, number, sequence, time_us })
    }
}

fn parts(bytes: &[u8]) -> Option<(u64, &str, &str, Event<'_>)> {
    let rest = &mut bytes.get(24..)?;
    Some((take_varint(rest)?, take_text(rest)?, take_text(rest)?, Event::take(rest)?))
}

/// An event, and the watch that took it.
#[derive(Debug, Clone)]
pub(crate) struct Cause {
    pub event: Copied,
    pub watch: u8,
}

/// Oldest first. An event that two steps took is there twice.
#[derive(Debug, Clone, Default)]
pub(crate) enum Causes {
    #[default]
    None,
    One(Cause),
    Many(Box<[Cause]>),
}

impl std::ops::Deref for Causes {
    type Target = [Cause];

    #[inline]
    fn deref(&self) -> &[Cause] {
        match self {
            Self::None => &[],
            Self::One(cause) => std::slice::from_ref(cause),
            Self::Many(causes) => causes,
        }
    }
}

impl Causes {
    pub fn joined(all: impl IntoIterator<Item = Self>) -> Self {
        let all = all.into_iter();
        let mut causes = Vec::with_capacity(all.size_hint().0);
        for some in all {
            match some {
                Self::None => {}
                Self::One(cause) => causes.push(cause),
                Self::Many(more) => causes.extend(more),
            }
        }
        causes.sort_by_key(|cause| cause.event.order());
        match causes.len() {
            0 | 1 => causes.pop().map_or(Self::None, Self::One),
            _ => Self::Many(causes.into()),
        }
    }

    /// That of the first. What has no cause comes before all else.
    pub fn order(&self) -> u64 {
        self.first().map_or(0, |cause| cause.event.order())
    }

    /// Each event once.
    pub fn events(&self) -> impl Iterator<Item = &Copied> {
        self.chunk_by(|a, b| a.event.order() == b.event.order()).map(|same| &same[0].event)
    }

    /// About the memory that it holds, as if it shared none.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.iter().map(|cause| cause.event.0.len() + size_of::<Cause>()).sum()
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        put_varint(out, self.len() as u64);
        for cause in self.iter() {
            out.push(cause.watch);
            put_bytes(out, &cause.event.0);
        }
    }

    pub fn read(input: &mut &[u8]) -> Option<Self> {
        let read = |input: &mut &[u8]| {
            let (watch, bytes) = (*input.split_off_first()?, take_bytes(input)?);
            parts(bytes).map(|_| Self::One(Cause { event: Copied(bytes.into()), watch }))
        };
        match take_varint(input)? {
            1 => read(input),
            count => (0..count).map(|_| read(input)).collect::<Option<Vec<_>>>().map(Self::joined),
        }
    }
}
