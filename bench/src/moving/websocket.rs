//! The least of a Tidings client: a WebSocket in the compact framing, with one batch a write.

use super::load::{self, Digest, READ_BUFFER_BYTES};
use crate::engines::ours::TOPIC;
use anyhow::{Context, Result, bail, ensure};
use futures_util::{FutureExt, SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::json;
use std::net::SocketAddr;
use tidings_event::frame::{DeliveryReader, Publish, SUBPROTOCOL};
use tidings_event::{Batch, Event};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{ClientRequestBuilder, Message};

/// Requests to subscribe that are sent before their answers are read.
const SUBSCRIBES_IN_FLIGHT: usize = 500;

pub struct Connection {
    socket: WebSocketStream<TcpStream>,
    batch: Batch,
    /// Requests that the server has not answered yet.
    unanswered: usize,
}

#[derive(Deserialize)]
struct Answer<'a> {
    op: &'a str,
}

impl Connection {
    async fn open(address: SocketAddr) -> Result<Self> {
        let request = ClientRequestBuilder::new(format!("ws://{address}/v1/ws").parse()?)
            .with_sub_protocol(SUBPROTOCOL);
        let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER_BYTES);
        let stream = load::connect(address).await?;
        let (socket, _) =
            tokio_tungstenite::client_async_with_config(request, stream, Some(config)).await?;
        Ok(Self { socket, batch: Batch::default(), unanswered: 0 })
    }

    /// The next message that is not a ping or a pong.
    async fn message(&mut self) -> Result<Message> {
        loop {
            match self.socket.next().await.context("Tidings closed the connection")?? {
                Message::Ping(_) | Message::Pong(_) => {}
                message => return Ok(message),
            }
        }
    }

    async fn answer(&mut self, op: &str) -> Result<()> {
        let message = self.message().await?;
        let answer = serde_json::from_str::<Answer<'_>>(message.to_text().unwrap_or_default());
        ensure!(answer.is_ok_and(|answer| answer.op == op), "expected `{op}`, but got {message}");
        self.unanswered -= 1;
        Ok(())
    }

    async fn all_answers(&mut self, op: &str) -> Result<()> {
        self.socket.flush().await?;
        while self.unanswered > 0 {
            self.answer(op).await?;
        }
        Ok(())
    }

    async fn request(&mut self, message: Message) -> Result<()> {
        self.unanswered += 1;
        Ok(self.socket.feed(message).await?)
    }
}

impl load::Publisher for Connection {
    async fn connect(address: SocketAddr) -> Result<Self> {
        Self::open(address).await
    }

    #[inline]
    fn push(&mut self, body: &[u8]) {
        self.batch.push_trusted(Event::new(TOPIC, body));
    }

    async fn write(&mut self) -> Result<()> {
        let publish =
            Publish { reference: 0, idempotency_key: None, records: self.batch.records() };
        self.request(Message::binary(publish.write())).await?;
        self.batch.clear();
        self.socket.flush().await?;
        while self.unanswered > 0
            && let Some(answered) = self.answer("published").now_or_never()
        {
            answered?;
        }
        Ok(())
    }

    async fn settle(&mut self) -> Result<()> {
        self.all_answers("published").await
    }
}

impl load::Subscriber for Connection {
    async fn connect(address: SocketAddr, filters: &[String]) -> Result<Self> {
        let mut this = Self::open(address).await?;
        for id in 0..filters.len().max(1) {
            let mut request = json!({"op": "subscribe", "id": id, "topic": TOPIC});
            if let Some(filter) = filters.get(id) {
                request["where"] = json!(filter);
            }
            this.request(Message::text(request.to_string())).await?;
            if this.unanswered == SUBSCRIBES_IN_FLIGHT {
                this.all_answers("subscribed").await?;
            }
        }
        this.all_answers("subscribed").await?;
        Ok(this)
    }

    async fn read(&mut self, mut each: impl FnMut(&[u8], Digest) -> Result<()>) -> Result<()> {
        let delivery = match self.message().await? {
            Message::Binary(delivery) => delivery,
            other => bail!("expected events, but got {other}"),
        };
        for delivered in DeliveryReader::new(&delivery)? {
            let delivered = delivered?;
            each(delivered.event.body, Digest::of(delivered.subscriptions()))?;
        }
        Ok(())
    }
}
