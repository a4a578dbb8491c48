//! Getting the events of a deposit that this node has subscriptions for: from the node that made it, or else from its database.

use super::{Node, Whereabouts};
use crate::cluster::calls::{Call, Outcome};
use crate::cluster::deposit::Announcement;
use crate::cluster::proposal::malformed;
use crate::{Core, Error};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use hashbrown::HashMap;
use std::time::Duration;
use tidings_store::Entry;

const PATIENCE: Duration = Duration::from_millis(250);
/// A node that has not answered is not asked again for so long.
const SHUNNED_US: i64 = 2_000_000;

/// A request that is on its way.
pub(super) type Asked = BoxFuture<'static, Result<Outcome, Error>>;

#[derive(Debug, Default)]
pub(super) struct Fetcher {
    /// By session, until when on the steady clock.
    shunned: HashMap<u32, i64>,
}

impl Fetcher {
    /// `None` if there is no other node to ask.
    pub fn ask(&mut self, core: &Core, node: &Node, wanted: &Announcement) -> Option<Asked> {
        self.shunned.retain(|_, until_us| *until_us > core.clock.steady_us());
        let place = {
            let view = node.view.borrow();
            let peer = view.peers.iter().find(|it| it.session == wanted.session)?;
            Whereabouts {
                address: peer.address.clone(),
                epoch: view.epoch,
                session: Some(peer.session),
            }
        };
        let call = Call::Payload(wanted.deposit.lease, wanted.deposit.number);
        (place.address != node.options.address && !self.shunned.contains_key(&wanted.session))
            .then(|| Box::pin(node.line(&place).call(&call)) as Asked)
    }

    /// This blocks.
    pub fn entries(
        &mut self,
        core: &Core,
        node: &Node,
        wanted: &Announcement,
        asked: Option<Asked>,
    ) -> Result<Vec<Entry>, Error> {
        let Announcement { deposit, session, sequence, arrival_us, .. } = wanted;
        let asked = asked.or_else(|| self.ask(core, node, wanted));
        let at_hand = match asked.filter(|_| !self.shunned.contains_key(session)) {
            None => node.depot.payload(deposit.lease, deposit.number),
            Some(asked) => {
                match node.runtime.block_on(async { tokio::time::timeout(PATIENCE, asked).await }) {
                    Ok(Ok(Outcome::Payload(payload))) => payload,
                    _ => {
                        self.shunned.insert(*session, core.clock.steady_us() + SHUNNED_US);
                        None
                    }
                }
            }
        };
        let payload = match (at_hand, core.store.partitions()) {
            (None, Some(partitions)) => partitions.fetch(deposit)?.map(Bytes::from),
            (at_hand, _) => at_hand,
        };
        let place = (*sequence, *arrival_us);
        payload
            .and_then(|it| deposit.lease.entries(&it, core.run.incarnation, place))
            .ok_or_else(malformed)
    }
}
