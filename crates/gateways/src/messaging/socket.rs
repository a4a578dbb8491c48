//! A connection's bytes, in [borrowed buffers](crate::buffers).

use crate::WRITE_BYTES;
use crate::buffers::{BUFFER_BYTES, borrow, give_back};
use bytes::BufMut;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tidings_wire::Stream;
use tokio::io::{AsyncWrite, AsyncWriteExt};

pub const READ_BYTES: usize = 512 << 10;
/// The start of a frame that is longer than this keeps the buffer that it was read into.
const COPIED_BYTES_MAX: usize = 64 << 10;
/// Writes grow to this while the client keeps up, which saves a fifth of the time for events of 1 KiB.
const WRITE_BYTES_MAX: u32 = 512 << 10;

pub struct Socket {
    stream: Stream,
    /// The start of a frame. It grows only as bytes arrive, whatever length the frame declares.
    unread: Vec<u8>,
    out: Vec<u8>,
    /// Of `out`.
    written: u32,
    /// With this much, a write is full.
    full_bytes: u32,
}

impl Socket {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            unread: Vec::new(),
            out: Vec::new(),
            written: 0,
            full_bytes: WRITE_BYTES as u32,
        }
    }

    /// What was kept, and up to `most` new bytes after it. `None` at the end.
    pub fn poll_read(&mut self, context: &mut Context<'_>, most: usize) -> Poll<Option<Vec<u8>>> {
        let (kept, is_large) = (self.unread.len(), self.unread.len() > COPIED_BYTES_MAX);
        let mut buffer = if is_large { std::mem::take(&mut self.unread) } else { borrow() };
        buffer.extend_from_slice(&self.unread);
        buffer.reserve(most);
        // TLS gives one record at a time.
        let mut last = Poll::Pending;
        while buffer.len() < kept + most {
            let room = kept + most - buffer.len();
            let mut room = (&mut buffer).limit(room);
            last = tokio_util::io::poll_read_buf(Pin::new(&mut self.stream), context, &mut room);
            if !matches!(last, Poll::Ready(Ok(1..))) {
                break;
            }
        }
        if buffer.len() > kept {
            self.unread.clear();
            return Poll::Ready(Some(buffer));
        } else if is_large {
            self.unread = buffer;
        } else {
            give_back(buffer);
        }
        last.map(|_| None)
    }

    /// Takes back what was read, of which `used` bytes are done with.
    pub fn keep(&mut self, mut buffer: Vec<u8>, used: usize) {
        let rest = &buffer[used..];
        if rest.len() > COPIED_BYTES_MAX {
            buffer.drain(..used);
            self.unread = buffer;
            return;
        }
        self.unread = rest.to_vec();
        give_back(buffer);
    }

    pub fn take_unread(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unread)
    }

    pub fn unread_bytes(&self) -> usize {
        self.unread.len()
    }

    /// The next write, to add to.
    #[inline]
    pub fn out(&mut self) -> &mut Vec<u8> {
        if self.out.capacity() == 0 {
            self.out = borrow();
        }
        &mut self.out
    }

    /// Since everything was last sent.
    pub fn outgoing_bytes(&self) -> usize {
        self.out.len()
    }

    pub fn full_bytes(&self) -> usize {
        self.full_bytes as usize
    }

    pub fn is_full(&self) -> bool {
        self.out.len() >= self.full_bytes()
    }

    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let is_fresh_and_full = self.written == 0 && self.is_full();
        let flushed = self.poll_write(context);
        if flushed.is_pending() {
            self.full_bytes = WRITE_BYTES as u32;
            // A slow client doesn't get to keep a buffer that has grown for others.
            if self.out.capacity() > BUFFER_BYTES.max(2 * self.out.len()) {
                let own = self.out.clone();
                give_back(std::mem::replace(&mut self.out, own));
            }
        } else if is_fresh_and_full {
            self.full_bytes = WRITE_BYTES_MAX.min(2 * self.full_bytes);
        }
        flushed
    }

    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.out.is_empty() {
            while let rest @ [_, ..] = &self.out[self.written as usize..] {
                match ready!(Pin::new(&mut self.stream).poll_write(context, rest))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    bytes => self.written += bytes as u32,
                }
            }
            ready!(Pin::new(&mut self.stream).poll_flush(context))?;
            self.written = 0;
        }
        if self.out.capacity() > 0 {
            give_back(std::mem::take(&mut self.out));
        }
        Poll::Ready(Ok(()))
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        std::future::poll_fn(|context| self.poll_flush(context)).await
    }

    /// Sends the rest, and gives the client a moment to see it.
    pub async fn close(mut self) {
        let close = async {
            self.flush().await?;
            self.stream.shutdown().await?;
            // Unread input would turn the close into a reset, and the client would never see the reason.
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        };
        let _ = tokio::time::timeout(crate::CLOSE_TIMEOUT, close).await;
    }
}
