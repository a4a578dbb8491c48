//! The load, which is the same for every protocol: publishers and their subscribers, on one thread.
//!
//! A publisher writes a fixed number of events at a time, and stays within a window of the slowest
//! subscriber. Each body carries its sequence number, and each subscriber knows which one must come
//! next, so an event that is lost, repeated or out of order fails the run.

use crate::engines::ours::TOPIC;
use crate::process;
use crate::server::Server;
use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::timeout;

pub const WINDOW_EVENTS: u64 = 8_192;
pub const WRITE_EVENTS: u64 = 256;
pub const READ_BUFFER_BYTES: usize = 128 << 10;
/// Where the sequence number lies in a body, which starts with `{"id":"`.
pub const SEQUENCE: Range<usize> = 7..15;
/// How long a server may keep the load waiting before its events count as lost.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub trait Publisher: Sized {
    async fn connect(server: &Server) -> Result<Self>;
    /// Adds an event to the next write.
    fn push(&mut self, topic: &str, body: &[u8]);
    async fn write(&mut self) -> Result<()>;
    /// Waits until the server has dealt with all that was written.
    async fn settle(&mut self) -> Result<()>;
}

pub trait Subscriber: Sized + 'static {
    /// Returns once the subscriptions are in force: one for each filter, or else one to everything.
    async fn connect(server: &Server, topic: &str, filters: &[String]) -> Result<Self>;
    /// Waits for some events, and hands over each body with subscriptions that it came for.
    /// One that came for several may be handed over for each in turn.
    async fn read(&mut self, each: impl FnMut(&[u8], Digest) -> Result<()>) -> Result<()>;
}

/// JSON of this size, with room for a sequence number.
pub fn plain_body(bytes: usize) -> Vec<u8> {
    let mut body = br#"{"id":"sequence","padding":""#.to_vec();
    body.resize(bytes - 2, b'x');
    body.extend_from_slice(br#""}"#);
    body
}

/// The low 32 bits of a sequence number, as letters from `a` to `p`.
#[inline]
pub fn mark(sequence: u64) -> [u8; 8] {
    std::array::from_fn(|at| b'a' + (sequence >> (28 - 4 * at) & 15) as u8)
}

pub async fn connect(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Stands for a set of subscriptions, in whatever order they are listed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Digest(u64);

impl Digest {
    #[inline]
    pub fn of(subscriptions: impl IntoIterator<Item = u32>) -> Self {
        let squares = subscriptions.into_iter().map(|id| (u64::from(id) + 1).wrapping_pow(2));
        Self(squares.fold(0, u64::wrapping_add))
    }
}

/// What is published, over and over, and what each subscriber must get.
#[derive(Debug, Clone)]
pub struct Script {
    pub bodies: Vec<Vec<u8>>,
    pub filters: Vec<String>,
    /// For each body, the subscriptions that it matches. At least one body matches some.
    pub matches: Vec<Digest>,
    /// How much shorter each body must arrive.
    pub hidden_bytes: usize,
}

impl Script {
    pub fn unfiltered(bodies: Vec<Vec<u8>>) -> Self {
        Self {
            matches: vec![Digest::of([0]); bodies.len()],
            filters: Vec::new(),
            hidden_bytes: 0,
            bodies,
        }
    }
}

/// A place in the endless repetition of a script.
#[derive(Debug, Clone, Copy, Default)]
struct Cursor {
    sequence: u64,
    body: usize,
}

impl Cursor {
    #[inline]
    fn advance(&mut self, script: &Script) {
        self.sequence += 1;
        self.body = if self.body + 1 == script.bodies.len() { 0 } else { self.body + 1 };
    }

    #[inline]
    fn skip_unmatched(&mut self, script: &Script) {
        while script.matches[self.body] == Digest::default() {
            self.advance(script);
        }
    }
}

/// What the subscribers tell the publisher.
#[derive(Debug, Default)]
struct Progress {
    /// For each subscriber, the sequence number that it waits for.
    awaited: Vec<Cell<u64>>,
    failure: RefCell<Option<anyhow::Error>>,
    changed: Notify,
}

/// One turn's results.
#[derive(Debug, Clone, Copy)]
pub struct Turn {
    pub events_per_second: f64,
    pub server_ns_per_event: f64,
    pub load_ns_per_event: f64,
    /// Of the servers before the subscribers' own, if there are any.
    pub upstream_ns_per_event: [f64; 2],
}

/// The connections of a load.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    /// Each has a topic of its own, with so many subscribers.
    pub publishers: u64,
    pub subscribers: usize,
    pub write_events: u64,
    /// The most that the publishers together may be ahead of their slowest subscribers.
    pub window_events: u64,
}

impl Shape {
    pub const fn fan(subscribers: usize) -> Self {
        Self {
            publishers: 1,
            subscribers,
            write_events: WRITE_EVENTS,
            window_events: WINDOW_EVENTS,
        }
    }
}

/// One publisher and its topic.
struct Lane<P> {
    publisher: P,
    topic: String,
    next: Cursor,
    progress: Rc<Progress>,
}

pub struct Load<P> {
    lanes: Vec<Lane<P>>,
    shape: Shape,
    script: Rc<Script>,
    /// The publishers' copy of the bodies, into which they write sequence numbers.
    bodies: Vec<Vec<u8>>,
    _subscribers: JoinSet<()>,
    server: Server,
    upstream: Vec<Server>,
}

impl<P: Publisher + Subscriber> Load<P> {
    pub async fn start(server: Server, script: Script, shape: Shape) -> Result<Self> {
        Self::start_linked(Vec::new(), server, script, shape).await
    }

    /// The publishers use the first of `upstream`, from which links lead to `server`.
    pub async fn start_linked(
        upstream: Vec<Server>,
        server: Server,
        script: Script,
        shape: Shape,
    ) -> Result<Self> {
        let (script, mut tasks, mut lanes) = (Rc::new(script), JoinSet::new(), Vec::new());
        for lane in 0..shape.publishers {
            let topic = if lane == 0 { TOPIC.into() } else { format!("{TOPIC}{lane}") };
            let awaited = vec![Cell::new(0); shape.subscribers];
            let progress = Rc::new(Progress { awaited, ..Progress::default() });
            for number in 0..shape.subscribers {
                let subscriber =
                    timeout(PATIENCE, <P as Subscriber>::connect(&server, &topic, &script.filters));
                let subscriber = subscriber.await.context("subscribing took too long")??;
                let (script, progress) = (Rc::clone(&script), Rc::clone(&progress));
                tasks.spawn_local(async move {
                    let Err(failure) = follow(subscriber, number, &script, &progress).await;
                    progress.failure.borrow_mut().get_or_insert(failure);
                    progress.changed.notify_one();
                });
            }
            if !upstream.is_empty() {
                ensure!(
                    server.request("GET", "/v1/settled?wait=2m", "")?["settled"] == true,
                    "the network has not settled"
                );
            }
            let publisher = <P as Publisher>::connect(upstream.first().unwrap_or(&server));
            let publisher = timeout(PATIENCE, publisher).await??;
            lanes.push(Lane { publisher, topic, next: Cursor::default(), progress });
        }
        let bodies = script.bodies.clone();
        Ok(Self { lanes, shape, script, bodies, _subscribers: tasks, server, upstream })
    }

    fn published(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.next.sequence).sum()
    }

    /// Publishes `count` events each millisecond, in a write each, and gives the times until the last arrived.
    pub async fn delays(&mut self, length: Duration, count: u64) -> Result<Vec<Duration>> {
        let (lane, mut delays) = (&mut self.lanes[0], Vec::new());
        let mut ticks = tokio::time::interval(Duration::from_millis(1));
        for _ in 0..length.as_millis() {
            ticks.tick().await;
            let start = Instant::now();
            for _ in 0..count {
                lane.write(1, &mut self.bodies, &self.script).await?;
            }
            timeout(PATIENCE, lane.received(lane.next.sequence)).await??;
            delays.push(start.elapsed());
        }
        Ok(delays)
    }

    /// Publishes for `length`. The clock runs on until every subscriber has every event.
    pub async fn turn(&mut self, length: Duration) -> Result<Turn> {
        let load_time = || process::cpu_time(std::process::id());
        let (first, server_before, load_before) =
            (self.published(), self.server.cpu_time()?, load_time()?);
        let upstream_times =
            |load: &Self| load.upstream.iter().map(Server::cpu_time).collect::<Result<Vec<_>>>();
        let (upstream_before, start) = (upstream_times(self)?, Instant::now());
        timeout(length + PATIENCE, self.publish(length))
            .await
            .context("the server has stalled, or has lost events")
            .flatten()
            .with_context(|| {
                format!("the race failed. The server's log:\n{}", self.server.log())
            })?;
        let (elapsed, events) = (start.elapsed(), (self.published() - first) as f64);
        let upstream_after = upstream_times(self)?;
        let upstream_ns = |at: usize| {
            upstream_after.get(at).map_or(0, |after| (*after - upstream_before[at]).as_nanos())
        };
        Ok(Turn {
            upstream_ns_per_event: [0, 1].map(|at| upstream_ns(at) as f64 / events),
            events_per_second: events / elapsed.as_secs_f64(),
            server_ns_per_event: (self.server.cpu_time()? - server_before).as_nanos() as f64
                / events,
            load_ns_per_event: (load_time()? - load_before).as_nanos() as f64 / events,
        })
    }

    async fn publish(&mut self, length: Duration) -> Result<()> {
        let (start, count) = (Instant::now(), self.shape.write_events);
        let window = (self.shape.window_events / self.lanes.len() as u64).max(count);
        while start.elapsed() < length {
            for lane in &mut self.lanes {
                lane.received((lane.next.sequence + count).saturating_sub(window)).await?;
                lane.write(count, &mut self.bodies, &self.script).await?;
            }
            // Subscribers read between writes, and not only when the window is full.
            tokio::task::yield_now().await;
        }
        let settled = self.lanes.iter_mut().map(|lane| async {
            lane.publisher.settle().await?;
            lane.received(lane.next.sequence).await
        });
        try_join_all(settled).await.map(drop)
    }
}

impl<P: Publisher> Lane<P> {
    async fn write(&mut self, count: u64, bodies: &mut [Vec<u8>], script: &Script) -> Result<()> {
        for _ in 0..count {
            let body = &mut bodies[self.next.body];
            body[SEQUENCE].copy_from_slice(&mark(self.next.sequence));
            self.publisher.push(&self.topic, body);
            self.next.advance(script);
        }
        self.publisher.write().await
    }

    /// Waits until every subscriber has all its events before `sequence`.
    async fn received(&self, sequence: u64) -> Result<()> {
        loop {
            if let Some(failure) = self.progress.failure.take() {
                return Err(failure);
            }
            if self.progress.awaited.iter().all(|awaited| awaited.get() >= sequence) {
                return Ok(());
            }
            self.progress.changed.notified().await;
        }
    }
}

/// Reads and checks one subscriber's events, until something is wrong.
async fn follow(
    mut subscriber: impl Subscriber,
    number: usize,
    script: &Script,
    progress: &Progress,
) -> Result<std::convert::Infallible> {
    let (mut next, mut so_far) = (Cursor::default(), Digest::default());
    next.skip_unmatched(script);
    loop {
        progress.awaited[number].set(next.sequence);
        progress.changed.notify_one();
        let check = |body: &[u8], subscriptions: Digest| {
            ensure!(
                body.len() + script.hidden_bytes == script.bodies[next.body].len()
                    && body[SEQUENCE] == mark(next.sequence),
                "subscriber {number} waited for event {} (`{}`), but got {:.200}",
                next.sequence,
                mark(next.sequence).escape_ascii(),
                String::from_utf8_lossy(body)
            );
            // With the wrong subscriptions it is never done with, and the next event fails.
            so_far.0 = so_far.0.wrapping_add(subscriptions.0);
            if so_far == script.matches[next.body] {
                so_far = Digest::default();
                next.advance(script);
                next.skip_unmatched(script);
            }
            Ok(())
        };
        subscriber.read(check).await?;
    }
}
