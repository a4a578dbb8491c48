//! Several brokers on one store, as one service. `ARCHITECTURE.md` has the design.
//!
//! The *hub* is a broker with no clients, which gives every change its place and writes it. A *node*
//! proposes its changes to the hub, follows all that the hub releases, and holds some *shards*. Each is a
//! partition of the log, and a share of the durable work.

mod calls;
mod clock;
mod consumer;
mod deposit;
mod enquiry;
mod hub;
mod message;
mod node;
mod pipe;
mod proposal;
pub(crate) mod shards;

pub(crate) use calls::{Call, Figures, Outcome as Returned};
pub(crate) use clock::Following;
pub use consumer::Consumer;
pub(crate) use consumer::Order;
pub(crate) use deposit::Announcement;
pub(crate) use enquiry::{Answer, Question, Subject, own_digest_us};
pub use hub::{ClusterStatus, NodeStatus};
pub(crate) use hub::{Hub, TOLD};
pub(crate) use message::{Ask, Extra, Reply};
pub(crate) use node::{Absent, Lock, Node, Unanswered};
pub use node::{NodeOptions, Whereabouts};
pub use pipe::{Pipe, PipeEnd};
pub(crate) use proposal::{Offer, Placed};

use crate::tables::Owned;
use crate::{Core, Error, network};
use tidings_matcher::Index;
use tidings_store::Fault;

#[derive(Debug)]
pub(crate) enum Role {
    Alone,
    Hub(Box<Hub>),
    Node(Box<Node>),
}

impl Role {
    /// Has a new index count the members for which this broker needs the events of a deposit.
    pub fn prepare(&self, index: Index) -> Index {
        match self {
            Self::Alone => index,
            Self::Hub(_) => index.with_takers(|member| member / TOLD != 1),
            Self::Node(_) => index.with_takers(|_| true),
        }
    }
}

impl Core {
    #[inline]
    pub fn hub(&self) -> Option<&Hub> {
        if let Role::Hub(hub) = &self.role { Some(hub) } else { None }
    }

    #[inline]
    pub fn node(&self) -> Option<&Node> {
        if let Role::Node(node) = &self.role { Some(node) } else { None }
    }

    #[inline]
    pub fn is_alone(&self) -> bool {
        matches!(self.role, Role::Alone)
    }

    /// Whether this broker does the work of the subscription, observer or client with this name.
    pub fn owns(&self, name: &Owned) -> bool {
        match &self.role {
            Role::Alone => true,
            // An edge's twins go with its link.
            Role::Hub(_) => network::edge_of(name).is_some(),
            Role::Node(node) => node.held().has(name),
        }
    }

    /// Whether some other broker of the cluster may have a subscription to the notices of subscribers and subscriptions.
    pub fn has_listeners_elsewhere(&self) -> bool {
        match &self.role {
            Role::Alone => false,
            Role::Hub(hub) => hub.has_listeners(),
            Role::Node(node) => node.view.borrow().has_listeners,
        }
    }

    /// Whether this broker, or its cluster, has ever been linked to another.
    pub fn is_linked(&self) -> bool {
        self.network.is_in_use() || self.node().is_some_and(|it| it.view.borrow().is_linked)
    }
}

pub(crate) fn unreachable(detail: &str) -> Error {
    Fault::Unreachable(detail.into()).into()
}

pub(crate) fn moving() -> Error {
    unreachable("that is moving to another node of the cluster; try again")
}

/// Waits on a thread that may be one of the runtime's.
pub(crate) fn blocking<T>(wait: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(wait)
}
