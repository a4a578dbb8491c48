//! Responses that last. hyper keeps 16 KiB of buffers for a connection, so once it has sent the head of
//! such a response, it gives the connection up, and the body is sent from here.

use crate::Stream;
use bytes::{Buf, Bytes};
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

/// What a client sends during such a response is read only to learn when it has gone. Past this it is
/// left unread, since no quota makes that reading wait.
const UNASKED_BYTES_MAX: usize = 16 << 10;

/// Among a response's extensions, marks one whose body has no set length and is mostly waiting.
#[derive(Debug, Clone, Copy)]
pub struct Lasting;

/// Where hyper leaves such a body, once the head is in its buffer.
pub(super) type Slot<B> = Arc<Mutex<Option<B>>>;

/// A body as hyper gets it.
pub(super) struct Relayed<B> {
    pub body: Option<B>,
    /// If it is a lasting one.
    pub slot: Option<Slot<B>>,
}

impl<B: Body + Unpin> Body for Relayed<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        if let Some(slot) = self.slot.take() {
            *slot.lock() = self.body.take();
        }
        self.body.as_mut().map_or(Poll::Pending, |body| Pin::new(body).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}

/// A connection that tells whether hyper has written all that it has.
pub(super) struct Watched {
    pub stream: Stream,
    pub is_flushed: Arc<AtomicBool>,
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.is_flushed.store(false, Ordering::Relaxed);
        Pin::new(&mut self.stream).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(context);
        self.is_flushed.store(flushed.is_ready(), Ordering::Relaxed);
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// Sends a body in chunks, until it ends or the client has gone. Gives whether the client has sent
/// nothing meanwhile.
pub(super) async fn send(
    stream: &mut Stream,
    mut body: impl Body<Data = Bytes> + Unpin,
) -> io::Result<bool> {
    let (mut unasked_bytes, mut unasked) = (0, [0; 64]);
    loop {
        let next = poll_fn(|context| {
            Pin::new(&mut body)
                .poll_frame(context)
                .map_err(|_| io::Error::other("a body has failed"))
        });
        let frame = tokio::select! {
            frame = next => frame.transpose()?,
            read = stream.read(&mut unasked), if unasked_bytes < UNASKED_BYTES_MAX => {
                match read? {
                    0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                    bytes => unasked_bytes += bytes,
                }
                continue;
            }
        };
        let data = match frame.map(Frame::into_data) {
            Some(Ok(data)) if !data.is_empty() => data,
            Some(_) => continue,
            None => Bytes::new(),
        };
        let (length, is_last) = (format!("{:x}\r\n", data.len()), data.is_empty());
        stream.write_all_buf(&mut Buf::chain(length.as_bytes(), data).chain(&b"\r\n"[..])).await?;
        stream.flush().await?;
        if is_last {
            return Ok(unasked_bytes == 0);
        }
    }
}
