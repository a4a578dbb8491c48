//! The least of a Tidings client: a WebSocket in the compact framing.
//!
//! Like the NATS client, it is written by hand and reads in place. A WebSocket library's extra copies
//! cost the load more than the server spends, and then the race measures the load.

use crate::moving::load::{self, Digest, READ_BUFFER_BYTES};
use crate::server::{Server, authorization};
use anyhow::{Result, bail, ensure};
use serde_json::json;
use std::io::ErrorKind;
use tidings_event::frame::{DeliveryReader, Publish, SUBPROTOCOL};
use tidings_event::{Batch, Event};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// Requests to subscribe that are sent before their answers are read.
const SUBSCRIBES_IN_FLIGHT: usize = 500;

// The first bytes of frames that hold a whole message. The server sends no fragments.
const TEXT: u8 = 0x81;
const BINARY: u8 = 0x82;
const PING: u8 = 0x89;
const PONG: u8 = 0x8A;
const MASKED: u8 = 0x80;

#[derive(Debug)]
pub struct Connection {
    stream: TcpStream,
    /// What was read and is not yet a whole frame.
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    publish_head: Vec<u8>,
    batch: Batch,
    /// Requests that the server has not answered yet.
    pub unanswered: usize,
}

impl Connection {
    pub async fn open(server: &Server) -> Result<Self> {
        Self::over(load::connect(server.address).await?, server.token.as_deref()).await
    }

    pub async fn over(mut stream: TcpStream, token: Option<&str>) -> Result<Self> {
        let (address, sign_in) = (stream.peer_addr()?, authorization(token));
        let request = format!(
            "GET /v1/ws HTTP/1.1\r\nHost: {address}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
             Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\
             Sec-WebSocket-Protocol: {SUBPROTOCOL}\r\n{sign_in}\r\n"
        );
        stream.write_all(request.as_bytes()).await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(stream.read_u8().await?.into());
        }
        let upgraded = head.starts_with("HTTP/1.1 101") && head.contains(SUBPROTOCOL);
        ensure!(upgraded, "Tidings refused a compact WebSocket:\n{head}");
        let incoming = Vec::with_capacity(READ_BUFFER_BYTES);
        let publish_head = Publish { reference: 0, idempotency_key: None, records: &[] }.write();
        Ok(Self {
            stream,
            incoming,
            outgoing: Vec::new(),
            publish_head,
            batch: Batch::default(),
            unanswered: 0,
        })
    }

    /// The socket, and what was to be written next.
    pub fn into_parts(self) -> (TcpStream, Vec<u8>) {
        (self.stream, self.outgoing)
    }

    /// Adds a request to the next write.
    pub fn request(&mut self, request: &serde_json::Value) {
        put_frame(&mut self.outgoing, TEXT, &[request.to_string().as_bytes()]);
        self.unanswered += 1;
    }

    #[inline]
    pub fn push_event(&mut self, event: Event<'_>) {
        self.batch.push_trusted(event);
    }

    /// Adds a publish of the events that were pushed to the next write.
    #[inline]
    pub fn publish(&mut self) {
        put_frame(&mut self.outgoing, BINARY, &[&self.publish_head, self.batch.records()]);
        self.batch.clear();
        self.unanswered += 1;
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.stream.write_all(&self.outgoing).await?;
        self.outgoing.clear();
        Ok(())
    }

    /// Waits for some bytes, and takes the whole frames.
    pub async fn receive(&mut self, each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let read = self.stream.read_buf(&mut self.incoming).await?;
        self.take_frames(read, each)?;
        self.flush().await
    }

    /// Counts answers, replies to pings, and hands over each delivery.
    fn take_frames(
        &mut self,
        read: usize,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        ensure!(read > 0, "Tidings closed the connection");
        let (mut rest, mut fault) = (&self.incoming[..], None);
        while let Some((kind, payload, after)) = split_frame(rest) {
            match kind {
                BINARY => each(payload)?,
                PING => put_frame(&mut self.outgoing, PONG, &[payload]),
                TEXT if payload.starts_with(br#"{"op":"throttled""#) => {}
                TEXT if self.unanswered > 0 && is_success(payload) => self.unanswered -= 1,
                _ => {
                    self.unanswered = self.unanswered.saturating_sub(1);
                    fault.get_or_insert(format!("{kind:#x}: {}", String::from_utf8_lossy(payload)));
                }
            }
            rest = after;
        }
        self.incoming.drain(..self.incoming.len() - rest.len());
        fault.map_or(Ok(()), |fault| bail!("Tidings sent the frame {fault}"))
    }

    pub async fn all_answers(&mut self) -> Result<()> {
        self.flush().await?;
        while self.unanswered > 0 {
            self.receive(unasked).await?;
        }
        Ok(())
    }
}

pub fn unasked(_: &[u8]) -> Result<()> {
    bail!("events came unasked")
}

fn is_success(answer: &[u8]) -> bool {
    let op = answer.strip_prefix(br#"{"op":""#).unwrap_or_default();
    ["published\"", "subscribed\"", "acknowledged\""]
        .iter()
        .any(|good| op.starts_with(good.as_bytes()))
}

/// A frame's first byte, its payload and what follows it, if it is all there.
fn split_frame(bytes: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let ([kind, short], rest) = bytes.split_first_chunk()?;
    let (length, rest) = match short {
        126 => {
            rest.split_first_chunk().map(|(two, rest)| (u16::from_be_bytes(*two).into(), rest))?
        }
        127 => rest.split_first_chunk().map(|(eight, rest)| (u64::from_be_bytes(*eight), rest))?,
        _ => (u64::from(*short), rest),
    };
    let (payload, after) = rest.split_at_checked(length as usize)?;
    Some((*kind, payload, after))
}

/// Adds a frame under a random mask, which the server must undo as it would for any client.
fn put_frame(out: &mut Vec<u8>, kind: u8, parts: &[&[u8]]) {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    let (short, extra_bytes) = match length {
        ..126 => (length as u8, 0),
        126..65_536 => (126, 2),
        _ => (127, 8),
    };
    let mask = fastrand::u32(1..);
    out.extend_from_slice(&[kind, MASKED | short]);
    out.extend_from_slice(&(length as u64).to_be_bytes()[8 - extra_bytes..]);
    out.extend_from_slice(&mask.to_ne_bytes());
    let start = out.len();
    parts.iter().for_each(|part| out.extend_from_slice(part));
    let (words, tail) = out[start..].as_chunks_mut();
    words.iter_mut().for_each(|word| *word = (u32::from_ne_bytes(*word) ^ mask).to_ne_bytes());
    tail.iter_mut().zip(mask.to_ne_bytes()).for_each(|(byte, mask)| *byte ^= mask);
}

impl load::Publisher for Connection {
    async fn connect(server: &Server) -> Result<Self> {
        Self::open(server).await
    }

    #[inline]
    fn push(&mut self, topic: &str, body: &[u8]) {
        self.push_event(Event::new(topic, body));
    }

    async fn write(&mut self) -> Result<()> {
        self.publish();
        self.flush().await?;
        match self.stream.try_read_buf(&mut self.incoming) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
            read => self.take_frames(read?, unasked),
        }
    }

    async fn settle(&mut self) -> Result<()> {
        self.all_answers().await
    }
}

impl load::Subscriber for Connection {
    async fn connect(server: &Server, topic: &str, filters: &[String]) -> Result<Self> {
        let mut this = Self::open(server).await?;
        for id in 0..filters.len().max(1) {
            let mut request = json!({"op": "subscribe", "id": id, "topic": topic});
            if let Some(filter) = filters.get(id) {
                request["where"] = json!(filter);
            }
            this.request(&request);
            if this.unanswered == SUBSCRIBES_IN_FLIGHT {
                this.all_answers().await?;
            }
        }
        this.all_answers().await?;
        Ok(this)
    }

    async fn read(&mut self, mut each: impl FnMut(&[u8], Digest) -> Result<()>) -> Result<()> {
        let events = |delivery: &[u8]| {
            for delivered in DeliveryReader::new(delivery)? {
                let delivered = delivered?;
                each(delivered.event.body, Digest::of(delivered.subscriptions()))?;
            }
            Ok(())
        };
        self.receive(events).await
    }
}
