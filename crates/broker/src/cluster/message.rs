//! What a node and its hub say to each other.

use super::deposit::{Announcement, Declined, Deposited};
use super::enquiry::{Answer, Question};
use super::proposal::{Placed, Proposal};
use super::shards::Shards;
use crate::Error;
use crate::patterns::placement::PartOrder;
use crate::publish::{Keys, Repeats};
use crate::tables::Owned;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::time::Duration;
use tidings_store::{Fault, Lease};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Hello {
    pub name: String,
    pub address: String,
    pub version: String,
    /// Tells one start of a node from any other.
    pub run_us: i64,
    /// These must be the same on all nodes.
    pub broker: String,
    pub needs_sign_in: bool,
    pub is_draining: bool,
    pub has_listeners: bool,
    /// How many nodes its last hub had, or 0.
    pub company: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ToHub {
    Hello(Hello),
    Ask(u64, Ask),
    /// Ends a draft that has staged nothing.
    Unlock,
    /// It has carried out [`ToNode::Hold`], and all that it staged before is written.
    Held(Shards),
    /// Ends its part in a round.
    Done(u64, Option<Load>),
    Told(Vec<Told>),
    HasListeners,
    /// Its subscriptions have.
    Changed,
    /// It is about to stop.
    Leaving,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Ask {
    Place(Vec<Request>),
    /// Begins a draft, once all earlier ones are written.
    Lock,
    Repeats(Keys),
    /// The answer comes after all that has been released.
    Time,
    /// Is answered once every node, and every linked broker, has what was changed before.
    Everywhere,
    /// Is answered once no other node has a connection of the client with this name.
    Oust(Owned),
    Enquire(Question),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Whole(Box<Proposal>),
    Deposited(Deposited),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Done,
    /// One for each transaction, as far as a deposit that was declined. Nothing after that was taken up.
    Placed(Vec<Result<Placed, Relayed>>, Option<Declined>),
    Repeats(Keys, Repeats),
    Time(i64),
    Answer(Result<Answer, Relayed>),
}

/// A change to a node's subscriptions. Each has a number of the node's choosing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Told {
    /// The filter passes all that the term does. With a group, the hub chooses among its members.
    Joined {
        number: u32,
        topic: String,
        filter: String,
        states: Vec<String>,
        group: Option<String>,
    },
    /// A part of a pattern, for another broker to run.
    Ordered {
        number: u32,
        order: PartOrder,
    },
    Left(u32),
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Load {
    pub subscriptions: u64,
    pub observers: u64,
    pub streams: u64,
    pub deliveries: u64,
    pub deposited_bytes: u64,
    /// It has told all its interests.
    pub is_watching: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ToNode {
    Welcome(Welcome),
    Refused(String),
    Reply(u64, Reply),
    Released(Released),
    /// No later event arrives before this.
    Time(i64),
    /// Rows that nodes keep in memory, each by its table and key.
    Edited(Vec<(u8, Bytes)>),
    View(View),
    Hold(Shards, Lease),
    /// With a name it ousts that client, and without one it catches up.
    Round(u64, Option<Owned>),
    Drain(bool),
    /// The hub has taken up no request after this one.
    Bye(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Released {
    pub entries: Bytes,
    /// What some of them have beside, by their places.
    pub extras: Vec<(u32, Extra)>,
    pub deposits: Vec<Announcement>,
    /// All before this sequence have now come.
    pub end: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Welcome {
    pub session: u32,
    pub epoch: u64,
    /// Earlier events are in the store, and later ones will be released to it.
    pub start: u64,
    /// One before that which no event has, for a gap of this node's alone.
    pub spare: u64,
    /// The end of the last volatile entry.
    pub volatile_end: u64,
    pub now_us: i64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Extra {
    /// The members of groups that were chosen: a session, an event's place, and the member's number.
    pub picks: Vec<(u32, u32, u32)>,
    /// If it is a gap, where events were lost.
    pub topics: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct View {
    /// That of the hub's writer. It is 0 while a node has no hub.
    pub epoch: u64,
    pub hub_address: String,
    pub peers: Vec<Peer>,
    pub has_listeners: bool,
    /// The hub needs the nodes' interests.
    pub is_watched: bool,
    pub is_linked: bool,
    /// These change with what brokers offer, and with the subscriptions of any node or broker.
    pub offers_version: u64,
    pub demand_version: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Peer {
    pub session: u32,
    pub address: String,
    pub run_us: i64,
    pub shards: Shards,
}

/// An error on its way to another node.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Relayed {
    code: String,
    detail: String,
    quota: Option<(String, Duration)>,
}

/// For the few words that another node has as constants.
pub(super) fn constant(word: &str) -> &'static str {
    static KNOWN: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let known = &mut *KNOWN.lock();
    let word = known.get(word).copied().unwrap_or_else(|| Box::leak(word.into()));
    known.insert(word);
    word
}

impl From<Error> for Relayed {
    fn from(error: Error) -> Self {
        let quota = if let Error::Quota { quota, retry_after, .. } = error {
            Some((quota.into(), retry_after))
        } else {
            None
        };
        Self { code: error.code().into(), detail: error.to_string(), quota }
    }
}

impl From<Relayed> for Error {
    fn from(Relayed { code, detail, quota }: Relayed) -> Self {
        match (&*code, quota) {
            (_, Some((quota, retry_after))) => {
                Self::Quota { quota: constant(&quota), detail, retry_after }
            }
            ("unavailable", _) => Fault::Unreachable(detail).into(),
            ("not_found", _) => Self::NotFound(detail),
            (code, _) => Self::Relayed { code: constant(code), detail },
        }
    }
}
