//! The work that no request asks for, and the threads that do it.

use crate::changes::{self, Change};
use crate::publish::Sender;
use crate::tables::KEYS;
use crate::transaction::Transaction;
use crate::{
    Broker, Core, Error, adverts, census, client, commit, durable, notice, patterns, timers,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use tidings_store::{Edit, Fault};

/// How late a timer may be, and how long changes that nobody waits for stay unwritten.
const TICK: Duration = Duration::from_millis(50);
/// How late the timer of a pattern on a node may be.
const HUB_TICK: Duration = Duration::from_millis(20);
/// How often a disk that refuses changes is tried again, and the disk's health is looked at.
const ROUND_US: i64 = 200_000;
const KEY_ROWS_AT_ONCE: usize = 1024;

/// What the upkeep remembers from one round to the next.
#[derive(Debug, Default)]
pub(crate) struct Keeper(Mutex<Memory>);

#[derive(Debug, Default)]
struct Memory {
    next_round_us: i64,
    is_disk_low: bool,
    damage_told: usize,
    has_evicted_keys: bool,
    sweeper: durable::Sweeper,
}

impl Broker {
    /// Does all the background work that is due, as the threads would. This blocks.
    pub fn keep(&self) -> Result<(), Error> {
        let upkept = upkeep(&self.core);
        census::work(&self.core)?;
        while fire(&self.core)? {}
        // What patterns fire may be republished, and so come to other patterns.
        loop {
            self.flush();
            let before = self.core.log.released();
            let has_more =
                patterns::work(&self.core)?.is_zero() | durable::run_errands(&self.core)?;
            self.flush();
            if !has_more && self.core.log.released() == before {
                return upkept.map(drop);
            }
        }
    }
}

/// A pattern's timer doesn't wait for the tick.
fn run_patterns(core: &Core) -> Result<bool, Error> {
    let wait = patterns::work(core)?;
    if wait < TICK && !wait.is_zero() {
        thread::park_timeout(wait);
    }
    Ok(wait < TICK)
}

fn tick_hub(core: &Core) -> Result<bool, Error> {
    core.hub().inspect(|hub| hub.tick(core));
    thread::park_timeout(HUB_TICK);
    Ok(true)
}

/// What has to be punctual. Gives whether there is more.
fn fire(core: &Core) -> Result<bool, Error> {
    durable::sound_alarms(core);
    adverts::tell(core);
    core.drafts.tidy();
    if core.commit.lock().check_writable(None).is_err() {
        return Ok(false);
    }
    let timers = timers::fire_due(core);
    let plugins = if core.node().is_some() { Ok(false) } else { crate::plugins::fire_due(core) };
    Ok(timers? | plugins?)
}

/// What may take long.
fn upkeep(core: &Core) -> Result<bool, Error> {
    let memory = &mut *core.keeper.0.lock();
    let maintained = core.tables.maintain(core.now_us(), &core.catalogue.retentions());
    let steady_us = core.clock.steady_us();
    let is_round = steady_us >= memory.next_round_us;
    let is_writer = core.node().is_none();
    if is_round {
        memory.next_round_us = steady_us + ROUND_US;
        if is_writer {
            commit::probe(core);
        }
    }
    let (is_writable, is_far_ahead) = {
        let commit = core.commit.lock();
        (commit.check_writable(None).is_ok(), commit.is_far_ahead())
    };
    if is_writable {
        if is_far_ahead && is_writer {
            commit::begin(core);
        }
        if is_round && is_writer {
            watch_disk(core, memory);
            drop_old_keys(core, memory)?;
        }
        if is_round {
            durable::resume_backfills(core)?;
            durable::resume_regrants(core)?;
            client::resume(core)?;
            crate::people::sweep(core)?;
        }
        memory.sweeper.step(core)?;
    }
    Ok(maintained.map(|()| false)?)
}

fn watch_disk(core: &Core, memory: &mut Memory) {
    let tell = |kind, data: Value| notice::of_disk(core, kind, &data, Sender::default());
    let health = core.tables.health();
    for damage in health.damage.iter().skip(memory.damage_told) {
        tracing::error!("{damage}; the rest is still served, and `tidings check` lists all damage");
        tell("tidings.disk.damaged", json!({"file": damage.file, "detail": damage.to_string()}));
    }
    memory.damage_told = health.damage.len();
    let Some((free_bytes, total_bytes)) = health.room else { return };
    let low_bytes = (total_bytes / 20).clamp(256 << 20, 10 << 30);
    // It has passed only once there is a quarter more, so that it doesn't flap.
    let is_low =
        free_bytes < if memory.is_disk_low { low_bytes + low_bytes / 4 } else { low_bytes };
    if std::mem::replace(&mut memory.is_disk_low, is_low) != is_low {
        if is_low {
            tracing::warn!(
                free_bytes,
                "the disk is filling up; free some room, or lower a channel's `max_size`"
            );
        }
        let kind = if is_low { "tidings.disk.low" } else { "tidings.disk.ok" };
        tell(kind, json!({"free_bytes": free_bytes, "total_bytes": total_bytes}));
    }
}

fn drop_old_keys(core: &Core, memory: &mut Memory) -> Result<(), Error> {
    let (first_needed, evicted) = {
        let keys = &mut core.commit.lock().keys;
        (keys.forget_old(core.now_us()), keys.evicted)
    };
    if evicted > 0 && !std::mem::replace(&mut memory.has_evicted_keys, true) {
        tracing::warn!("idempotency keys are being forgotten early; raise `idempotency_memory`");
    }
    let mut transaction = Transaction::new(core);
    for (key, _) in core.tables.scan(KEYS, &[], Some(&first_needed), KEY_ROWS_AT_ONCE)? {
        transaction.edits.push(KEYS, &key, Edit::Delete);
    }
    transaction.is_idle = true;
    transaction.stage().map(drop)
}

#[derive(Debug, Default)]
pub(crate) struct Threads {
    is_stopping: Arc<AtomicBool>,
    periodic: Mutex<Vec<JoinHandle<()>>>,
    changes: Option<(mpsc::Sender<Change>, JoinHandle<()>)>,
}

pub(crate) fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>, Fault> {
    // A broker that has lost one of these threads would hang, while one that ends recovers from its store.
    let work = || catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort());
    let spawned = thread::Builder::new().name(format!("tidings-{name}")).spawn(work);
    spawned.map_err(|fault| Fault::Io(format!("can't start a thread: {fault}")))
}

impl Threads {
    pub fn spawn(core: &Arc<Core>, is_stepped: bool) -> Result<Self, Error> {
        let mut threads = Self::default();
        let ((sender, receiver), own) = (mpsc::channel(), Arc::clone(core));
        threads.changes = Some((sender, spawn("changes", move || changes::run(&own, &receiver))?));
        if !is_stepped {
            let writer = threads.repeat("writer", core, |core| Ok(commit::flush(core)))?;
            core.commit.lock().bell.get_or_init(|| writer);
            let patterns = threads.repeat("patterns", core, run_patterns)?;
            core.patterns.bell.get_or_init(|| patterns);
            let errands = threads.repeat("errands", core, durable::run_errands)?;
            core.durables.errands.bell.get_or_init(|| errands);
            threads.repeat("timers", core, fire)?;
            threads.repeat("census", core, |core| {
                if core.hub().is_none() {
                    adverts::survey::work(core);
                }
                census::work(core)
            })?;
            if core.hub().is_some() {
                threads.repeat("hub", core, tick_hub)?;
            }
            threads.repeat("upkeep", core, upkeep)?;
        }
        Ok(threads)
    }

    /// Hands a change of the index to the thread that makes them.
    pub fn change(&self, change: Change) -> Result<(), Error> {
        let (sender, _) = self.changes.as_ref().ok_or(Error::Unavailable)?;
        sender.send(change).map_err(|_| Error::Unavailable)
    }

    /// Does `work` at each tick, when its thread is woken, and again at once if it says so.
    fn repeat(
        &self,
        name: &'static str,
        core: &Arc<Core>,
        work: fn(&Core) -> Result<bool, Error>,
    ) -> Result<thread::Thread, Fault> {
        let (core, is_stopping) = (Arc::clone(core), Arc::clone(&self.is_stopping));
        let handle = spawn(name, move || {
            let mut last_error = None;
            while !is_stopping.load(Ordering::Acquire) {
                match work(&core) {
                    Ok(true) => continue,
                    Ok(false) | Err(Error::Unavailable | Error::Storage(Fault::Unreachable(_))) => {
                    }
                    Err(error) if last_error.as_ref() == Some(&error) => {}
                    Err(error) => {
                        tracing::warn!(work = name, %error, "background work failed, and will be tried again");
                        last_error = Some(error);
                    }
                }
                thread::park_timeout(TICK);
            }
        })?;
        let thread = handle.thread().clone();
        self.periodic.lock().push(handle);
        Ok(thread)
    }

    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::Release);
        for handle in self.periodic.lock().drain(..) {
            handle.thread().unpark();
            let _ = handle.join();
        }
    }
}

impl Drop for Threads {
    /// Waits for them all, so that the store is free once the last handle has gone.
    fn drop(&mut self) {
        self.stop();
        if let Some((sender, handle)) = self.changes.take() {
            drop(sender);
            let _ = handle.join();
        }
    }
}
