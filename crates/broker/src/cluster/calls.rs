//! What one node asks of another that holds a subscription, an observer or a deposit.

use super::consumer::Order;
use super::enquiry::{Subject, own_digest_us, packed, unpacked};
use super::message::{Peer, Relayed, View, constant};
use super::node::{Node, PATIENCE, Whereabouts};
use super::pipe::{Outlet, Pipe};
use super::proposal::malformed;
use super::{blocking, moving};
use crate::access::Identity;
use crate::durable::Taker;
use crate::publish::{Fanout, Part};
use crate::tables::Owned;
use crate::{Acknowledged, Activity, Broker, Core, Error, Nack, Pending, Reach, durable};
use bytes::Bytes;
use futures_util::future::join_all;
use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;
use tidings_event::Batch;
use tidings_pattern::Totals;
use tidings_store::{Entry, Fault, Lease, pack};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

const RETRY_AFTER: Duration = Duration::from_millis(20);

/// A principal, and the subscription that it means.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct About(Option<Identity>, pub Owned);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Call {
    /// The first for a consumer's number makes it.
    Next {
        consumer: u64,
        order: Order,
        most: usize,
        bytes: usize,
        wait: Option<Duration>,
    },
    Close {
        consumer: u64,
        keeps_flights: bool,
    },
    Ack {
        about: About,
        receipts: Vec<String>,
        outputs: Option<Bytes>,
        is_own_work: bool,
    },
    Nack {
        about: About,
        receipts: Vec<String>,
        how: Nack,
    },
    IsPending {
        about: About,
        receipt: String,
    },
    Figures(Vec<u64>),
    Activities(Vec<u64>),
    Reach(Bytes),
    Audience(Subject),
    /// On a topic, and after a time.
    DigestDue(String, i64),
    /// That of a deposit which it has made.
    Payload(Lease, u64),
}

/// What only a subscription's holder knows of it.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Figures {
    pub in_flight: usize,
    pub consumers: usize,
    pub pattern: Option<Totals>,
}

type Doings = (String, Option<String>, Option<String>, Option<String>);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Events(Bytes),
    Acknowledged(Acknowledged),
    Returned(usize),
    IsPending(bool),
    Figures(Vec<(u64, Figures)>),
    Activities(Vec<(u64, Doings)>),
    Reach(Reach),
    Audience(bool),
    DigestDue(Option<i64>),
    Payload(Option<Bytes>),
}

type Answer = Result<Outcome, Relayed>;
type Callers = HashMap<u64, oneshot::Sender<Answer>>;

#[derive(Debug)]
pub(super) struct Line {
    outlet: Outlet,
    /// The last call's number, and by theirs those that wait. `None` once it has closed.
    waiting: Mutex<Option<(u64, Callers)>>,
}

#[derive(Debug, Default)]
pub(super) struct Lines(Mutex<HashMap<Whereabouts, Arc<Line>>>);

impl Line {
    /// It is sent at once.
    pub fn call(
        &self,
        call: &Call,
    ) -> impl Future<Output = Result<Outcome, Error>> + Send + Sync + use<> {
        let (caller, answer) = oneshot::channel();
        if let Some((last, waiting)) = &mut *self.waiting.lock() {
            *last += 1;
            waiting.insert(*last, caller);
            self.outlet.send(&(*last, call));
        }
        async { Ok(answer.await.map_err(|_| moving())??) }
    }

    pub fn tell(&self, call: &Call) {
        self.outlet.send(&(0_u64, call));
    }
}

pub(super) fn is_passing(error: &Error) -> bool {
    matches!(error, Error::Storage(Fault::Unreachable(_)))
}

impl Node {
    pub(super) fn line(&self, place: &Whereabouts) -> Arc<Line> {
        let lines = &mut *self.lines.0.lock();
        lines.retain(|_, it| it.waiting.lock().is_some());
        Arc::clone(lines.entry(place.clone()).or_insert_with(|| {
            let (mut pipe, gone) = ((self.options.dial)(&place.address), self.gone(place.clone()));
            let line = Arc::new(Line {
                outlet: pipe.outlet.clone(),
                waiting: Mutex::new(Some(Default::default())),
            });
            let own = Arc::clone(&line);
            self.runtime.spawn(async move {
                let reading = async {
                    while let Some((number, answer)) = pipe.next::<(u64, Answer)>().await {
                        own.waiting
                            .lock()
                            .as_mut()
                            .and_then(|it| it.1.remove(&number))
                            .map(|caller| caller.send(answer));
                    }
                };
                tokio::select! {
                    () = reading => {}
                    () = gone => {}
                }
                own.waiting.lock().take();
            });
            line
        }))
    }

    pub(super) fn call_others(
        &self,
        call: &Call,
    ) -> impl Iterator<Item = impl Future<Output = Result<Outcome, Error>> + Send + use<>> {
        let View { epoch, peers, .. } = self.view.borrow().clone();
        let others = peers.into_iter().filter(|it| it.address != self.options.address);
        others.map(move |Peer { address, session, .. }| {
            self.line(&Whereabouts { address, epoch, session: Some(session) }).call(call)
        })
    }

    /// The answers of those other nodes that give one. This blocks.
    pub(super) fn ask_others(&self, call: &Call) -> Vec<Outcome> {
        let answers = join_all(self.call_others(call));
        blocking(|| self.runtime.block_on(answers)).into_iter().flatten().collect()
    }

    /// For those of these subscriptions that other nodes hold. This blocks.
    pub fn figures(&self, ids: Vec<u64>) -> impl Iterator<Item = (u64, Figures)> {
        let answers =
            if ids.is_empty() { Vec::new() } else { self.ask_others(&Call::Figures(ids)) };
        answers
            .into_iter()
            .flat_map(|it| if let Outcome::Figures(all) = it { all } else { Vec::new() })
    }

    /// Likewise for observers.
    pub fn activities(&self, ids: Vec<u64>) -> impl Iterator<Item = (u64, Activity)> {
        let answers =
            if ids.is_empty() { Vec::new() } else { self.ask_others(&Call::Activities(ids)) };
        let all = answers
            .into_iter()
            .flat_map(|it| if let Outcome::Activities(all) = it { all } else { Vec::new() });
        all.map(|(id, (state, looked, next, warning))| {
            (id, Activity { state: constant(&state), looked, next, warning })
        })
    }

    /// The subscriptions of all nodes that want an event. This blocks.
    pub fn reach(&self, core: &Core, entry: Entry) -> Reach {
        self.ask_others(&Call::Reach(packed(&entry))).into_iter().fold(
            reach_of(core, entry),
            |sum, it| match it {
                Outcome::Reach(more) => {
                    Reach { live: sum.live + more.live, durable: sum.durable + more.durable }
                }
                _ => sum,
            },
        )
    }
}

fn reach_of(core: &Core, entry: Entry) -> Reach {
    let (batch, terms, mut fanout) = (entry.batch.clone(), entry.terms.clone(), Fanout::default());
    let part = Part {
        batch,
        terms,
        number: entry.number,
        is_for_producer: false,
        travel: None,
        given: None,
    };
    fanout
        .find(core, &core.index.snapshot(), &part, entry.stamp(), None)
        .map(|()| fanout.reach())
        .unwrap_or_default()
}

impl Broker {
    pub(crate) fn about(&self, name: &str) -> Result<About, Error> {
        Ok(About(self.principal()?.stored(), self.owned(name)?))
    }

    pub(super) fn as_caller(&self, About(identity, name): &About) -> Self {
        self.standing_in(identity.as_ref(), name.owner().unwrap_or_default())
    }

    /// Has a subscription's holder settle or look up some events, wherever it is by then. Such a call can be repeated.
    pub(crate) fn settle_elsewhere<T: Default + 'static>(
        &self,
        name: Owned,
        call: Call,
        read: fn(Outcome) -> Option<T>,
    ) -> Result<Pending<T>, Error> {
        let (broker, node) = (self.clone(), self.core.node().ok_or_else(moving)?);
        // It goes at once if it can, so that it is ahead of the end of its consumer.
        let holder = Node::holder_in(&node.view.borrow(), &name);
        let (mut sent, until) =
            (holder.map(|it| node.line(&it).call(&call)), Instant::now() + PATIENCE);
        Ok(Pending::elsewhere(&node.runtime, read, async move {
            let node = broker.core.node().ok_or_else(moving)?;
            loop {
                match futures_util::future::OptionFuture::from(sent.take())
                    .await
                    .unwrap_or_else(|| Err(moving()))
                {
                    Err(error) if is_passing(&error) && Instant::now() < until => {
                        tokio::time::sleep(RETRY_AFTER).await
                    }
                    outcome => return outcome,
                }
                sent = Node::holder_in(&node.view.borrow(), &name)
                    .map(|it| node.line(&it).call(&call));
            }
        }))
    }

    fn begin_call(&self, call: Call) -> Result<Pending<Outcome>, Error> {
        let core = &*self.core;
        let own =
            |about: &About| core.owns(&about.1).then(|| self.as_caller(about)).ok_or_else(moving);
        let outcome = match call {
            Call::Ack { about, receipts, outputs, is_own_work } => {
                let outputs =
                    outputs.map(|it| Batch::from_stored(&it).ok_or_else(malformed)).transpose()?;
                return Ok(own(&about)?
                    .acknowledge_as(about.1.name(), &receipts, outputs, is_own_work)?
                    .map(Outcome::Acknowledged));
            }
            Call::Nack { about, receipts, how } => {
                return Ok(own(&about)?
                    .give_back(about.1.name(), &receipts, &how)?
                    .map(Outcome::Returned));
            }
            Call::IsPending { about, receipt } => {
                let pending = own(&about)?.is_pending(about.1.name(), &receipt)?;
                return Ok(pending.map(Outcome::IsPending));
            }
            Call::Figures(ids) => Outcome::Figures(blocking(|| durable::figures(core, ids))?),
            Call::Activities(ids) => {
                let doings = |it: Activity| (it.state.into(), it.looked, it.next, it.warning);
                Outcome::Activities(
                    ids.into_iter()
                        .filter_map(|id| Some((id, doings(core.observers.activity(id)?))))
                        .collect(),
                )
            }
            Call::Reach(packed) => Outcome::Reach(reach_of(core, unpacked(core, &packed)?)),
            Call::Audience(subject) => Outcome::Audience(subject.has_audience(core)?),
            Call::DigestDue(topic, after_us) => {
                Outcome::DigestDue(blocking(|| own_digest_us(core, &topic, after_us))?)
            }
            Call::Payload(lease, number) => {
                Outcome::Payload(core.node().and_then(|it| it.depot.payload(lease, number)))
            }
            Call::Next { .. } | Call::Close { .. } => return Err(malformed()),
        };
        Ok(Pending::ready(outcome))
    }

    /// Runs another node's consumer, until that closes it or goes.
    async fn stand_in(
        self,
        order: Order,
        mut calls: mpsc::UnboundedReceiver<(u64, Call)>,
        outlet: Outlet,
    ) {
        let (mut taker, mut call) = (order.open(&self.as_caller(&order.about)), calls.recv().await);
        while let Some((number, Call::Next { most, bytes, wait, .. })) = call {
            let taking = async {
                if wait.is_some() {
                    self.catch_up().await?;
                }
                let events = taker
                    .as_mut()
                    .map_err(|it| it.clone())?
                    .wait(most, bytes, wait.map(|it| Instant::now() + it))
                    .await?;
                let mut packed = Vec::new();
                pack(events.entries(), &mut packed);
                Ok::<_, Error>(Outcome::Events(packed.into()))
            };
            call = tokio::select! {
                taken = taking => {
                    outlet.send(&(number, taken.map_err(Relayed::from)));
                    calls.recv().await
                }
                call = calls.recv() => call,
            };
        }
        if let Some((_, Call::Close { keeps_flights: true, .. })) = call {
            taker.into_iter().for_each(Taker::finish);
        }
    }

    /// For a node: answers the calls of the node at the other end, until that goes.
    pub async fn serve_calls(self, mut pipe: Pipe) {
        let mut consumers = HashMap::new();
        while let Some((number, call)) = pipe.next::<(u64, Call)>().await {
            let outlet = pipe.outlet.clone();
            match &call {
                Call::Next { consumer, order, .. } => {
                    let start = || {
                        let (sender, calls) = mpsc::unbounded_channel();
                        tokio::spawn(self.clone().stand_in(order.clone(), calls, outlet));
                        sender
                    };
                    _ = consumers.entry(*consumer).or_insert_with(start).send((number, call));
                }
                Call::Close { consumer, .. } => {
                    _ = consumers.remove(consumer).map(|it| drop(it.send((number, call))))
                }
                _ => {
                    let pending = self.begin_call(call);
                    tokio::spawn(async move {
                        let outcome = async { pending?.done().await };
                        outlet.send(&(number, outcome.await.map_err(Relayed::from)));
                    });
                }
            }
        }
    }
}
