//! The workloads that need the disk, each against the real server.

pub mod backlog;
pub mod idle;
mod redis;
pub mod synced;
pub mod urgent;

use crate::moving::load::{SEQUENCE, WRITE_EVENTS, mark};
use crate::server::Server;
use crate::websocket::{Connection, unasked};
use anyhow::{Context, Result};
use serde_json::json;
use std::path::Path;
use tidings_event::Event;
use tidings_event::frame::DeliveryReader;
use tokio::net::TcpSocket;

const BODY_BYTES: usize = 128;
/// Batches that a bulk publisher has unanswered.
pub const BATCHES_IN_FLIGHT: usize = 32;

/// A server whose default channel drops nothing, so that every event can be accounted for.
pub fn roomy_server(binary: &Path, core: Option<u32>) -> Result<Server> {
    let server = Server::tidings(binary, core)?;
    server.request("PUT", "/v1/channels/**", r#"{"max_size":"1TiB"}"#)?;
    Ok(server)
}

pub fn number(server: &Server, path: &str, field: &str) -> Result<u64> {
    server.request("GET", path, "")?[field]
        .as_u64()
        .with_context(|| format!("{path} has no `{field}`"))
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// Publishes `count` events in batches, going round `bodies` and numbering them from 0.
pub async fn fill(server: &Server, topic: &str, bodies: &mut [Vec<u8>], count: u64) -> Result<()> {
    let mut connection = Connection::open(server).await?;
    for sequence in 0..count {
        let body = &mut bodies[sequence as usize % bodies.len()];
        body[SEQUENCE].copy_from_slice(&mark(sequence));
        connection.push_event(Event::new(topic, body));
        if (sequence + 1) % WRITE_EVENTS == 0 || sequence + 1 == count {
            connection.publish();
            connection.flush().await?;
            while connection.unanswered >= BATCHES_IN_FLIGHT {
                connection.receive(unasked).await?;
            }
        }
    }
    connection.all_answers().await
}

/// A subscriber on a WebSocket, which acknowledges what it gets if its subscription is durable.
struct Reader {
    connection: Connection,
    name: Option<&'static str>,
}

impl Reader {
    async fn durable(server: &Server, name: &'static str, window: usize) -> Result<Self> {
        let mut connection = Connection::open(server).await?;
        connection.request(&json!({"op": "subscribe", "id": 0, "name": name, "window": window}));
        connection.flush().await?;
        Ok(Self { connection, name: Some(name) })
    }

    /// Without `receive_bytes`, the kernel sizes the socket's buffer by itself.
    async fn live(server: &Server, receive_bytes: Option<u32>) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        receive_bytes.map_or(Ok(()), |bytes| socket.set_recv_buffer_size(bytes))?;
        let mut connection = Connection::over(socket.connect(server.address).await?, None).await?;
        connection.request(&json!({"op": "subscribe", "id": 0}));
        connection.all_answers().await?;
        Ok(Self { connection, name: None })
    }

    /// Hands over what one read brings, and then acknowledges it.
    async fn read(&mut self, mut each: impl FnMut(Event<'_>) -> Result<()>) -> Result<()> {
        let mut receipts = Vec::new();
        let events = |delivery: &[u8]| {
            for delivered in DeliveryReader::new(delivery)? {
                let event = delivered?.event;
                receipts.extend(event.attributes.get("receipt").map(str::to_owned));
                each(event)?;
            }
            Ok(())
        };
        self.connection.receive(events).await?;
        if !receipts.is_empty() {
            self.connection.request(&json!({"op": "ack", "name": self.name, "receipts": receipts}));
        }
        self.connection.flush().await
    }
}
