//! The least of a NATS client: `PUB` written into one buffer, and `MSG` read in place.

use super::load::{self, Digest, READ_BUFFER_BYTES};
use crate::server::Server;
use anyhow::{Context, Result, bail, ensure};
use std::net::SocketAddr;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const CONNECT: &[u8] = b"CONNECT {\"verbose\":false,\"pedantic\":false}\r\n";
const END: &[u8] = b"\r\n";

#[derive(Debug)]
pub struct Connection {
    stream: TcpStream,
    /// What was read and is not yet a whole message.
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
}

impl Connection {
    async fn open(address: SocketAddr, commands: &str) -> Result<Self> {
        let mut this = Self {
            stream: load::connect(address).await?,
            incoming: Vec::with_capacity(READ_BUFFER_BYTES),
            outgoing: [CONNECT, commands.as_bytes()].concat(),
        };
        this.round_trip().await?;
        Ok(this)
    }

    async fn flush(&mut self) -> Result<()> {
        self.stream.write_all(&self.outgoing).await?;
        self.outgoing.clear();
        Ok(())
    }

    /// The server answers a `PING` once it has dealt with all before it.
    async fn round_trip(&mut self) -> Result<()> {
        self.outgoing.extend_from_slice(b"PING\r\n");
        self.flush().await?;
        while !self.receive(|_, _| bail!("a message came unasked")).await? {}
        Ok(())
    }

    /// Reads once and hands over each whole message's body. Tells whether a `PONG` came.
    async fn receive(&mut self, mut each: impl FnMut(&[u8], Digest) -> Result<()>) -> Result<bool> {
        let read = self.stream.read_buf(&mut self.incoming).await?;
        ensure!(read > 0, "the server closed the connection");
        let mut rest = &self.incoming[..];
        let mut ponged = false;
        while let Some(line_end) = memchr::memchr(b'\n', rest) {
            let (line, mut after) = rest.split_at(line_end + 1);
            match line {
                [b'M', b'S', b'G', b' ', arguments @ .., b'\r', b'\n'] => {
                    let mut numbers = arguments.rsplit(|byte| *byte == b' ').map_while(number);
                    let (length, sid) =
                        numbers.next().zip(numbers.next()).context("a MSG is misshapen")?;
                    let Some(body) = after.split_off(..length + END.len()) else { break };
                    each(&body[..length], Digest::of([sid as u32]))?;
                }
                b"PING\r\n" => self.outgoing.extend_from_slice(b"PONG\r\n"),
                b"PONG\r\n" => ponged = true,
                _ if line.starts_with(b"INFO ") => {}
                _ => bail!("the server said {}", line.escape_ascii()),
            }
            rest = after;
        }
        self.incoming.drain(..self.incoming.len() - rest.len());
        self.flush().await?;
        Ok(ponged)
    }
}

#[inline]
fn number(digits: &[u8]) -> Option<usize> {
    digits.iter().try_fold(0, |number, digit| {
        digit.is_ascii_digit().then(|| number * 10 + usize::from(digit - b'0'))
    })
}

impl load::Publisher for Connection {
    async fn connect(server: &Server) -> Result<Self> {
        Self::open(server.nats, "").await
    }

    #[inline]
    fn push(&mut self, topic: &str, body: &[u8]) {
        let out = &mut self.outgoing;
        out.extend_from_slice(b"PUB ");
        out.extend_from_slice(topic.as_bytes());
        out.push(b' ');
        out.extend_from_slice(itoa::Buffer::new().format(body.len()).as_bytes());
        out.extend_from_slice(END);
        out.extend_from_slice(body);
        out.extend_from_slice(END);
    }

    async fn write(&mut self) -> Result<()> {
        self.flush().await
    }

    async fn settle(&mut self) -> Result<()> {
        self.round_trip().await
    }
}

impl load::Subscriber for Connection {
    async fn connect(server: &Server, topic: &str, filters: &[String]) -> Result<Self> {
        let mut commands =
            if filters.is_empty() { format!("SUB {topic} 0\r\n") } else { String::new() };
        for (sid, filter) in filters.iter().enumerate() {
            let filter = filter.replace('%', "%25").replace(' ', "%20").replace('.', "%2E");
            commands += &format!("SUB $where.{filter}.{topic} {sid}\r\n");
        }
        Self::open(server.nats, &commands).await
    }

    async fn read(&mut self, each: impl FnMut(&[u8], Digest) -> Result<()>) -> Result<()> {
        self.receive(each).await.map(drop)
    }
}
