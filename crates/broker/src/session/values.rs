//! The current values that a selection has, for a gateway that sends them apart from its events.

use super::replay::STEP_VALUES;
use super::scan::Scanner;
use crate::access::Reads;
use crate::{Broker, Error, Events, Selection, state};

#[derive(Debug)]
pub struct Values {
    selection: Selection,
    /// Values that were set from this sequence on are left out.
    end: u64,
    after: Option<String>,
    is_done: bool,
}

impl Broker {
    /// The values so far, in the order of their topics, perhaps only those `after` one.
    /// A subscription that is in force gets those that are set later.
    pub fn values(&self, asked: Selection, after: Option<String>) -> Result<Values, Error> {
        let selection = self.principal()?.gate(asked, Reads::default()).accepted()?;
        Ok(Values { selection, end: self.core.log.released(), after, is_done: false })
    }
}

impl Values {
    /// The next few, which may be none. `None` after the last.
    pub fn next(&mut self, broker: &Broker) -> Result<Option<Events>, Error> {
        if self.is_done {
            return Ok(None);
        }
        let (core, reader) = (&*broker.core, broker.principal()?);
        let page = state::page(core, &self.selection, self.after.as_deref(), STEP_VALUES)?;
        page.damage.map_or(Ok(()), Err)?;
        (self.is_done, self.after) = (page.last.is_none(), page.last);
        let (mut events, mut scanner) = (Events::default(), None);
        for entry in page.entries.iter().filter(|entry| entry.sequence < self.end) {
            let new = || Scanner::for_replay(core, 0, &self.selection);
            if scanner.get_or_insert_with(new).matches(entry) {
                events.push_seen(reader, entry, 0);
            }
        }
        Ok(Some(events).filter(|_| !self.is_done))
    }
}
