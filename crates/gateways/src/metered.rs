//! Holding a principal to its share of the processor, whatever it has the server do.

use crate::problem::Problem;
use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;
use tidings_broker::{Broker, Quota, Selection, Wish};
use tokio::task::block_in_place;

/// The processor time of this thread so far. Waiting and being preempted cost nothing.
#[cfg(unix)]
fn thread_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.try_into().unwrap_or_default()
}

#[cfg(not(unix))]
fn thread_time() -> Duration {
    static START: std::sync::LazyLock<std::time::Instant> =
        std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed()
}

thread_local! {
    /// All of this thread's time that [`timed`] has given out.
    static COUNTED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Does work on this thread, and gives the time of it that no call within it has counted.
pub(crate) fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let uncounted = || thread_time().saturating_sub(COUNTED.get());
    let start = uncounted();
    let outcome = work();
    let time = uncounted().saturating_sub(start);
    COUNTED.set(COUNTED.get() + time);
    (outcome, time)
}

/// Does work on this thread, and counts it as the caller's.
pub(crate) fn measured<T>(broker: &Broker, work: impl FnOnce() -> T) -> T {
    if !broker.is_metered() {
        return work();
    }
    let (outcome, time) = timed(work);
    broker.spend_cpu(time);
    outcome
}

/// Runs `work` only while the caller has processor time left. While its steps are long, each has a
/// thread of its own, so that the connections which shared that thread don't wait for it.
pub(crate) async fn metered<T>(broker: &Broker, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    if !broker.is_metered() {
        return work.await;
    }
    loop {
        let mut turn = Some(broker.next_step().await);
        // One poll of the work, and then a wait until it asks for the next.
        let step = poll_fn(|context| {
            let Some(leave) = turn.take() else { return Poll::Ready(None) };
            let mut step = || measured(broker, || work.as_mut().poll(context));
            let polled = if leave.is_heavy { block_in_place(step) } else { step() };
            polled.map(Some)
        });
        if let Some(outcome) = step.await {
            return outcome;
        }
    }
}

/// The most events and bytes that a connection reads in one turn, which are a small part of what its
/// rates allow in a second.
pub(crate) fn turn_max(broker: &Broker, bytes_max: usize) -> (u64, usize) {
    /// For each per cent of a core that it may use, since others wait while a turn runs.
    const BYTES_PER_CPU: u64 = 1 << 10;
    let tenth = |quota| broker.quota(quota).unwrap_or(u64::MAX) / 10;
    let cpu_bytes = broker.quota(Quota::Cpu).unwrap_or(u64::MAX).saturating_mul(BYTES_PER_CPU);
    (tenth(Quota::Rate), tenth(Quota::Bytes).min(cpu_bytes).min(bytes_max as u64) as usize)
}

/// Runs work that takes long or waits for the disk, once this thread's other connections have moved
/// to another.
pub(crate) async fn blocking<T>(broker: &Broker, work: impl FnOnce() -> T) -> T {
    let _permit = broker.next_long_call().await;
    block_in_place(work)
}

/// Reads what a subscriber asks for, without holding up others if that takes long.
pub(crate) async fn select(
    broker: &Broker,
    base: Selection,
    wish: Wish<'_>,
) -> Result<Selection, Problem> {
    if !wish.is_laborious() {
        return Ok(broker.select(base, wish)?);
    }
    Ok(blocking(broker, || broker.select(base, wish)).await?)
}
