//! The publishers and subscribers of `tidings bench`, which share one thread and so one clock.

use super::Args;
use crate::{report, signals};
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use std::cell::{Cell, RefCell};
use std::io::Write;
use std::time::Duration;
use tidings_client::{Batch, Client, Error, Events, Message, Pending, Subscription};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until};

pub const BODY_BYTES_MIN: usize = 80;
/// With no rate and no filter, publishers stay within this of the subscribers.
const AHEAD_EVENTS: u64 = 8192;
const AHEAD_BYTES: usize = 16 << 20;
const BATCH_BYTES_MAX: usize = 1 << 20;
/// Of one publisher.
const UNANSWERED_MAX: usize = 256;
/// A timer may be this late. An event that is sent any later counts as having waited since then.
const TIMER_SLACK: Duration = Duration::from_millis(2);
/// The type of the last event.
const END: &str = "tidings.bench.end";

pub struct Tally {
    pub published: u64,
    pub delivered: u64,
    pub gaps: u64,
    /// In microseconds.
    pub answers: Histogram<u64>,
    pub deliveries: Histogram<u64>,
}

struct Run<'a> {
    args: &'a Args,
    topic: &'a str,
    /// Starts each body of this run. When it was sent follows, in 16 hexadecimal digits.
    prefix: String,
    start: Instant,
    is_over: Cell<bool>,
    sent: Cell<u64>,
    tally: RefCell<Tally>,
    /// Of deliveries, and of the end.
    news: Notify,
}

impl Run<'_> {
    fn micros(&self, time: Instant) -> u64 {
        (time - self.start).as_micros() as u64
    }

    fn is_ahead(&self) -> bool {
        let (Args { subscribers, size, rate, filter, .. }, tally) =
            (self.args, self.tally.borrow());
        let most = AHEAD_EVENTS.min((AHEAD_BYTES / size) as u64);
        let had = tally
            .delivered
            .checked_div(*subscribers)
            .filter(|_| rate.is_none() && filter.is_none() && tally.gaps == 0);
        had.is_some_and(|had| self.sent.get() >= had + most)
    }

    /// Waits for a publisher's turn, and gives how many events to send, and since when they count.
    async fn turn(&self) -> Option<(u64, Instant)> {
        let most = self.args.batch.min(BATCH_BYTES_MAX.div_ceil(self.args.size) as u64);
        while !self.is_over.get() {
            let (now, sent) = (Instant::now(), self.sent.get());
            let Some(rate) = self.args.rate.map(|rate| rate as f64) else {
                if !self.is_ahead() {
                    return Some((most, now));
                }
                self.news.notified().await;
                continue;
            };
            let due = self.start + Duration::from_secs_f64(sent as f64 / rate);
            if due <= now {
                return Some((
                    most.min(((now - due).as_secs_f64() * rate) as u64 + 1),
                    now.min(due + TIMER_SLACK),
                ));
            }
            sleep_until(due.min(self.start + self.args.duration)).await;
        }
        None
    }

    async fn publish(&self, client: &Client) -> Result<(), Error> {
        let (unanswered, mut answers) = mpsc::channel::<(Pending, u64)>(UNANSWERED_MAX);
        let sending = async move {
            let (mut batch, mut body) = (Batch::new(), Vec::new());
            while let Some((count, since)) = self.turn().await {
                let (first, since_us) =
                    (self.sent.replace(self.sent.get() + count), self.micros(since));
                let head = format!("{}{since_us:016x}\",\"n\":", self.prefix);
                batch.clear();
                for number in first..first + count {
                    body.clear();
                    // Writing to memory can't fail.
                    let _ = write!(body, "{head}{},\"padding\":\"", number % 100);
                    body.resize(self.args.size - 2, b'x');
                    body.extend_from_slice(b"\"}");
                    batch.push(Message::new(self.topic, &body))?;
                }
                drop(unanswered.send((client.send(&batch).await?, since_us)).await);
                tokio::task::yield_now().await;
            }
            Ok(())
        };
        let counting = async {
            while let Some((pending, since_us)) = answers.recv().await {
                let (count, tally) = (pending.await?.count, &mut *self.tally.borrow_mut());
                tally.published += count;
                tally.answers.saturating_record_n(self.micros(Instant::now()) - since_us, count);
            }
            Ok(())
        };
        tokio::try_join!(sending, counting).map(drop)
    }

    async fn receive(&self, mut events: Events) -> Result<(), Error> {
        loop {
            let delivery = events.next().await?;
            let (now_us, tally) = (self.micros(Instant::now()), &mut *self.tally.borrow_mut());
            for event in delivery.iter() {
                tally.gaps += u64::from(event.is_gap());
                let Some(rest) = event.body().strip_prefix(self.prefix.as_bytes()) else {
                    continue;
                };
                let digits = rest.get(..16).and_then(|digits| std::str::from_utf8(digits).ok());
                let Some(since_us) = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok())
                else {
                    return Ok(());
                };
                tally.delivered += 1;
                tally.deliveries.saturating_record(now_us.saturating_sub(since_us));
            }
            self.news.notify_waiters();
        }
    }

    /// Shows the progress until the time is up, or the user has had enough.
    async fn watch(&self) -> anyhow::Result<()> {
        let (bar, mut interrupted) =
            (report::timer(self.args.duration), std::pin::pin!(signals::stop()?));
        while let Some(left) = self.args.duration.checked_sub(self.start.elapsed()) {
            tokio::select! {
                () = sleep(left.min(Duration::from_millis(200))) => {}
                _ = &mut interrupted => break,
            }
            let (Tally { published, delivered, .. }, elapsed) =
                (&*self.tally.borrow(), self.start.elapsed());
            let [published, delivered] =
                [published, delivered].map(|count| *count as f64 / elapsed.as_secs_f64());
            if let Some(bar) = &bar {
                bar.set_message(format!(
                    "{published:.0} published and {delivered:.0} delivered a second"
                ));
                bar.set_position(elapsed.as_millis() as u64);
            }
        }
        self.is_over.set(true);
        self.news.notify_waiters();
        Ok(())
    }
}

/// It ends once the subscribers have had all that was published.
pub async fn run(args: &Args, topic: &str) -> anyhow::Result<(Tally, Duration)> {
    let (server, mut publishers, mut subscribers) = (args.remote.server()?, Vec::new(), Vec::new());
    for _ in 0..args.subscribers {
        let ((client, events), all) = (Client::connect(&server).await?, Subscription::new(topic));
        if let Some(filter) = &args.filter {
            client.subscribe(&all.clone().filter(filter)).await?;
        }
        client
            .subscribe(&if args.filter.is_some() {
                all.filter(format!("@type = '{END}'"))
            } else {
                all
            })
            .await?;
        subscribers.push(events);
    }
    for _ in 0..args.publishers {
        publishers.push(Client::connect(&server).await?.0);
    }
    let latencies = Histogram::new_with_max(Duration::from_hours(1).as_micros() as u64, 3)?;
    let tally = Tally {
        published: 0,
        delivered: 0,
        gaps: 0,
        answers: latencies.clone(),
        deliveries: latencies,
    };
    let prefix = format!("{{\"run\":\"{:08x}\",\"sent\":\"", fastrand::u32(..));
    let (is_over, sent, news) = Default::default();
    let run = Run {
        args,
        topic,
        prefix,
        start: Instant::now(),
        is_over,
        sent,
        tally: tally.into(),
        news,
    };
    let publishing = async {
        try_join_all(publishers.iter().map(|client| run.publish(client))).await?;
        let last = format!("{}\"}}", run.prefix);
        anyhow::Ok(
            publishers[0]
                .publish(Message::new(topic, last.as_bytes()).attributes(&[("type", END)]))
                .await?,
        )
    };
    let receiving = async {
        Ok(try_join_all(subscribers.into_iter().map(|events| run.receive(events))).await?)
    };
    tokio::try_join!(publishing, receiving, run.watch())?;
    Ok((run.tally.into_inner(), run.start.elapsed()))
}
