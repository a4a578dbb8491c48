//! What placing a pattern needs to know of the network. A node of a cluster has it from its hub.

use super::own;
use crate::cluster::{Answer, Question};
use crate::{Core, Error};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Surroundings {
    /// This broker has had a link since it started.
    pub is_active: bool,
    /// Offers are for [`tidings_routing::Offer::decode`].
    pub own_offer: Vec<u8>,
    /// Each with the brokers that make it. Those whose offers have not been heard yet have none.
    pub offers: Vec<(Option<Vec<u8>>, Vec<u64>)>,
    /// By broker, how many interests are for it alone, and their bytes.
    pub wanted: Vec<(u64, (usize, usize))>,
}

impl Surroundings {
    /// On a node, this blocks.
    pub fn of(core: &Core) -> Result<Self, Error> {
        match core.node().map(|node| node.enquire(Question::Surroundings)).transpose()? {
            Some(Answer::Surroundings(known)) => return Ok(known),
            Some(_) => return Err(crate::cluster::moving()),
            None => {}
        }
        let (mut offers, mut wanted) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        core.network.with_router(|router| {
            for (id, offer) in router.offers() {
                offers.entry(offer).or_default().push(id.0);
                wanted.extend(Some((id.0, router.wanted_of(id))).filter(|it| it.1.0 > 0));
            }
        });
        Ok(Self {
            is_active: core.network.is_active(),
            own_offer: own::offer(core).encode(),
            offers: offers.into_iter().map(|(offer, ids)| (offer.map(Vec::from), ids)).collect(),
            wanted,
        })
    }
}
