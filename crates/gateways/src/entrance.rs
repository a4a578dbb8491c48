//! What all the listeners of one server share.

use crate::mqtt;
use crate::problem::Problem;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;
use tidings_broker::Broker;
use tidings_wire::Tasks;
use tidings_wire::jwt::Verifier;

/// Waits before a refusal that a client may keep asking for, so that it can't keep the server busy.
pub(crate) async fn delay_refusal(problem: &Problem) {
    const DELAY: Duration = Duration::from_millis(100);
    if matches!(problem.code, "unauthenticated" | "quota_exceeded") {
        tokio::time::sleep(DELAY).await;
    }
}

pub struct Entrance {
    /// The server's own handle, which is only for signing clients in.
    pub(crate) broker: Broker,
    pub(crate) verifier: Verifier,
    pub(crate) tasks: Tasks,
    pub(crate) mqtt: mqtt::Settings,
    pub(crate) refusals: Family<[(&'static str, &'static str); 1], Counter>,
    /// When the log may next be told of a refusal.
    quiet_until_us: AtomicI64,
}

impl Entrance {
    pub fn new(broker: Broker, verifier: Verifier, tasks: Tasks, mqtt: mqtt::Settings) -> Self {
        Self {
            broker,
            verifier,
            tasks,
            mqtt,
            refusals: Family::default(),
            quiet_until_us: 0.into(),
        }
    }

    /// With `is_known`, `broker` is the handle of the client that was refused.
    pub(crate) fn note_refusal(&self, broker: &Broker, is_known: bool, problem: &Problem) {
        const OF_ACCESS: [&str; 5] =
            ["unauthenticated", "forbidden", "foreign_origin", "foreign_host", "quota_exceeded"];
        self.refusals.get_or_create(&[("code", problem.code)]).inc();
        if OF_ACCESS.contains(&problem.code) {
            broker.audit_refusal(is_known, problem.code, &problem.detail);
        }
    }

    /// For a client that may have no way to be told why. At most ten a second are logged.
    pub(crate) fn log_refusal(&self, protocol: &str, problem: &Problem) {
        let now_us = self.broker.now_us();
        let next =
            |until_us: i64| (until_us < now_us + 900_000).then(|| until_us.max(now_us) + 100_000);
        if self.quiet_until_us.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next).is_ok() {
            tracing::info!(
                protocol,
                code = problem.code,
                detail = problem.detail,
                "refused a client"
            );
        }
    }
}
