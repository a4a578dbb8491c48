//! A node's session with a hub, from the greeting until it has let go of everything.

use super::apply::Applier;
use super::steward::{self, Errand};
use super::{Link, Node, Unanswered};
use crate::cluster::message::{Hello, ToHub, ToNode, View, Welcome};
use crate::cluster::pipe::Pipe;
use crate::outage::Outages;
use crate::tables::STATES;
use crate::{Broker, Error, adverts, client, commit};
use parking_lot::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

impl Broker {
    /// For a node: follows the hub at the other end until that goes. It fails if the hub will never have this node. This blocks.
    pub fn follow_hub(&self, mut pipe: Pipe) -> Result<(), String> {
        let (core, Some(node)) = (&*self.core, self.core.node()) else { return Ok(()) };
        let asked_us = core.clock.steady_us();
        pipe.outlet.send(&ToHub::Hello(Hello {
            name: node.options.name.clone(),
            address: node.options.address.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            run_us: core.started_us,
            broker: core.run.broker.clone(),
            needs_sign_in: core.access.needs_sign_in,
            is_draining: node.is_draining.load(Relaxed),
            has_listeners: node.has_listeners.load(Relaxed),
            company: node.company.load(Relaxed),
        }));
        let welcome = match pipe.take() {
            Some(ToNode::Welcome(welcome)) => welcome,
            Some(ToNode::Refused(reason)) => return Err(reason),
            _ => return Ok(()),
        };
        node.clock.learn(welcome.now_us, asked_us);
        let link = Arc::new(Link {
            session: welcome.session,
            outlet: pipe.outlet.clone(),
            asking: Mutex::new(Some(Default::default())),
        });
        let mut applier = Applier::default();
        if let Err(error) = self.rejoin(node, &welcome, &mut applier) {
            tracing::warn!(%error, "can't catch up with the cluster, and will try again");
            return Ok(());
        }
        std::thread::scope(|scope| {
            let (errands, list) = mpsc::channel();
            *node.link.lock() = Some(Arc::clone(&link));
            node.interests.lock().tell_anew(&link);
            commit::resume(core);
            let own = Arc::clone(&link);
            scope.spawn(move || steward::run(self, node, &own, &list));
            let last = self.read(node, &link, &mut pipe, &mut applier, &errands);
            *node.link.lock() = None;
            commit::suspend(core);
            node.view
                .send_modify(|view| *view = View { epoch: 0, peers: Vec::new(), ..view.clone() });
            for (number, asker) in link.asking.lock().take().into_iter().flat_map(|it| it.1) {
                _ = asker.send(Err(if last.is_some_and(|last| number > last) {
                    Unanswered::NotTaken
                } else {
                    Unanswered::Unknown
                }));
            }
            drop(pipe);
        });
        // What was on its way to that hub is not for the next.
        commit::flush(core);
        Ok(())
    }

    /// Reads from the store what has happened since its last session.
    fn rejoin(&self, node: &Node, welcome: &Welcome, applier: &mut Applier) -> Result<(), Error> {
        let core = &*self.core;
        core.states.forget_all();
        steward::reread_all(core)?;
        core.commit.lock().outages = Outages::load(&*core.tables)?;
        applier.catch_up(core, welcome, node.epoch.load(Relaxed))?;
        node.epoch.store(welcome.epoch, Relaxed);
        client::oust_those_replaced(core)
    }

    /// Gives the last request that the hub took up, if it has said so.
    fn read(
        &self,
        node: &Node,
        link: &Arc<Link>,
        pipe: &mut Pipe,
        applier: &mut Applier,
        errands: &mpsc::Sender<Errand>,
    ) -> Option<u64> {
        let core = &*self.core;
        loop {
            match pipe.take()? {
                ToNode::Reply(number, reply) => {
                    let asker = link.asking.lock().as_mut().and_then(|it| it.1.remove(&number));
                    asker
                        .into_iter()
                        .zip([reply])
                        .for_each(|(asker, reply)| _ = asker.send(Ok(reply)));
                }
                ToNode::Released(released) => {
                    if let Err(error) = applier.take(core, node, link.session, released) {
                        tracing::warn!(%error, "can't get some events, and joins the cluster again");
                        return None;
                    }
                }
                ToNode::Time(time_us) => core.commit.lock().follow_time(time_us),
                ToNode::Edited(mut rows) => {
                    rows.extract_if(.., |it| it.0 == STATES.0)
                        .for_each(|(_, key)| core.states.forget(&key));
                    (!rows.is_empty()).then(|| errands.send(Errand::Reread(rows)));
                }
                ToNode::View(view) => {
                    node.company.store(view.peers.len(), Relaxed);
                    let old = node.view.send_replace(view.clone());
                    if old
                        .peers
                        .iter()
                        .any(|old| view.peers.iter().all(|it| it.run_us != old.run_us))
                    {
                        core.clients.resume_again();
                    }
                    if (old.demand_version, &old.peers) != (view.demand_version, &view.peers) {
                        adverts::changed(core);
                    }
                }
                ToNode::Hold(shards, lease) => errands.send(Errand::Hold(shards, lease)).ok()?,
                ToNode::Round(number, None) => errands.send(Errand::Round(number)).ok()?,
                ToNode::Round(number, Some(name)) => {
                    let (gone, outlet) = (client::oust(core, &name), link.outlet.clone());
                    node.runtime.spawn(async move {
                        gone.await;
                        outlet.send(&ToHub::Done(number, None));
                    });
                }
                ToNode::Drain(is_draining) => node.is_draining.store(is_draining, Relaxed),
                ToNode::Bye(last) => return Some(last),
                ToNode::Welcome(_) | ToNode::Refused(_) => return None,
            }
        }
    }
}
