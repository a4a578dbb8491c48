//! A few recent events, kept so that terms can be filed by what is really selective.
//!
//! A filter alone can't tell whether `battery < 50` or `latency > 1999` is the rarer. Sampling starts
//! only once matching has cost enough for a look at that to pay for itself.

use parking_lot::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};
use tidings_event::{Batch, Event, Origin, Publisher, Stamp};

pub(crate) const SAMPLES: usize = 128;
/// One event in about this many is sampled, so that a short burst doesn't pass for the rule.
const EVENTS_PER_SAMPLE: u32 = 32;
const BODY_BYTES_MAX: usize = 128 << 10;
/// Events that take less effort than this, in operations, leave nothing to gain.
const CHEAP_EFFORT: usize = 256;
/// The effort to be spent on matching before the first sample.
const FIRST_PAUSE: i64 = 100_000;

/// One thread's effort since it last told the sampler.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    events: u32,
    effort: usize,
    /// How many more events than usual to wait for. It varies, so as not to keep step with traffic.
    jitter: u32,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, effort: usize) {
        self.events += 1;
        self.effort += effort;
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.events >= EVENTS_PER_SAMPLE - 3 + self.jitter
    }
}

/// The origin, number, time and publisher.
type OwnedStamp = (Origin, u64, i64, Option<Publisher>);

#[derive(Debug, Default)]
pub(crate) struct Samples {
    batch: Batch,
    stamps: Vec<Option<OwnedStamp>>,
}

impl Samples {
    pub fn iter(&self) -> impl Iterator<Item = (Event<'_>, Option<Stamp<'_>>)> {
        let stamps = self.stamps.iter().map(|stamp| {
            stamp.as_ref().map(|(origin, number, time_us, publisher)| Stamp {
                origin,
                number: *number,
                sequence: 0,
                time_us: *time_us,
                publisher: publisher.as_ref(),
            })
        });
        self.batch.iter().zip(stamps)
    }
}

#[derive(Debug)]
pub(crate) struct Sampler {
    /// The effort still to be spent before sampling starts.
    pause: AtomicI64,
    samples: Mutex<Samples>,
}

impl Default for Sampler {
    fn default() -> Self {
        Self { pause: AtomicI64::new(FIRST_PAUSE), samples: Mutex::default() }
    }
}

impl Sampler {
    /// Takes a thread's tally, and maybe its event. It never waits.
    #[cold]
    pub fn offer(&self, tally: &mut Tally, event: &Event<'_>, stamp: Option<Stamp<'_>>) {
        let Tally { events, effort, jitter } = std::mem::take(tally);
        tally.jitter = (jitter + 1 + effort as u32 % 5) % 7;
        if effort < CHEAP_EFFORT * events as usize || event.body.len() > BODY_BYTES_MAX {
            return;
        }
        if self.pause.load(Ordering::Relaxed) > 0 {
            self.pause.fetch_sub(effort as i64, Ordering::Relaxed);
        } else if let Some(mut samples) =
            self.samples.try_lock().filter(|samples| samples.batch.len() < SAMPLES)
        {
            samples.batch.push_trusted(*event);
            samples.stamps.push(stamp.map(|stamp| {
                (stamp.origin.clone(), stamp.number, stamp.time_us, stamp.publisher.cloned())
            }));
        }
    }

    /// The samples, once there are enough. No more are taken until [`Self::resume_after`].
    pub fn take(&self) -> Option<Samples> {
        let mut samples =
            self.samples.try_lock().filter(|samples| samples.batch.len() >= SAMPLES)?;
        self.pause.store(i64::MAX, Ordering::Relaxed);
        Some(std::mem::take(&mut samples))
    }

    pub fn resume_after(&self, effort: usize) {
        self.pause.store(effort.try_into().unwrap_or(i64::MAX), Ordering::Relaxed);
    }
}
