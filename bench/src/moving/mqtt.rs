//! The least of an MQTT 3.1.1 client: packets written into one buffer, and read in place.

use super::load::{self, Digest, READ_BUFFER_BYTES};
use crate::server::Server;
use anyhow::{Result, bail, ensure};
use std::sync::atomic::{AtomicU32, Ordering};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const PUBLISH: u8 = 0x30;

#[derive(Debug)]
pub struct Connection {
    stream: TcpStream,
    /// What was read and is not yet a whole packet.
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    pub unanswered: usize,
    last_id: u16,
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

/// A packet's first byte and its rest, if it is all there.
#[inline]
fn take<'a>(input: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let (mut rest, mut length) = (*input, 0);
    let first = *rest.split_off_first()?;
    for shift in [0, 7, 14, 21] {
        let byte = *rest.split_off_first()?;
        length |= usize::from(byte & 127) << shift;
        if byte < 128 {
            break;
        }
    }
    let packet = rest.split_off(..length)?;
    *input = rest;
    Some((first, packet))
}

impl Connection {
    pub async fn open(server: &Server) -> Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let (stream, incoming) =
            (load::connect(server.mqtt).await?, Vec::with_capacity(READ_BUFFER_BYTES));
        let mut this = Self { stream, incoming, outgoing: Vec::new(), unanswered: 0, last_id: 0 };
        let name = text(&format!("bench{}", COUNT.fetch_add(1, Ordering::Relaxed)));
        // A clean session, with a keep-alive of an hour.
        this.ask(0x10, &[b"\0\x04MQTT\x04\x02\x0e\x10", &name]).await?;
        Ok(this)
    }

    #[inline]
    fn put(&mut self, first: u8, parts: &[&[u8]]) {
        let mut length: usize = parts.iter().map(|part| part.len()).sum();
        self.outgoing.push(first);
        while length > 127 {
            self.outgoing.push(length as u8 | 128);
            length >>= 7;
        }
        self.outgoing.push(length as u8);
        parts.iter().for_each(|part| self.outgoing.extend_from_slice(part));
    }

    /// At QoS 1.
    pub fn add(&mut self, topic: &str, body: &[u8]) {
        (self.last_id, self.unanswered) = (self.last_id % u16::MAX + 1, self.unanswered + 1);
        let [length, id] = [topic.len() as u16, self.last_id].map(u16::to_be_bytes);
        self.put(PUBLISH | 2, &[&length, topic.as_bytes(), &id, body]);
    }

    /// Writes, and waits for some answers.
    pub async fn exchange(&mut self) -> Result<()> {
        load::Publisher::write(self).await?;
        self.receive(|_| bail!("a message came unasked")).await
    }

    async fn ask(&mut self, first: u8, parts: &[&[u8]]) -> Result<()> {
        self.put(first, parts);
        self.unanswered += 1;
        while self.unanswered > 0 {
            self.exchange().await?;
        }
        Ok(())
    }

    /// Reads once, and hands over each whole message's body.
    async fn receive(&mut self, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        ensure!(
            self.stream.read_buf(&mut self.incoming).await? > 0,
            "the server closed the connection"
        );
        let mut rest = &self.incoming[..];
        while let Some(packet) = take(&mut rest) {
            match packet {
                (PUBLISH, [0, length, rest @ ..]) => each(&rest[usize::from(*length)..])?,
                (0x20, [_, 0]) | (0x40, _) | (0x90, [_, _, 0]) | (0xd0, _) => self.unanswered -= 1,
                (first, rest) => bail!("the server said {first:#x} {}", rest.escape_ascii()),
            }
        }
        self.incoming.drain(..self.incoming.len() - rest.len());
        Ok(())
    }
}

impl load::Publisher for Connection {
    async fn connect(server: &Server) -> Result<Self> {
        Self::open(server).await
    }

    #[inline]
    fn push(&mut self, topic: &str, body: &[u8]) {
        self.put(PUBLISH, &[&(topic.len() as u16).to_be_bytes(), topic.as_bytes(), body]);
    }

    async fn write(&mut self) -> Result<()> {
        self.stream.write_all(&self.outgoing).await?;
        self.outgoing.clear();
        Ok(())
    }

    async fn settle(&mut self) -> Result<()> {
        self.ask(0xc0, &[]).await
    }
}

impl load::Subscriber for Connection {
    async fn connect(server: &Server, topic: &str, filters: &[String]) -> Result<Self> {
        ensure!(filters.is_empty(), "MQTT 3.1.1 can't say which filters a message is for");
        let mut this = Self::open(server).await?;
        this.ask(0x82, &[&[0, 1], &text(topic), &[0]]).await?;
        Ok(this)
    }

    async fn read(&mut self, mut each: impl FnMut(&[u8], Digest) -> Result<()>) -> Result<()> {
        self.receive(|body| each(body, Digest::of([0]))).await
    }
}
