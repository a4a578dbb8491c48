//! One observer's task: it waits for a reason to look, looks, and backs off from a source that fails.

use crate::Shared;
use crate::look::{Look, Memory};
use crate::plan::Plan;
use crate::source::{Context, Failure};
use crate::timing::Timing;
use futures_util::future::{AbortHandle, abortable};
use parking_lot::Mutex;
use serde_json::json;
use std::future::pending;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tidings_broker::limits::DETAIL_BYTES_MAX;
use tidings_broker::{
    Activity, Broker, Error, Looked, Post, Selection, Session, Sighting, Start, units,
};
use tidings_wire::Tasks;
use tokio::sync::{Notify, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

/// The clock may jump, and a timer doesn't.
const SLEEP_MAX_US: i64 = 60_000_000;
/// How soon a change of demand is noticed. It is also worked out now and then, for the digests that begin.
const DEMAND_REST: Duration = Duration::from_millis(250);
const DEMAND_EVERY_MAX_US: i64 = 30_000_000;
/// How long before a digest it looks: four times what its last look took, within these.
const LEAD_US: (i64, i64) = (1_000_000, 120_000_000);

/// Dropping it ends the task.
#[derive(Debug)]
pub struct Watch {
    desk: Arc<Desk>,
    task: AbortHandle,
}

#[derive(Debug, Default)]
struct Desk {
    shown: Mutex<Shown>,
    /// Of those who wait for a look.
    requests: Mutex<Vec<oneshot::Sender<Looked>>>,
    bell: Notify,
    /// A device has said what calls for a look.
    is_hurried: AtomicBool,
}

#[derive(Debug, Default)]
struct Shown {
    state: &'static str,
    looked_us: Option<i64>,
    next_us: Option<i64>,
    warning: Option<String>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Watch {
    /// With `is_eager` it looks at once.
    pub fn start(shared: Arc<Shared>, post: Post, is_eager: bool, tasks: &Tasks) -> Self {
        let desk = Arc::<Desk>::default();
        desk.shown.lock().state = "waiting";
        let own = Arc::clone(&desk);
        let (task, handle) = abortable(async move {
            match Watcher::new(shared, post.clone(), Arc::clone(&own), is_eager) {
                Ok(watcher) => watcher.run().await,
                Err(error) => {
                    tracing::error!(observer = post.name(), %error, "an observer can't be started");
                    *own.shown.lock() = Shown {
                        state: "dormant",
                        warning: Some(error.to_string()),
                        ..Shown::default()
                    };
                }
            }
        });
        tasks.spawn_until_stopping(async move { task.await.unwrap_or(()) });
        Self { desk, task: handle }
    }

    pub fn activity(&self) -> Activity {
        let Shown { state, looked_us, next_us, warning } = &*self.desk.shown.lock();
        Activity {
            state,
            looked: looked_us.map(units::time_text),
            next: next_us.map(units::time_text),
            warning: warning.clone(),
        }
    }

    /// Has it look as soon as it may.
    pub fn hurry(&self) {
        self.desk.is_hurried.store(true, Ordering::Relaxed);
        self.desk.bell.notify_one();
    }

    pub fn ask(&self) -> impl Future<Output = Option<Looked>> + use<> {
        let ((sender, answer), mut requests) = (oneshot::channel(), self.desk.requests.lock());
        requests.retain(|it| !it.is_closed());
        requests.push(sender);
        self.desk.bell.notify_one();
        async move { answer.await.ok() }
    }
}

/// The live subscription to the events that make an observer look.
struct Trigger {
    broker: Broker,
    session: Session,
}

impl Trigger {
    async fn open(post: &Post) -> Option<Self> {
        let (selection, broker): (Selection, _) =
            (post.fields().on.as_ref()?.selection().ok()?, post.broker());
        let mut session = broker.session();
        Box::pin(session.subscribe(1, selection, Start::Now)).await.ok()?;
        Some(Self { broker, session })
    }

    /// Gives `false` once its owner's rights have changed. This can be cancelled.
    async fn pulled(&mut self) -> bool {
        let mut has_event = false;
        while !has_event {
            tokio::select! {
                true = self.session.ready() => {}
                _ = self.broker.ended() => return false,
            }
            self.session.take(|_| {
                has_event = true;
                ControlFlow::Continue(())
            });
        }
        true
    }
}

struct Watcher {
    shared: Arc<Shared>,
    post: Post,
    desk: Arc<Desk>,
    plan: Arc<Plan>,
    memory: Memory,
    trigger: Option<Box<Trigger>>,
    due_us: Option<i64>,
    /// Nothing but a request makes it look before this.
    earliest_us: i64,
    failures: u32,
    lead_us: i64,
    /// The digests that are due up to this time have had their look.
    served_us: i64,
}

impl Watcher {
    fn new(
        shared: Arc<Shared>,
        post: Post,
        desk: Arc<Desk>,
        is_eager: bool,
    ) -> Result<Self, Error> {
        let (plan, progress, now_us) =
            (Arc::new(Plan::read(post.fields())?), post.progress()?, post.now_us());
        let looked_us = if progress.failure.is_some() { 0 } else { progress.looked_us };
        let due_us = Some(if is_eager || !progress.has_baseline || plan.is_of_device {
            now_us
        } else {
            plan.timing.first_us(post.id(), looked_us, now_us)
        });
        let (memory, failures) = (Memory { progress, ..Memory::default() }, 0);
        Ok(Self {
            shared,
            post,
            desk,
            plan,
            memory,
            trigger: None,
            due_us,
            earliest_us: 0,
            failures,
            lead_us: LEAD_US.0,
            served_us: now_us,
        })
    }

    async fn run(mut self) {
        loop {
            let requests = self.wait().await;
            self.desk.shown.lock().state = "looking";
            // Boxed, since most observers only wait.
            let looked = Box::pin(self.look()).await;
            requests.into_iter().for_each(|it| drop(it.send(looked.clone())));
        }
    }

    /// When to look for the next digest's sake.
    async fn before_digest_us(&self, now_us: i64) -> Option<i64> {
        let (post, after_us) = (self.post.clone(), self.served_us.max(now_us));
        Some(spawn_blocking(move || post.digest_due_us(after_us)).await.ok()?.ok()?? - self.lead_us)
    }

    /// Returns once it is time to look, with those who have asked for that.
    async fn wait(&mut self) -> Vec<oneshot::Sender<Looked>> {
        let (is_on_demand, began_us) = (self.plan.timing.is_on_demand, self.post.now_us());
        let mut is_resting = true;
        loop {
            if self.trigger.is_none() && self.post.fields().on.is_some() {
                self.trigger = Box::pin(Trigger::open(&self.post)).await.map(Box::new);
            }
            let (now_us, changed) =
                (self.post.now_us(), is_on_demand.then(|| self.post.demand_changed()));
            if self.desk.is_hurried.swap(false, Ordering::Relaxed) {
                self.due_us = Some(now_us);
            }
            let is_wanted = if is_on_demand { self.post.is_wanted().await } else { Some(true) };
            is_resting = is_wanted.map_or(is_resting, |it| !it);
            let for_digest_us = if is_on_demand && !is_resting {
                self.before_digest_us(now_us).await
            } else {
                None
            };
            let due_us = self
                .due_us
                .into_iter()
                .chain(for_digest_us)
                .min()
                .filter(|_| !is_resting)
                .map(|it| it.max(self.earliest_us));
            let requests = std::mem::take(&mut *self.desk.requests.lock());
            if !requests.is_empty() || due_us.is_some_and(|it| it <= now_us) {
                return requests;
            }
            {
                let (shown, is_failing) =
                    (&mut *self.desk.shown.lock(), self.memory.progress.failure.is_some());
                (shown.state, shown.next_us) = (
                    if is_resting {
                        "resting"
                    } else if is_failing {
                        "failing"
                    } else {
                        "waiting"
                    },
                    due_us,
                );
            }
            let most_us = if is_on_demand && (!is_resting || is_wanted.is_none()) {
                (now_us - began_us).clamp(DEMAND_REST.as_micros() as i64, DEMAND_EVERY_MAX_US)
            } else {
                SLEEP_MAX_US
            };
            let (nap_us, trigger) =
                (due_us.map_or(most_us, |it| (it - now_us).min(most_us)), &mut self.trigger);
            tokio::select! {
                () = sleep(Duration::from_micros(nap_us as u64)) => {}
                () = self.desk.bell.notified() => {}
                () = async { match changed { Some(changed) => tokio::join!(changed, sleep(DEMAND_REST)).0, None => pending().await } } => {}
                is_open = async { match trigger { Some(trigger) => trigger.pulled().await, None => pending().await } } => {
                    self.trigger.take_if(|_| !is_open);
                    self.due_us = Some(now_us);
                }
            }
            // The clock has been set back.
            if self.post.now_us() < now_us {
                (self.due_us, self.earliest_us) = (Some(0), 0);
            }
        }
    }

    /// It also gives when the source needs the next look, if it says.
    async fn attempt(&mut self, now_us: i64) -> Result<(Looked, Option<i64>), Failure> {
        let (shared, post, plan) =
            (Arc::clone(&self.shared), self.post.clone(), Arc::clone(&self.plan));
        let _turn = shared.turn(post.owner()).await;
        let context = Context {
            reach: &shared.reach,
            broker: Some(post.publisher()?),
            wants_past: plan.initial,
            post: Some(&post),
        };
        let mut findings = Look { plan: &plan, context, now_us }.find(&mut self.memory).await?;
        let due_us = findings.has_more.then_some(now_us).or(findings.due_us);
        let warning = findings.warning.take();
        if std::mem::replace(&mut self.desk.shown.lock().warning, warning.clone()) != warning {
            warning.into_iter().for_each(|detail| {
                post.tell("tidings.observer.warning", json!({"detail": detail}))
            });
        }
        let progress = &mut self.memory.progress;
        progress.looked_us = now_us;
        let heard = shared.reach.devices.take_count(post.id());
        progress.published += heard;
        if heard == 0 && !findings.needs_storing(progress) && !plan.timing.is_rare() {
            findings.conclude(progress);
            return Ok((Looked::default(), due_us));
        }
        let mut own = progress.clone();
        // After a fault, the store knows how far it got.
        let store = move || match findings.store(&post, &mut own, now_us) {
            Ok(looked) => (Ok(looked), Ok(own)),
            Err(failure) => (Err(failure), post.progress()),
        };
        let (looked, stored) = spawn_blocking(store).await?;
        *progress = stored?;
        Ok((looked?, due_us))
    }

    /// The first failure is an event, and any other cause is only shown.
    async fn fail(&mut self, detail: &str, now_us: i64) {
        let mut progress = self.memory.progress.clone();
        let old = progress.failure.take();
        if old.as_ref().is_some_and(|it| it.1 == detail) {
            return;
        } else if old.is_none() {
            tracing::warn!(
                observer = self.post.name(),
                owner = self.post.owner(),
                detail,
                "a look failed"
            );
        }
        let notice = old.is_none().then(|| ("tidings.observer.failed", json!({"detail": detail})));
        progress.failure = Some((old.map_or(now_us, |it| it.0), detail.into()));
        let post = self.post.clone();
        if let Ok(Ok(stored)) = spawn_blocking(move || {
            post.record(Sighting { notice, ..Sighting::default() }, &progress).map(|()| progress)
        })
        .await
        {
            self.memory.progress = stored;
        }
    }

    async fn look(&mut self) -> Looked {
        let began_us = self.post.now_us();
        self.served_us = began_us + self.lead_us;
        let outcome = self.attempt(began_us).await;
        let (now_us, broker, plan) =
            (self.post.now_us(), self.post.broker(), Arc::clone(&self.plan));
        self.post.count_look(outcome.is_err());
        self.lead_us = (4 * (now_us - began_us)).clamp(LEAD_US.0, LEAD_US.1);
        let debt = if let Some(Error::Quota { retry_after, .. }) = broker.pause() {
            retry_after
        } else {
            Duration::ZERO
        };
        self.earliest_us = (began_us + Timing::gap_min_us(broker.is_trusted()))
            .max(now_us + debt.as_micros() as i64);
        let looked = match outcome {
            Ok((looked, due_us)) => {
                let soon_us =
                    (!self.memory.doubted.is_empty()).then(|| now_us + plan.timing.confirm_us());
                self.due_us = plan
                    .timing
                    .next_us(self.post.id(), now_us)
                    .into_iter()
                    .chain(soon_us)
                    .chain(due_us)
                    .min();
                self.failures = 0;
                looked
            }
            Err(Failure { mut detail, retry_after }) => {
                detail.truncate(detail.floor_char_boundary(DETAIL_BYTES_MAX));
                self.failures = self.failures.saturating_add(1);
                self.memory.doubted.clear();
                self.earliest_us = self.earliest_us.max(
                    now_us
                        + plan
                            .timing
                            .back_off_us(self.failures)
                            .max(retry_after.as_micros() as i64),
                );
                self.due_us = Some(self.earliest_us);
                self.fail(&detail, now_us).await;
                Looked { failure: Some(detail), ..Looked::default() }
            }
        };
        // Only now, so that a status with this look has its failure too.
        self.desk.shown.lock().looked_us = Some(began_us);
        looked
    }
}
