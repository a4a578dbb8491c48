//! What a server's settings, and the ticket that it once joined with, say of its place in a network.

use super::dials::Dials;
use super::{JoinTicket, Scope};
use crate::limits::EDGE_BUFFER_BYTES;
use crate::tables::{BROKERS, DOMAINS};
use crate::{Error, units};
use serde::{Deserialize, Serialize};
use tidings_routing::{BrokerId, Router};
use tidings_store::Contents;

#[derive(Debug, Clone, Default)]
pub struct NetworkOptions {
    /// That of which it is the border.
    pub domain: Option<String>,
    pub is_edge: bool,
    pub allowance: Allowance,
    /// The URL at which other brokers reach it, and who is told.
    pub entry_point: Option<(String, Scope)>,
    /// One that it is about to join with.
    pub ticket: Option<JoinTicket>,
    /// It has not been given a name, and so takes its ticket's.
    pub is_unnamed: bool,
}

/// What an edge lets wait for its link, and go over it, each way.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub buffer: Option<u64>,
    /// So many bytes in so many microseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<(u64, i64)>,
}

impl Allowance {
    /// Of a text such as `10MiB/1d`.
    pub fn read_budget(text: &str) -> Result<(u64, i64), Error> {
        let fault =
            || Error::Request("a budget is a size, `/` and a duration, as in 10MiB/1d".into());
        let (size, period) = text.split_once('/').ok_or_else(fault)?;
        Ok((
            units::size_bytes("budget", size.trim())?,
            units::duration_us("budget", period.trim())?,
        ))
    }

    pub(super) fn apply(self, router: &mut Router, peer: BrokerId) {
        let budget =
            self.budget.map(|(bytes, period_us)| (bytes.max(1), period_us.clamp(1, 1 << 55)));
        router.set_allowance(peer, Some(self.buffer.unwrap_or(EDGE_BUFFER_BYTES)), budget);
    }
}

#[derive(Debug)]
pub(crate) struct Start {
    pub name: String,
    pub(super) options: NetworkOptions,
    pub(super) dials: Dials,
}

impl Start {
    pub fn is_edge(&self) -> bool {
        self.options.is_edge
    }

    /// Refuses settings that don't fit the part which the folder has had.
    pub fn load(
        stored: &dyn Contents,
        id: BrokerId,
        name: String,
        mut options: NetworkOptions,
    ) -> Result<Self, Error> {
        let (dials, refuse) =
            (Dials::load(stored)?, |detail: &str| Err(Error::Conflict(detail.into())));
        let (known, parent) = (stored.scan(BROKERS, &[], None, 2)?, id.parent().0.to_be_bytes());
        let ticket = options
            .ticket
            .take()
            .or_else(|| dials.all.borrow().values().find_map(|it| it.ticket.clone()));
        options.is_edge |= ticket.as_ref().is_some_and(JoinTicket::is_for_edge)
            || dials.all.borrow().values().any(|it| it.is_parent)
            || known.iter().any(|it| it.0 == parent);
        let domain = options.domain.or(ticket.as_ref().and_then(|it| it.domain.clone()));
        options.domain = domain.map(|it| super::domains::normal_name(&it)).transpose()?;
        if options.is_edge && (options.domain.is_some() || known.iter().any(|it| it.0 != parent)) {
            return refuse(
                "an edge knows only its parent, and this broker is a border or has been linked to others; give it an empty folder",
            );
        } else if options.domain.is_none() && !stored.scan(DOMAINS, &[], None, 1)?.is_empty() {
            return refuse(
                "it has rules for other domains, and so is a border; give its own domain with --domain NAME",
            );
        }
        let name = ticket.and_then(|it| it.name).filter(|_| options.is_unnamed).unwrap_or(name);
        Ok(Self { name, options, dials })
    }
}
