//! All that the hub sends, in one order. One thread encodes it, once for all nodes.

use super::Hub;
use crate::Error;
use crate::cluster::Announcement;
use crate::cluster::message::{Extra, Released, ToNode};
use crate::cluster::pipe::{Outlet, encode};
use crate::log::VOLATILE;
use crate::tables::*;
use bytes::Bytes;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use tidings_store::{Edits, Entry, Table, pack};

/// Past this, a node is cut off, and catches up from the store.
const QUEUED_BYTES_MAX: usize = 256 << 20;
/// Those of which nodes keep something in memory.
const KEPT: [Table; 13] = [
    CHANNELS,
    TEMPLATES,
    CLASSES,
    SUBSCRIPTIONS,
    STATES,
    TOKENS,
    ROLES,
    BANS,
    HOOKS,
    CLIENTS,
    ADVERTISEMENTS,
    OBSERVERS,
    PLUGINS,
];

type Entries = Vec<(Arc<Entry>, Option<Box<Extra>>)>;

#[derive(Debug)]
pub(super) enum Item {
    Join(u32, Outlet),
    Leave(u32),
    To(u32, ToNode),
    All(ToNode),
    Released(Entries, Vec<Announcement>, u64),
}

pub(super) fn start() -> Result<mpsc::Sender<Item>, Error> {
    let (sender, items) = mpsc::channel();
    crate::keeper::spawn("feed", move || run(&items))?;
    Ok(sender)
}

fn run(items: &mpsc::Receiver<Item>) {
    let mut outlets = BTreeMap::<u32, Outlet>::new();
    for item in items {
        let message = match item {
            Item::Join(session, outlet) => {
                outlets.insert(session, outlet);
                continue;
            }
            Item::Leave(session) => {
                outlets.remove(&session).inspect(|it| it.close());
                continue;
            }
            Item::To(session, message) => {
                outlets.get(&session).inspect(|it| it.send(&message));
                continue;
            }
            Item::All(message) => message,
            Item::Released(entries, deposits, end) => {
                let mut packed = Vec::with_capacity(
                    entries.iter().map(|it| it.0.batch.records().len() + 64).sum(),
                );
                pack(entries.iter().map(|it| &*it.0), &mut packed);
                let extras = (0..).zip(entries).filter_map(|(at, it)| Some((at, *it.1?))).collect();
                ToNode::Released(Released { entries: packed.into(), extras, deposits, end })
            }
        };
        let bytes = encode(&message);
        outlets
            .extract_if(.., |_, it| it.queued_bytes() > QUEUED_BYTES_MAX)
            .for_each(|it| it.1.close());
        outlets.values().for_each(|it| it.send_bytes(bytes.clone()));
    }
    outlets.values().for_each(Outlet::close);
}

impl Hub {
    pub(super) fn send(&self, item: Item) {
        // The thread ends only with this sender.
        _ = self.feed.send(item);
    }

    /// Called under the commit lock, with all the entries and deposits before `end`.
    pub fn released(&self, entries: Entries, deposits: Vec<Announcement>, end: u64) {
        entries
            .iter()
            .rfind(|it| it.0.terms.channel == VOLATILE)
            .inspect(|it| self.volatile_end.store(it.0.end(), Relaxed));
        if entries.len() + deposits.len() > 0 {
            self.send(Item::Released(entries, deposits, end));
        }
    }

    /// Called once the edits are written, and before their events are released.
    pub fn edited(&self, edits: &Edits) {
        let kept = edits.iter().filter(|it| KEPT.contains(&it.0));
        let rows: Vec<_> =
            kept.map(|(table, key, _)| (table.0, Bytes::copy_from_slice(key))).collect();
        if !rows.is_empty() {
            self.send(Item::All(ToNode::Edited(rows)));
        }
    }
}
