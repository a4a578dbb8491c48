//! A publish that also keeps its event as the topic's value. One with no body removes the value, and
//! the event's expiry is the value's lease.

use super::change::{read, remove_by, set_to, typed};
use super::row::Row;
use crate::access::{Principal, Verb};
use crate::draft::Draft;
use crate::publish::{EXPIRY, Sender};
use crate::{Broker, Error, Notes, Ticket};
use tidings_event::time::parse_instant;
use tidings_event::{Batch, EventBuf};

fn retain(draft: &mut Draft<'_>, old: Option<Row>, mut event: EventBuf, sender: Sender) {
    match old {
        _ if !event.body.is_empty() => {
            let expiry = event.attributes.as_attributes().get(EXPIRY).and_then(parse_instant);
            let lease_us = expiry.map(|time| (time.as_microsecond() - draft.now_us()).max(1));
            let batch = typed(event, old.as_ref());
            set_to(draft, old, batch, lease_us, sender);
        }
        // Like any deletion it has the old body, so that it meets the same filters.
        Some(old) => {
            let last = old.event();
            (event.body, event.implied_json) = (last.body.into(), last.implied_json);
            match last.attributes.get("datacontenttype") {
                Some(media) => event.attributes.set_text("datacontenttype", media),
                None => event.attributes.remove("datacontenttype"),
            }
            remove_by(draft, &old, event, "deleted", sender);
        }
        None => draft.transaction.add(Batch::of(event.as_event()), sender),
    }
}

/// For one who may publish the event. Gives `false` if the value that is there is not theirs to change.
pub(crate) fn retain_for(
    draft: &mut Draft<'_>,
    owner: &Principal,
    event: EventBuf,
    sender: Sender,
) -> Result<bool, Error> {
    let old = read(draft, &event.topic)?;
    let is_own = old.as_ref().is_none_or(|it| owner.allows(Verb::Publish, &it.event(), it.stamp()));
    if is_own {
        retain(draft, old, event, sender);
    }
    Ok(is_own)
}

impl Broker {
    /// Publishes an event and keeps it, in one step with changes to a client's notes.
    pub fn retain(&self, event: EventBuf, notes: Notes) -> Result<Ticket, Error> {
        event.as_event().check()?;
        let sender = self.sender(None)?;
        let (mut draft, old) = self.begin_state(&event.topic)?;
        self.admit(&Batch::of(event.as_event()))?;
        retain(&mut draft, old, event, sender);
        draft.transaction.edits.extend(&notes.edits);
        Ok(draft.stage()?.ticket)
    }
}
