//! The HTTP API, as `docs/http.md` describes it.

mod access;
mod admission;
mod backup;
mod body;
mod call;
mod catalogue;
mod consent;
mod consume;
mod envelope;
mod forms;
mod hooks;
pub mod origin;
mod patterns;
mod publish;
mod query;
mod reply;
mod routes;
mod service;
mod signature;
mod state;
mod stream;
mod subscriptions;
mod upgrade;
mod websub;

use crate::problem::Problem;
use admission::Visitor;
use origin::Sites;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use std::sync::Arc;
use tidings_broker::Broker;
use tidings_wire::door::{Door, Url};
use tidings_wire::jwt::Verifier;
use tidings_wire::{Listener, Tasks, Timeouts};
use tokio::sync::Semaphore;

/// How the server reaches others, and how they reach it.
#[derive(Debug)]
pub struct Outside {
    pub door: Door,
    /// If the operator has given one.
    pub public_url: Option<Url>,
}

/// What every request can reach.
pub(crate) struct Gateway {
    /// The server's own handle, which is only for signing clients in.
    broker: Broker,
    verifier: Verifier,
    sites: Sites,
    outside: Outside,
    /// Only this machine can connect.
    is_local: bool,
    timeouts: Timeouts,
    tasks: Tasks,
    registry: Registry,
    refusals: Family<[(&'static str, &'static str); 1], Counter>,
    /// A permit for each backup that may run.
    backups: Arc<Semaphore>,
    /// A permit for each byte of webhooks that may wait for its signature to be checked.
    unchecked: Semaphore,
    /// A permit for each WebSub topic that may be being fetched.
    fetches: Semaphore,
}

impl Gateway {
    /// With `is_known`, `broker` is the handle of the client that was refused.
    pub fn note_refusal(&self, broker: &Broker, is_known: bool, problem: &Problem) {
        const OF_ACCESS: [&str; 5] =
            ["unauthenticated", "forbidden", "foreign_origin", "foreign_host", "quota_exceeded"];
        self.refusals.get_or_create(&[("code", problem.code)]).inc();
        if OF_ACCESS.contains(&problem.code) {
            broker.audit_refusal(is_known, problem.code, &problem.detail);
        }
    }
}

/// Serves until `tasks` is stopped. It needs a runtime with worker threads.
pub fn serve(
    listener: Listener,
    broker: Broker,
    verifier: Verifier,
    sites: Sites,
    outside: Outside,
    tasks: &Tasks,
) {
    let (mut registry, refusals) = (Registry::with_prefix("tidings"), Family::default());
    broker.register_metrics(&mut registry);
    registry.register("refusals", "Requests refused, by the error's code", refusals.clone());
    let gateway = Arc::new(Gateway {
        broker,
        verifier,
        sites,
        outside,
        is_local: listener.is_local(),
        timeouts: listener.timeouts,
        tasks: tasks.clone(),
        registry,
        refusals,
        backups: Arc::new(Semaphore::new(backup::AT_ONCE_MAX)),
        fetches: Semaphore::new(websub::FETCHES_MAX),
        unchecked: Semaphore::new(hooks::UNCHECKED_BYTES_MAX),
    });
    // This makes each route's service once, and not for every request.
    let router = routes::routes().with_state(());
    tidings_wire::http::serve(listener, tasks, move |peer| {
        let (visitor, router) = (Visitor::new(Arc::clone(&gateway), peer), router.clone());
        let own = Arc::clone(&visitor);
        let answer = move |request| Arc::clone(&visitor).answer(router.clone(), request);
        (answer, move |step: &mut dyn FnMut()| own.run(step))
    });
}
