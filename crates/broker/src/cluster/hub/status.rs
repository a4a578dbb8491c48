//! Who holds what, and draining a node.

use super::Hub;
use super::feed::Item;
use crate::cluster::message::ToNode;
use crate::cluster::shards::SHARDS;
use crate::{Broker, Error, units};
use schemars::JsonSchema;
use serde::Serialize;
use std::time::Duration;

const DRAINING_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct ClusterStatus {
    /// It grows each time that another node becomes the writer.
    pub epoch: u64,
    /// The shards that no node holds just now.
    pub unheld: usize,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct NodeStatus {
    pub name: String,
    pub address: String,
    pub version: String,
    /// It puts the log in order, and has the links.
    pub writer: bool,
    pub draining: bool,
    pub shards: usize,
    pub subscriptions: u64,
    pub observers: u64,
    pub streams: u64,
    /// Since it started: events handed to connections, or sent on.
    pub deliveries: u64,
    /// Since it started: the size of the events that it has written to partitions of its own.
    pub written_bytes: u64,
}

impl Broker {
    fn as_hub(&self) -> Result<&Hub, Error> {
        self.core.hub().ok_or_else(|| {
            Error::Conflict(
                "this server is no node of a cluster; start it with --store postgres://…".into(),
            )
        })
    }

    pub async fn cluster(&self) -> Result<ClusterStatus, Error> {
        self.check_overseeing()?;
        let hub = self.as_hub()?;
        hub.in_step(&self.core).await;
        let roster = hub.roster.lock();
        let nodes = roster.seats.values().map(|seat| NodeStatus {
            name: seat.hello.name.clone(),
            address: seat.hello.address.clone(),
            version: seat.hello.version.clone(),
            writer: seat.hello.address == roster.view.hub_address,
            draining: seat.hello.is_draining || seat.is_leaving,
            shards: seat.held.len(),
            subscriptions: seat.load.subscriptions,
            observers: seat.load.observers,
            streams: seat.load.streams,
            deliveries: seat.load.deliveries,
            written_bytes: seat.load.deposited_bytes,
        });
        let mut nodes: Vec<_> = nodes.collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(ClusterStatus {
            epoch: roster.view.epoch,
            unheld: SHARDS - nodes.iter().map(|it| it.shards).sum::<usize>(),
            nodes,
        })
    }

    /// Has a node give up its work, and waits until it has, or lets it take some again.
    pub async fn drain(&self, name: &str, is_draining: bool) -> Result<ClusterStatus, Error> {
        self.administrator("draining a node")?;
        let hub = self.as_hub()?;
        {
            let seats = &mut hub.roster.lock().seats;
            if seats.values().all(|it| it.hello.name != name) {
                return Err(Error::NotFound(format!(
                    "the cluster has no node {}",
                    units::quoted(name)
                )));
            } else if is_draining
                && seats
                    .values()
                    .all(|it| it.hello.name == name || it.hello.is_draining || it.is_leaving)
            {
                return Err(Error::Conflict(
                    "no other node could take its work; start one first".into(),
                ));
            }
            for (session, seat) in seats.iter_mut().filter(|it| it.1.hello.name == name) {
                seat.hello.is_draining = is_draining;
                hub.send(Item::To(*session, ToNode::Drain(is_draining)));
            }
        }
        hub.review(&self.core);
        let has_work =
            || hub.roster.lock().seats.values().any(|it| it.hello.name == name && !it.is_idle());
        let drained = async {
            while is_draining && has_work() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        // The answer shows what it still holds.
        _ = tokio::time::timeout(DRAINING_WAIT, drained).await;
        self.cluster().await
    }
}
