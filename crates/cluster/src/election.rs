//! Taking the lease when it is free, and running the hub while it lasts.
//!
//! No clock is compared with another, and none matters to safety: a new hub fences the last one in the database.

use crate::{Hub, LOOK_EVERY, Shared, Staff};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};
use tidings_broker::{Broker, Error};
use tidings_store::postgres::{Holder, WritersLease};
use tidings_wire::Tasks;

const WATCH_EVERY: Duration = Duration::from_millis(100);
const RENEW_EVERY: Duration = Duration::from_millis(300);
/// A lease that has not been renewed for so long is taken by another.
const LAPSE: Duration = Duration::from_secs(2);
/// And after so long, its holder stops by itself.
const DOUBT_MAX: Duration = Duration::from_secs(3);
/// For the hub's links and requests to finish.
const GRACE: Duration = Duration::from_millis(300);

struct Term {
    number: i64,
    renewed: Mutex<Instant>,
    is_over: AtomicBool,
}

pub(crate) fn run(shared: &Shared, staff: &Staff) {
    let (lease, mut seen, mut is_away) = (shared.store.lease(), None::<(Holder, Instant)>, false);
    let mut reached = Instant::now();
    while !shared.is_stopping() {
        let looked = lease.look();
        if looked.is_ok() {
            reached = Instant::now();
        } else if reached.elapsed() >= LAPSE {
            // It leaves the cluster even if it reaches the hub, since it could not do its shards' work.
            shared.lease.send_replace((0, None));
        }
        match (&looked, std::mem::replace(&mut is_away, looked.is_err())) {
            (Err(fault), false) => {
                tracing::warn!(%fault, "the database is away; changes are refused until it is back")
            }
            (Ok(_), true) => tracing::info!("the database is back"),
            _ => {}
        }
        seen = looked
            .ok()
            .map(|holder| seen.filter(|it| it.0 == holder).unwrap_or((holder, Instant::now())));
        if let Some((holder, since)) = &seen {
            shared.lease.send_replace((holder.term, holder.address.clone()));
            let lapse = if holder.address.as_ref().is_some_and(|it| *it != shared.address) {
                LAPSE
            } else {
                Duration::ZERO
            };
            // A node that is being drained lets the others go first.
            let is_due = since.elapsed() >= lapse + LAPSE * shared.node.is_draining().into();
            if is_due && let Ok(Some(term)) = lease.take(holder, &shared.address) {
                shared.lease.send_replace((term, Some(shared.address.clone())));
                hold(shared, &lease, term, staff);
            }
        }
        sleep(WATCH_EVERY);
    }
}

fn hold(shared: &Shared, lease: &WritersLease, number: i64, staff: &Staff) {
    let term = Term { number, renewed: Instant::now().into(), is_over: false.into() };
    let outcome = std::thread::scope(|scope| {
        let renewing = scope.spawn(|| renew(lease, &term));
        let outcome = reign(shared, &term, staff);
        term.is_over.store(true, Relaxed);
        renewing.thread().unpark();
        outcome
    });
    // If this fails, the lease lapses.
    _ = lease.give_up(number);
    outcome.unwrap_or_else(|reason| shared.refuse(reason));
}

fn renew(lease: &WritersLease, term: &Term) {
    while !term.is_over.load(Relaxed) {
        match lease.renew(term.number) {
            Ok(true) => *term.renewed.lock() = Instant::now(),
            Ok(false) => return term.is_over.store(true, Relaxed),
            Err(_) => {}
        }
        std::thread::park_timeout(RENEW_EVERY);
    }
}

/// Why the hub is to stop, if it is.
fn reason_to_stop(shared: &Shared, term: &Term, hub: &Broker) -> Option<&'static str> {
    let node = &shared.node;
    let reasons = [
        (shared.is_stopping(), "it is stopping"),
        (term.is_over.load(Relaxed), "another node has taken the lease"),
        (hub.is_fenced(), "its writes no longer count"),
        (term.renewed.lock().elapsed() > DOUBT_MAX, "it could not renew the lease"),
        (node.is_draining() && !node.holds_shards() && node.company().1, "it is drained"),
    ];
    reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
}

/// It fails only for a cause that will not pass by itself.
fn reign(shared: &Shared, term: &Term, staff: &Staff) -> Result<(), String> {
    let start =
        |store| Broker::start_hub(Arc::new(store), shared.options.clone(), shared.address.clone());
    let broker = match shared.store.reopen().map_err(Error::from).and_then(start) {
        Err(fault) if fault.code() == "unavailable" => return Ok(()),
        started => started.map_err(|it| it.to_string())?,
    };
    let tasks = Tasks::default();
    let outcome = staff(&broker, &tasks).map(|http| {
        *shared.hub.lock() = Some(Hub { broker: broker.clone(), http });
        tracing::info!("this node writes for the cluster");
        let reason = loop {
            match reason_to_stop(shared, term, &broker) {
                Some(reason) => break reason,
                None => sleep(LOOK_EVERY * 2),
            }
        };
        tracing::info!(reason, "this node no longer writes for the cluster");
    });
    shared.hub.lock().take();
    broker.close();
    shared.main.block_on(tasks.stop(GRACE));
    // Nothing is lost if the database is away.
    _ = broker.stop();
    outcome
}
