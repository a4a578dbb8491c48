//! The least of a Redis client: it adds to one stream, and counts the answers.

use crate::moving::load;
use anyhow::{Context, Result, ensure};
use std::net::SocketAddr;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

#[derive(Debug)]
pub struct Connection {
    stream: TcpStream,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    pub unanswered: usize,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let (stream, incoming) =
            (load::connect(address).await?, Vec::with_capacity(load::READ_BUFFER_BYTES));
        Ok(Self { stream, incoming, outgoing: Vec::new(), unanswered: 0 })
    }

    /// Adds an `XADD` to the next write.
    pub fn add(&mut self, body: &[u8]) {
        self.outgoing.extend_from_slice(b"*5\r\n$4\r\nXADD\r\n$1\r\ns\r\n$1\r\n*\r\n$1\r\nb\r\n$");
        for part in [itoa::Buffer::new().format(body.len()).as_bytes(), b"\r\n", body, b"\r\n"] {
            self.outgoing.extend_from_slice(part);
        }
        self.unanswered += 1;
    }

    /// Writes, and waits for some answers. Each is an id, on two lines.
    pub async fn exchange(&mut self) -> Result<()> {
        self.stream.write_all(&self.outgoing).await?;
        self.outgoing.clear();
        ensure!(self.stream.read_buf(&mut self.incoming).await? > 0, "Redis closed the connection");
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &self.incoming).skip(1).step_by(2) {
            let answer = &self.incoming[start..end];
            ensure!(answer.starts_with(b"$"), "Redis answered {}", answer.escape_ascii());
            (start, self.unanswered) = (end + 1, self.unanswered - 1);
        }
        self.incoming.drain(..start);
        Ok(())
    }

    pub async fn stream_length(mut self) -> Result<u64> {
        self.stream.write_all(b"XLEN s\r\nQUIT\r\n").await?;
        let mut answer = String::new();
        self.stream.read_to_string(&mut answer).await?;
        let length = answer.lines().next().and_then(|line| line.strip_prefix(':')?.parse().ok());
        length.with_context(|| format!("Redis answered {answer}"))
    }
}
