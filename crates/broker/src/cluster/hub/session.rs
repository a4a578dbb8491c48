//! The hub's work for one node: its requests, one at a time and in order.

use super::Hub;
use super::feed::Item;
use super::order;
use super::roster::Seat;
use crate::cluster::deposit::{Declined, Deposited};
use crate::cluster::message::{Ask, Hello, Reply, Request, ToHub, ToNode, Welcome};
use crate::cluster::pipe::{Outlet, Pipe};
use crate::cluster::proposal::{Placed, Proposal};
use crate::draft::Draft;
use crate::transaction::Transaction;
use crate::{Broker, Core, Error, commit};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// While a node has so much to take in, proposals wait for it, but not for long.
const BEHIND_BYTES: usize = 16 << 20;
const BEHIND_WAIT: Duration = Duration::from_secs(1);
const NAMESAKE_WAIT: Duration = Duration::from_secs(4);

/// Held while a session's proposals are staged and written.
#[derive(Debug)]
pub(super) struct Gate {
    session: u32,
    outlet: Outlet,
    /// The last request that was taken up. `None` once the session has ended.
    last: Mutex<Option<u64>>,
}

impl Gate {
    /// Afterwards, all that the session has proposed is written or has failed, and it proposes no more.
    pub fn close(&self, hub: &Hub) {
        if let Some(last) = self.last.lock().take() {
            hub.send(Item::To(self.session, ToNode::Bye(last)));
            hub.send(Item::Leave(self.session));
        }
    }

    fn end(&self, hub: &Hub, core: &Core) {
        self.close(hub);
        let seat = {
            let roster = &mut *hub.roster.lock();
            roster.end_part(None, self.session);
            roster.seats.remove(&self.session).filter(|_| !roster.is_closed)
        };
        seat.inspect(|it| tracing::info!(node = it.hello.name, "a node has left the cluster"));
        hub.interests.lock().end_session(core, self.session);
        hub.review(core);
    }
}

fn barrier(core: &Core) -> Result<(), Error> {
    let ticket = core.commit.lock().barrier();
    commit::wait(core, &ticket)
}

/// A node that has just been restarted may find its last run still there, until that has been silent for long enough.
fn has_namesake(hub: &Hub, hello: &Hello) -> bool {
    let is_namesake = |it: &Seat| it.hello.name == hello.name && it.hello.run_us != hello.run_us;
    let began = Instant::now();
    while hub.roster.lock().seats.values().any(is_namesake) {
        if began.elapsed() > NAMESAKE_WAIT {
            return true;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    false
}

fn check(core: &Core, hub: &Hub, hello: &Hello) -> Result<(), String> {
    if hello.broker != core.run.broker {
        Err(format!(
            "the cluster's name is `{}`, and this node's --name is `{}`; give all nodes the same",
            core.run.broker, hello.broker
        ))
    } else if hello.needs_sign_in != core.access.needs_sign_in {
        Err("clients must sign in at some nodes and not at others; give them all --sign-in".into())
    } else if has_namesake(hub, hello) {
        Err(format!("the cluster has a node `{}` already; give each its own --node", hello.name))
    } else {
        Ok(())
    }
}

fn welcome(core: &Core, hub: &Hub, hello: Hello, outlet: &Outlet) -> Result<Arc<Gate>, Error> {
    let earlier = hub
        .roster
        .lock()
        .seats
        .values()
        .find(|it| it.hello.run_us == hello.run_us)
        .map(|it| Arc::clone(&it.gate));
    earlier.inspect(|it| it.end(hub, core));
    let (session, spare, ticket) = {
        let commit = &mut *core.commit.lock();
        commit.check_writable(None)?;
        commit.end.sequence += 1;
        commit.release_if_free(core, &mut Vec::new());
        (commit.outboxes.reserve(), commit.end.sequence - 1, commit.barrier())
    };
    commit::wait(core, &ticket)?;
    let gate = Arc::new(Gate { session, outlet: outlet.clone(), last: Mutex::new(Some(0)) });
    let roster = &mut *hub.roster.lock();
    if roster.is_closed {
        return Err(Error::Unavailable);
    }
    {
        let _commit = core.commit.lock();
        let (start, volatile_end) =
            (core.log.released().max(spare + 1), hub.volatile_end.load(Relaxed));
        outlet.send(&ToNode::Welcome(Welcome {
            session,
            epoch: core.run.epoch,
            start,
            spare,
            volatile_end,
            now_us: core.now_us(),
        }));
        hub.send(Item::Join(session, outlet.clone()));
    }
    tracing::info!(node = hello.name, "a node has joined the cluster");
    hub.has_listeners.fetch_or(hello.has_listeners, Relaxed);
    roster.seats.insert(session, Seat::new(hello, Arc::clone(&gate)));
    Ok(gate)
}

struct Session<'a> {
    broker: &'a Broker,
    hub: &'a Hub,
    gate: Arc<Gate>,
    draft: Option<Draft<'a>>,
    /// Of the latest proposal that has to wait.
    last_ticket: Option<crate::Ticket>,
}

impl<'a> Session<'a> {
    fn stage(&mut self, proposal: Proposal) -> Result<Placed, Error> {
        let staged = match self.draft.take_if(|_| proposal.is_draft) {
            Some(mut draft) => {
                draft.transaction.time_us = self.broker.core.now_us();
                proposal.fill(&mut draft.transaction).and_then(|()| draft.stage())?
            }
            None if proposal.is_draft => return Err(Error::Unavailable),
            None => {
                let mut transaction = Transaction::new(&self.broker.core);
                proposal.fill(&mut transaction).and_then(|()| transaction.stage())?
            }
        };
        self.last_ticket = Some(staged.ticket)
            .filter(|it| it.outcome() != Some(Ok(())))
            .or(self.last_ticket.take());
        Ok(Placed { published: staged.published, sequence: staged.sequence })
    }

    fn order(&mut self, deposited: Deposited) -> Result<Result<Vec<Placed>, Declined>, Error> {
        let (session, partition) = (self.gate.session, deposited.deposit.partition);
        if !self.hub.roster.lock().seats.get(&session).is_some_and(|it| it.may_write(partition)) {
            return Ok(Err(Declined::Late));
        }
        Ok(order::stage(&self.broker.core, session, deposited)?.map(|(placed, ticket)| {
            self.last_ticket = Some(ticket);
            placed
        }))
    }

    /// One that has only events may be refused by itself. After any other fault, the node must start again from the store.
    fn place(&mut self, requests: Vec<Request>) -> Result<Reply, Error> {
        let (core, began) = (&*self.broker.core, Instant::now());
        while began.elapsed() < BEHIND_WAIT
            && self
                .hub
                .roster
                .lock()
                .seats
                .values()
                .any(|it| it.gate.outlet.queued_bytes() > BEHIND_BYTES)
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        let generation = core.commit.lock().generation;
        let (mut outcomes, mut declined) = (Vec::new(), None);
        let staged = requests.into_iter().try_for_each(|request| {
            match request {
                _ if declined.is_some() => {}
                Request::Whole(proposal) => {
                    let stands_alone = proposal.edits.is_empty() || proposal.is_draft;
                    match self.stage(*proposal) {
                        Err(error @ (Error::Storage(_) | Error::Unavailable)) => return Err(error),
                        Err(error) if !stands_alone => return Err(error),
                        outcome => outcomes.push(outcome.map_err(Into::into)),
                    }
                }
                Request::Deposited(deposited) => match self.order(deposited)? {
                    Ok(placed) => outcomes.extend(placed.into_iter().map(Ok)),
                    Err(why) => declined = Some(why),
                },
            }
            Ok(())
        });
        self.last_ticket.take().map_or(Ok(()), |it| commit::wait(core, &it))?;
        core.commit.lock().check_writable(Some(generation))?;
        staged.map(|()| Reply::Placed(outcomes, declined))
    }

    /// `None` if it is answered later.
    fn answer(&mut self, number: u64, ask: Ask) -> Result<Option<Reply>, Error> {
        let (core, hub, session): (&'a Core, _, _) =
            (&self.broker.core, self.hub, self.gate.session);
        let feed = hub.feed.clone();
        let done = move || _ = feed.send(Item::To(session, ToNode::Reply(number, Reply::Done)));
        Ok(Some(match ask {
            Ask::Place(requests) => {
                let gate = Arc::clone(&self.gate);
                let mut last = gate.last.lock();
                *last.as_mut().ok_or(Error::Unavailable)? = number;
                // The answer goes before any farewell.
                hub.send(Item::To(session, ToNode::Reply(number, self.place(requests)?)));
                return Ok(None);
            }
            Ask::Lock => {
                self.draft = None;
                self.draft = Some(Draft::begin(core)?);
                barrier(core).map(|()| Reply::Done)?
            }
            Ask::Repeats(mut keys) => {
                let repeats = keys.find_repeats(&core.commit.lock().keys, core.now_us());
                Reply::Repeats(keys, repeats)
            }
            Ask::Time => Reply::Time(core.now_us()),
            Ask::Everywhere => {
                let broker = self.broker.clone();
                hub.runtime.spawn(async move {
                    broker.everywhere().await;
                    done();
                });
                return Ok(None);
            }
            Ask::Enquire(question) => {
                let (broker, feed) = (self.broker.clone(), hub.feed.clone());
                hub.runtime.spawn_blocking(move || {
                    let reply = Reply::Answer(question.answer(&broker.core).map_err(Into::into));
                    _ = feed.send(Item::To(session, ToNode::Reply(number, reply)));
                });
                return Ok(None);
            }
            Ask::Oust(name) => {
                hub.roster.lock().begin_round(hub, Some((session, name)), Box::new(done));
                return Ok(None);
            }
        }))
    }

    fn take(&mut self, message: ToHub) -> Result<(), Error> {
        let (core, hub, session) = (&*self.broker.core, self.hub, self.gate.session);
        let change = |change: &dyn Fn(&mut Seat)| {
            hub.roster.lock().seats.get_mut(&session).map(change);
            hub.review(core);
        };
        match message {
            ToHub::Ask(number, ask) => self
                .answer(number, ask)?
                .into_iter()
                .for_each(|it| hub.send(Item::To(session, ToNode::Reply(number, it)))),
            ToHub::Unlock => self.draft = None,
            ToHub::Held(shards) => change(&|seat| seat.confirm(shards)),
            ToHub::Leaving => change(&|seat| seat.is_leaving = true),
            ToHub::Done(round, load) => {
                load.inspect(|load| change(&|seat| seat.load = *load));
                hub.roster.lock().end_part(Some(round), session);
            }
            ToHub::Told(changes) => hub.interests.lock().take(core, session, changes),
            ToHub::HasListeners => {
                hub.has_listeners.store(true, Relaxed);
                hub.review(core);
            }
            ToHub::Changed => hub.roster.lock().changes += 1,
            ToHub::Hello(_) => return Err(crate::cluster::proposal::malformed()),
        }
        Ok(())
    }
}

impl Broker {
    /// For a hub: serves the node at the other end until that goes. This blocks.
    pub fn serve_node(&self, mut pipe: Pipe) {
        let (core, Some(hub), Some(ToHub::Hello(hello))) =
            (&*self.core, self.core.hub(), pipe.take())
        else {
            return;
        };
        if let Err(reason) = check(core, hub, &hello) {
            return pipe.outlet.send(&ToNode::Refused(reason));
        }
        let Ok(gate) = welcome(core, hub, hello, &pipe.outlet) else { return };
        hub.review(core);
        let mut session = Session { broker: self, hub, gate, draft: None, last_ticket: None };
        while let Some(message) = pipe.take() {
            if let Err(error) = session.take(message) {
                tracing::debug!(%error, "a node's session is ended");
                break;
            }
        }
        session.draft = None;
        session.gate.end(hub, core);
        // The feed closes it, after the farewell.
        while pipe.take::<ToHub>().is_some() {}
    }
}
