//! Buffers that are their thread's. A connection borrows one only while it has something in it, so an
//! idle connection has none.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// What a buffer starts with. A long read or a large frame makes it grow.
pub const BUFFER_BYTES: usize = 192 << 10;
const SPARE_BUFFERS_MAX: usize = 4;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

pub fn borrow() -> Vec<u8> {
    SPARE.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(BUFFER_BYTES))
}

pub fn give_back(mut buffer: Vec<u8>) {
    buffer.clear();
    if (BUFFER_BYTES..=8 * BUFFER_BYTES).contains(&buffer.capacity()) {
        SPARE.with_borrow_mut(|spare| {
            spare.extend((spare.len() < SPARE_BUFFERS_MAX).then_some(buffer))
        });
    }
}

/// Reads a great deal at once, for a reader whose own buffer is small. A read that finds little costs no copy.
pub struct ReadAhead<S> {
    stream: S,
    buffer: Vec<u8>,
    used: usize,
    /// The last read filled all the room that it had.
    has_more: bool,
}

impl<S> ReadAhead<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, buffer: Vec::new(), used: 0, has_more: false }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for ReadAhead<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        room: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, buffer, used, has_more } = self.get_mut();
        if buffer.is_empty() {
            if !std::mem::take(has_more) {
                ready!(Pin::new(stream).poll_read(context, room))?;
                *has_more = room.remaining() == 0;
                return Poll::Ready(Ok(()));
            }
            (*buffer, *used) = (borrow(), 0);
            if tokio_util::io::poll_read_buf(Pin::new(stream), context, buffer)?.is_pending() {
                give_back(std::mem::take(buffer));
                return Poll::Pending;
            }
            *has_more = buffer.len() == buffer.capacity();
        }
        let count = room.remaining().min(buffer.len() - *used);
        room.put_slice(&buffer[*used..*used + count]);
        *used += count;
        if *used == buffer.len() {
            give_back(std::mem::take(buffer));
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ReadAhead<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
