//! An event without the fields that a grant hides.

use super::grant::Hidden;
use smallvec::SmallVec;
use tidings_event::{AttributeKind, Event, EventBuf, Publisher, Stamp, body};

/// On an event that a grant has taken fields out of, or would have if it had had them.
const REDACTED: &str = "redacted";

/// It is filled again for each event, and soon stops allocating.
#[derive(Debug, Default)]
pub(crate) struct Redacted {
    event: EventBuf,
    /// Then the event has among its attributes what may be seen of the publisher.
    hides_publisher: bool,
}

impl Redacted {
    pub(super) fn set<'a>(
        &mut self,
        whole: &Event<'_>,
        stamp: Stamp<'_>,
        hidden: impl IntoIterator<Item = &'a Hidden>,
    ) {
        let Self { event, hides_publisher } = self;
        whole.topic.clone_into(&mut event.topic);
        event.attributes.copy_from(whole.attributes);
        (event.implied_json, *hides_publisher) = (whole.implied_json, false);
        let mut paths = SmallVec::<[body::Keys<'_>; 8]>::new();
        for one in hidden {
            match one {
                Hidden::Attribute(name) => {
                    if Publisher::ATTRIBUTES.contains(&&**name) && !*hides_publisher {
                        *hides_publisher = true;
                        stamp.publisher.into_iter().for_each(|it| it.add_to(&mut event.attributes));
                    }
                    event.attributes.remove(name);
                }
                Hidden::Field(keys) => paths.push(keys),
            }
        }
        event.attributes.set(REDACTED, "true", AttributeKind::Literal);
        if paths.is_empty() {
            return whole.body.clone_into(&mut event.body);
        }
        body::cut(whole, &paths, &mut event.body);
        // What is left is UTF-8, whatever the whole was.
        if let Some((essence, _)) =
            whole.attributes.get("datacontenttype").and_then(|it| it.split_once(';'))
        {
            event.attributes.set_text("datacontenttype", &format!("{essence}; charset=utf-8"));
        }
    }

    #[inline]
    pub fn event(&self) -> Event<'_> {
        self.event.as_event()
    }

    /// What may be seen of the whole event's stamp.
    #[inline]
    pub fn stamp<'a>(&self, whole: Stamp<'a>) -> Stamp<'a> {
        Stamp { publisher: whole.publisher.filter(|_| !self.hides_publisher), ..whole }
    }

    /// The event, to go with a stamp that has no publisher.
    pub(super) fn without_stamp(mut self, whole: Stamp<'_>) -> EventBuf {
        let publisher = self.stamp(whole).publisher;
        publisher.into_iter().for_each(|it| it.add_to(&mut self.event.attributes));
        self.event
    }
}
