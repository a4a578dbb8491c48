//! What a subscription changes in an event as it hands it out: the fields that it picks, and the count
//! of those that its throttle held back.

use crate::limits::PICKED_MAX;
use crate::{Error, units};
use tidings_event::{AttributeKind, Event, EventBuf, body};
use tidings_filter::{Root, Step};

/// For each field, the keys that lead to it.
#[derive(Debug, Clone)]
pub struct Picked(Vec<Vec<Box<str>>>);

impl Picked {
    pub(super) fn read(names: &[String]) -> Result<Self, Error> {
        if !(1..=PICKED_MAX).contains(&names.len()) {
            let detail = format!("`pick` has from 1 field to the limit of {PICKED_MAX}");
            return Err(Error::Request(detail));
        }
        let key = |step| if let Step::Key(key) = step { Some(key) } else { None };
        let keys = |name: &String| {
            let path = tidings_filter::parse_field(name).filter(|path| path.root == Root::Body);
            let keys = path.and_then(|path| path.steps.into_iter().map(key).collect());
            keys.filter(|keys: &Vec<_>| !keys.is_empty()).ok_or_else(|| {
                Error::Request(format!(
                    "`pick` names fields of the body, with no index, such as `customer.id`, not {}",
                    units::quoted(name)
                ))
            })
        };
        names.iter().map(keys).collect::<Result<_, _>>().map(Self)
    }

    /// Leaves the event a JSON body that has only these fields.
    pub fn apply(&self, event: &mut EventBuf) {
        let paths: Vec<body::Keys<'_>> = self.0.iter().map(|keys| &keys[..]).collect();
        (event.body, event.implied_json) = (body::pick(&event.as_event(), &paths), true);
        // What is left is UTF-8, and need not fit the whole's schema.
        ["datacontenttype", "dataschema"].iter().for_each(|name| event.attributes.remove(name));
    }
}

/// `None` if the event stays as it is.
pub(super) fn shaped(event: Event<'_>, pick: Option<&Picked>, suppressed: u32) -> Option<EventBuf> {
    let mut event = (pick.is_some() || suppressed > 0).then(|| EventBuf::from(event))?;
    if suppressed > 0 {
        event.attributes.set("suppressed", &suppressed.to_string(), AttributeKind::Literal);
    }
    pick.into_iter().for_each(|pick| pick.apply(&mut event));
    Some(event)
}
