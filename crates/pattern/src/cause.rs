//! The events that a partial match holds. Each is a copy, so it outlives the log's.

use smallvec::SmallVec;
use std::sync::Arc;
use tidings_event::wire::{put_bytes, put_varint, take_bytes, take_text, take_varint};
use tidings_event::{AttributeKind, AttributesBuf, Event, Origin, Stamp};
use triomphe::ThinArc;

/// The attribute of a cause that has lost its body, and of a firing that has such a cause.
pub(crate) const TRUNCATED: &str = "truncated";

/// Shows `take` an event that is [`TRUNCATED`].
pub(crate) fn without_body<T>(event: Event<'_>, take: impl FnOnce(&Event<'_>) -> T) -> T {
    let mut attributes = AttributesBuf::from(event.attributes);
    attributes.set(TRUNCATED, "true", AttributeKind::Literal);
    take(&Event { attributes: attributes.as_attributes(), body: &[], ..event })
}

#[derive(Debug)]
struct Head {
    /// Counts the events that its run has taken.
    order: u64,
    /// Its stamp, with no prefix for positions.
    origin: Arc<Origin>,
    number: u64,
    sequence: u64,
    time_us: i64,
}

/// An event's stamp and its record, in one allocation that one word points to.
#[derive(Debug, Clone)]
pub(crate) struct Copied(ThinArc<Head, u8>);

/// Makes copies that share their origins.
#[derive(Debug, Default)]
pub(crate) struct Copier {
    /// The latest last.
    origins: Vec<Arc<Origin>>,
    record: Vec<u8>,
    /// A copy has its publisher among these, and not in its stamp.
    attributes: AttributesBuf,
}

impl Copier {
    #[inline]
    fn origin(&mut self, source: &str, id_prefix: &str) -> Arc<Origin> {
        const ORIGINS_MAX: usize = 64;
        let is_same = |it: &&Arc<Origin>| it.id_prefix == id_prefix && it.source == source;
        if let Some(known) = self.origins.iter().rfind(is_same) {
            return Arc::clone(known);
        }
        let origin = Arc::new(Origin {
            source: source.into(),
            id_prefix: id_prefix.into(),
            ..Origin::default()
        });
        self.origins.drain(..usize::from(self.origins.len() == ORIGINS_MAX));
        self.origins.push(Arc::clone(&origin));
        origin
    }

    #[inline]
    pub fn copy(&mut self, event: &Event<'_>, stamp: &Stamp<'_>, order: u64) -> Copied {
        /// It keeps no more room than this for the next.
        const KEPT_BYTES_MAX: usize = 64 << 10;
        let Stamp { origin, number, sequence, time_us, publisher } = *stamp;
        let origin = self.origin(&origin.source, &origin.id_prefix);
        match publisher {
            None => event.write(&mut self.record),
            Some(publisher) => {
                self.attributes.copy_from(event.attributes);
                publisher.add_to(&mut self.attributes);
                Event { attributes: self.attributes.as_attributes(), ..*event }
                    .write(&mut self.record);
            }
        }
        let head = Head { order, origin, number, sequence, time_us };
        let copy = Copied(ThinArc::from_header_and_slice(head, &self.record));
        self.record.clear();
        self.record.shrink_to(KEPT_BYTES_MAX);
        copy
    }

    fn read(&mut self, input: &mut &[u8]) -> Option<Copied> {
        let [order, sequence, time_us, number] = [(); 4].map(|()| take_varint(input));
        let (origin, record) =
            (self.origin(take_text(input)?, take_text(input)?), take_bytes(input)?);
        Event::take(&mut { record })?;
        let head = Head {
            order: order?,
            origin,
            number: number?,
            sequence: sequence?,
            time_us: time_us? as i64,
        };
        Some(Copied(ThinArc::from_header_and_slice(head, record)))
    }
}

impl Copied {
    #[inline]
    pub fn order(&self) -> u64 {
        self.0.header.header.order
    }

    pub fn sequence(&self) -> u64 {
        self.0.header.header.sequence
    }

    #[inline]
    pub fn open(&self) -> (Event<'_>, Stamp<'_>) {
        let Head { ref origin, number, sequence, time_us, .. } = self.0.header.header;
        let event = Event::take(&mut &self.0.slice).unwrap_or_default();
        (event, Stamp { origin, number, sequence, time_us, publisher: None })
    }

    #[inline]
    fn size_bytes(&self) -> usize {
        self.0.slice.len() + size_of::<Head>() + 2 * size_of::<usize>()
    }

    fn write(&self, out: &mut Vec<u8>) {
        let Head { order, ref origin, number, sequence, time_us } = self.0.header.header;
        [order, sequence, time_us as u64, number].into_iter().for_each(|it| put_varint(out, it));
        for bytes in [origin.source.as_bytes(), origin.id_prefix.as_bytes(), &self.0.slice] {
            put_bytes(out, bytes);
        }
    }
}

/// An event, and the watch that took it.
#[derive(Debug, Clone)]
pub(crate) struct Cause {
    pub event: Copied,
    pub watch: u8,
    /// Never read. The values that it can't have let the enums around it do without tags.
    _room: bool,
}

impl Cause {
    #[inline]
    pub fn new(event: Copied, watch: u8) -> Self {
        Self { event, watch, _room: false }
    }
}

/// Oldest first. An event that two steps took is there twice.
#[derive(Debug, Clone, Default)]
pub(crate) enum Causes {
    #[default]
    None,
    One(Cause),
    Many(ThinArc<(), Cause>),
}

impl std::ops::Deref for Causes {
    type Target = [Cause];

    #[inline]
    fn deref(&self) -> &[Cause] {
        match self {
            Self::None => &[],
            Self::One(cause) => std::slice::from_ref(cause),
            Self::Many(causes) => &causes.slice,
        }
    }
}

impl Causes {
    pub fn joined(all: impl IntoIterator<Item = Self>) -> Self {
        let all = all.into_iter();
        let mut causes = SmallVec::<[Cause; 8]>::with_capacity(all.size_hint().0);
        for some in all {
            match some {
                Self::None => {}
                Self::One(cause) => causes.push(cause),
                Self::Many(more) => causes.extend(more.slice.iter().cloned()),
            }
        }
        causes.sort_by_key(|cause| cause.event.order());
        match causes.len() {
            0 | 1 => causes.pop().map_or(Self::None, Self::One),
            _ => Self::Many(ThinArc::from_header_and_iter((), causes.into_iter())),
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
        self.iter().map(|cause| cause.event.size_bytes() + size_of::<Cause>()).sum()
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        put_varint(out, self.len() as u64);
        for cause in self.iter() {
            out.push(cause.watch);
            cause.event.write(out);
        }
    }

    pub fn read(input: &mut &[u8], copier: &mut Copier) -> Option<Self> {
        let mut read = |input: &mut &[u8]| {
            let watch = *input.split_off_first()?;
            Some(Self::One(Cause::new(copier.read(input)?, watch)))
        };
        match take_varint(input)? {
            1 => read(input),
            count => (0..count).map(|_| read(input)).collect::<Option<Vec<_>>>().map(Self::joined),
        }
    }
}
