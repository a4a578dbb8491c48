//! The thread that keeps a node's memory in step with the tables, and that takes and lets go of shards.

use super::{Link, Node};
use crate::cluster::message::{Ask, Load, Reply, ToHub};
use crate::cluster::shards::Shards;
use crate::tables::{self, Owned};
use crate::{Broker, Core, Error, access, adverts, catalogue, client, commit, durable};
use bytes::Bytes;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;
use tidings_store::{Lease, Table};

const TICK: Duration = Duration::from_millis(50);
const CLOCK_EVERY_US: i64 = 1_000_000;

#[derive(Debug)]
pub(super) enum Errand {
    Reread(Vec<(u8, Bytes)>),
    Hold(Shards, Lease),
    Round(u64),
}

pub(super) fn reread_all(core: &Core) -> Result<(), Error> {
    catalogue::reread(core)?;
    adverts::reread(core, None)?;
    core.plugins.reread(&*core.tables)?;
    access::TABLES.into_iter().try_for_each(|table| access::reread(core, table, None))
}

fn reread(broker: &Broker, rows: Vec<(u8, Bytes)>) -> Result<(), Error> {
    let (core, mut by_table) = (&*broker.core, BTreeMap::<Table, Vec<Owned>>::new());
    rows.iter().for_each(|(table, key)| {
        by_table.entry(Table(*table)).or_default().push(Owned::of_key(key))
    });
    for (table, mut names) in by_table {
        if [tables::SUBSCRIPTIONS, tables::OBSERVERS, tables::CLIENTS].contains(&table) {
            names.retain(|it| core.owns(it));
        }
        match table {
            tables::CHANNELS | tables::TEMPLATES | tables::CLASSES => catalogue::reread(core)?,
            tables::ADVERTISEMENTS => adverts::reread(core, Some(&names))?,
            tables::PLUGINS => core.plugins.reread(&*core.tables)?,
            tables::SUBSCRIPTIONS => durable::reread(core, names)?,
            tables::OBSERVERS => names.iter().try_for_each(|it| broker.reread_observer(it))?,
            tables::CLIENTS => names.iter().try_for_each(|it| client::recount(core, it))?,
            _ => access::reread(core, table, Some(&names))?,
        }
    }
    Ok(())
}

/// Afterwards nothing more is staged for these shards.
fn let_go(broker: &Broker, node: &Node, shards: Shards, is_orderly: bool) {
    let core = &*broker.core;
    let _paused = is_orderly.then(|| durable::pause_sending(core, shards));
    if is_orderly {
        // Their cursor is written with this, and their patterns are saved, so that the next holder has little to do again.
        crate::patterns::save(core);
        commit::begin(core);
    }
    {
        let _drafts = core.drafts.hold();
        *node.held.write() = node.held().without(shards);
    }
    broker.release_observers();
    client::release(core);
    durable::release(core, shards);
}

fn hold(broker: &Broker, node: &Node, wanted: Shards) -> Result<(), Error> {
    let (core, old) = (&*broker.core, node.held());
    let (leaving, coming) = (old.without(wanted), wanted.without(old));
    if !leaving.is_empty() {
        let_go(broker, node, leaving, true);
    }
    if !coming.is_empty() {
        durable::take_over(core, coming, || {
            node.took_us.store(core.now_us(), Relaxed);
            *node.held.write() = wanted;
        })?;
        broker.seat_observers()?;
        core.clients.resume_again();
    }
    let barrier = core.commit.lock().barrier();
    commit::wait(core, &barrier)?;
    tracing::debug!(shards = wanted.len(), "holds its share of the cluster's work");
    Ok(())
}

fn load(core: &Core, node: &Node) -> Load {
    let metrics = &core.metrics;
    Load {
        subscriptions: metrics.durables.get() as u64,
        observers: core.observers.running() as u64,
        streams: metrics.sessions.get() as u64,
        deliveries: metrics.delivered.get(),
        deposited_bytes: node.depot.deposited_bytes.load(Relaxed),
        is_watching: node.tell(core),
    }
}

fn work(
    broker: &Broker,
    node: &Node,
    link: &Link,
    errands: &Receiver<Errand>,
) -> Result<(), Error> {
    let (core, mut clock_due_us) = (&*broker.core, 0);
    loop {
        let errand = errands.recv_timeout(TICK);
        // Its session has ended, and the rest of the list is void.
        node.link()?;
        match errand {
            Ok(Errand::Reread(rows)) => reread(broker, rows)?,
            Ok(Errand::Hold(shards, lease)) => {
                node.depot.hold(core, shards, lease)?;
                hold(broker, node, shards)?;
                node.tell(core);
                link.outlet.send(&ToHub::Held(shards));
            }
            Ok(Errand::Round(number)) => {
                link.outlet.send(&ToHub::Done(number, Some(load(core, node))))
            }
            Err(RecvTimeoutError::Timeout) => _ = node.tell(core),
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        if core.is_linked() {
            let (_within, version) = (node.runtime.enter(), node.view.borrow().offers_version);
            crate::patterns::placement::review_if_due(core, version);
        }
        let steady_us = core.clock.steady_us();
        if steady_us >= clock_due_us {
            let (answer, clock) = (link.ask(Ask::Time), std::sync::Arc::clone(&node.clock));
            clock_due_us = steady_us + CLOCK_EVERY_US;
            node.runtime.spawn(async move {
                if let Ok(Ok(Reply::Time(hub_us))) = answer.await {
                    clock.learn(hub_us, steady_us);
                }
            });
        }
    }
}

/// It ends the session if it fails, and lets go of everything once the session has ended.
pub(super) fn run(broker: &Broker, node: &Node, link: &Link, errands: &Receiver<Errand>) {
    if let Err(error) = work(broker, node, link, errands)
        && node.link().is_ok()
        && !broker.is_closed()
    {
        tracing::warn!(%error, "can't keep in step with the cluster, and joins it again");
    }
    link.outlet.close();
    errands.iter().for_each(drop);
    node.depot.let_go();
    let_go(broker, node, Shards::ALL, false);
}
