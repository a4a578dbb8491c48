//! What a noisy tenant does. It has the default quotas, and ignores every refusal.
//!
//! It runs on a thread of the lowest priority, so that the quiet tenant's client, which shares its
//! core, never waits for it. What is measured is then the server.

use super::costly::{SUBSCRIPTIONS, rich_body};
use crate::moving::load::{self, plain_body};
use crate::process;
use crate::websocket::Connection;
use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use serde_json::json;
use std::net::SocketAddr;
use std::thread::JoinHandle;
use tidings_event::Event;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

pub const OWN_TOPIC: &str = "noisy";
pub const QUIET_TOPIC: &str = "quiet";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Noise {
    WebSockets,
    Requests,
    LargeBatches,
    CostlyFilters,
    CostlyFiltersOnOthers,
    WideSubscriptions,
    Compiling,
    Replays,
}

/// Each with the connections that usually make it. Those with none use up a quota of subscriptions.
pub const NOISES: [(&str, Noise, u64); 8] = [
    ("a flood on WebSockets", Noise::WebSockets, 8),
    ("a flood of HTTP requests", Noise::Requests, 64),
    ("batches of 100,000", Noise::LargeBatches, 2),
    ("costliest filters, and a flood for them", Noise::CostlyFilters, 8),
    ("costliest filters, on the other's topic", Noise::CostlyFiltersOnOthers, 0),
    ("1,000 subscriptions to the other's topic", Noise::WideSubscriptions, 0),
    ("compiling regular expressions", Noise::Compiling, 16),
    ("replays that match nothing", Noise::Replays, 16),
];

#[derive(Debug, Clone)]
pub struct Noisy {
    pub address: SocketAddr,
    pub token: String,
    pub connections: u64,
    /// Filters that use up its quotas.
    pub costliest: Vec<String>,
}

/// A noise that goes on.
pub struct Running {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Result<()>>,
}

impl Running {
    pub fn stop(self) -> Result<()> {
        drop(self.stop);
        self.thread.join().map_err(|_| anyhow!("the noise panicked"))?
    }
}

impl Noisy {
    /// Returns once the noise's subscriptions are made.
    pub async fn start(self, noise: Noise) -> Running {
        let ((stop, stopped), (ready, is_ready)) = (oneshot::channel(), oneshot::channel::<()>());
        let thread = std::thread::spawn(move || {
            process::make_thread_idle()?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
                let mut subscriber = self.subscribe(noise).await?.into_parts().0;
                drop(ready);
                let mut nowhere = sink();
                tokio::select! {
                    outcome = self.make(noise) => outcome,
                    _ = copy(&mut subscriber, &mut nowhere) => Err(anyhow!("the subscriber was closed")),
                    _ = stopped => Ok(()),
                }
            })
        });
        let _ = is_ready.await;
        Running { stop, thread }
    }

    async fn open(&self) -> Result<Connection> {
        Connection::over(load::connect(self.address).await?, Some(&self.token)).await
    }

    async fn subscribe(&self, noise: Noise) -> Result<Connection> {
        let mut connection = self.open().await?;
        let topic = match noise {
            Noise::CostlyFilters => OWN_TOPIC,
            Noise::CostlyFiltersOnOthers | Noise::WideSubscriptions => QUIET_TOPIC,
            _ => {
                connection.request(&json!({"op": "subscribe", "id": 0, "topic": OWN_TOPIC}));
                connection.all_answers().await?;
                return Ok(connection);
            }
        };
        let wide = Vec::from_iter((0..SUBSCRIPTIONS).map(|n| format!("n > -{n}")));
        let filters = if noise == Noise::WideSubscriptions { &wide } else { &self.costliest };
        for (id, filter) in filters.iter().enumerate() {
            let request = json!({"op": "subscribe", "id": id, "topic": topic, "where": filter});
            connection.request(&request);
        }
        connection.all_answers().await?;
        Ok(connection)
    }

    async fn make(&self, noise: Noise) -> Result<()> {
        let head = |line: &str| {
            format!(
                "{line} HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer {}\r\n",
                self.address, self.token
            )
        };
        match noise {
            Noise::WebSockets => self.flood(256, || plain_body(128)).await,
            Noise::LargeBatches => self.flood(100_000, || plain_body(128)).await,
            Noise::CostlyFilters => self.flood(64, rich_body).await,
            Noise::CostlyFiltersOnOthers | Noise::WideSubscriptions => std::future::pending().await,
            Noise::Requests => {
                let head = head(&format!("POST /v1/events/{OWN_TOPIC}"));
                let request =
                    [format!("{head}Content-Length: 128\r\n\r\n").as_bytes(), &plain_body(128)]
                        .concat();
                self.ask(&request.repeat(16)).await
            }
            Noise::Compiling => {
                let query = "where=a+MATCHES+'%5Cw%7B40%7D'&follow=false";
                let head = head(&format!("GET /v1/events?topic={OWN_TOPIC}&{query}"));
                self.ask(format!("{head}\r\n").as_bytes()).await
            }
            Noise::Replays => {
                let query = "where=padding+CONTAINS+'z'&start=earliest&follow=false";
                let head = head(&format!("GET /v1/events?topic={OWN_TOPIC}&{query}"));
                self.ask(format!("{head}\r\n").as_bytes()).await
            }
        }
    }

    async fn flood(&self, events: usize, body: fn() -> Vec<u8>) -> Result<()> {
        let each = (0..self.connections).map(async |_| -> Result<()> {
            let mut connection = self.open().await?;
            (0..events).for_each(|_| connection.push_event(Event::new(OWN_TOPIC, &body())));
            connection.publish();
            let (stream, frames) = connection.into_parts();
            repeat(stream, &frames).await;
            Err(anyhow!("the flood was closed"))
        });
        try_join_all(each).await.map(drop)
    }

    async fn ask(&self, requests: &[u8]) -> Result<()> {
        let each = (0..self.connections).map(async |_| -> Result<()> {
            loop {
                repeat(load::connect(self.address).await?, requests).await;
            }
        });
        try_join_all(each).await.map(drop)
    }
}

/// Sends the same bytes, and throws the answers away, until the server closes the connection.
async fn repeat(mut stream: TcpStream, bytes: &[u8]) {
    let ((mut reader, mut writer), mut nowhere) = (stream.split(), sink());
    tokio::select! {
        _ = copy(&mut reader, &mut nowhere) => {}
        () = async { while writer.write_all(bytes).await.is_ok() {} } => {}
    }
}
