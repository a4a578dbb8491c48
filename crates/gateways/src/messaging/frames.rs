//! A WebSocket as a plain stream of bytes. Payloads are passed on as they arrive, so a frame's declared
//! length reserves nothing, and an idle connection has no buffer.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

const CONTROL_BYTES_MAX: u64 = 125;

/// A frame whose payload is arriving.
struct Payload {
    opcode: OpCode,
    mask: [u8; 4],
    left: u64,
}

pub struct Frames<S> {
    stream: S,
    /// Output that is UTF-8 goes as text, which is all that some clients read.
    prefers_text: bool,
    /// What has come of a header, or of a control frame's payload.
    piece: Vec<u8>,
    payload: Option<Payload>,
    out: Vec<u8>,
    written: usize,
    /// The latest ping that is still to be answered.
    ping: Option<Vec<u8>>,
    /// Once input has ended, the code to close with.
    closing: Option<CloseCode>,
    is_closed: bool,
}

impl<S: AsyncWrite + Unpin> Frames<S> {
    pub fn new(stream: S, prefers_text: bool) -> Self {
        let (piece, payload, out, written, ping, closing, is_closed) = Default::default();
        Self { stream, prefers_text, piece, payload, out, written, ping, closing, is_closed }
    }

    /// Moves the data in `bytes` to their front, and gives its length.
    fn decode(&mut self, bytes: &mut [u8]) -> usize {
        let (mut at, mut kept) = (0, 0);
        while self.closing.is_none() {
            let Some(Payload { opcode, mask, left }) = &mut self.payload else {
                let Some(byte) = bytes.get(at) else { break };
                at += 1;
                self.piece.push(*byte);
                self.read_header();
                continue;
            };
            let count = (*left).min((bytes.len() - at) as u64) as usize;
            bytes[at..at + count]
                .iter_mut()
                .zip(mask.iter().cycle())
                .for_each(|(byte, key)| *byte ^= key);
            mask.rotate_left(count % 4);
            if let OpCode::Data(_) = opcode {
                bytes.copy_within(at..at + count, kept);
                kept += count;
            } else {
                self.piece.extend_from_slice(&bytes[at..at + count]);
            }
            (at, *left) = (at + count, *left - count as u64);
            match (*left, *opcode) {
                (1.., _) => break,
                (_, OpCode::Control(Control::Ping)) => self.ping = Some(self.piece.clone()),
                (_, OpCode::Control(Control::Close)) => self.closing = Some(CloseCode::Normal),
                _ => {}
            }
            self.piece.clear();
            self.payload = None;
        }
        kept
    }

    fn read_header(&mut self) {
        match FrameHeader::parse(&mut Cursor::new(&self.piece)) {
            Ok(None) => return,
            Ok(Some((
                FrameHeader {
                    is_final,
                    rsv1: false,
                    rsv2: false,
                    rsv3: false,
                    opcode,
                    mask: Some(mask),
                },
                left,
            ))) if matches!(opcode, OpCode::Data(_)) || is_final && left <= CONTROL_BYTES_MAX => {
                self.payload = Some(Payload { opcode, mask, left });
            }
            _ => self.closing = Some(CloseCode::Protocol),
        }
        self.piece.clear();
    }

    fn push(&mut self, opcode: OpCode, payload: &[u8]) {
        // Writing to memory can't fail.
        let _ = FrameHeader { opcode, ..FrameHeader::default() }
            .format(payload.len() as u64, &mut self.out);
        self.out.extend_from_slice(payload);
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            while self.written < self.out.len() {
                match ready!(
                    Pin::new(&mut self.stream).poll_write(context, &self.out[self.written..])
                )? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    bytes => self.written += bytes,
                }
            }
            ready!(Pin::new(&mut self.stream).poll_flush(context))?;
            (self.out, self.written) = Default::default();
            match self.ping.take().filter(|_| !self.is_closed) {
                Some(ping) => self.push(OpCode::Control(Control::Pong), &ping),
                None => return Poll::Ready(Ok(())),
            }
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Frames<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        while self.closing.is_none() && buffer.filled().len() == start {
            if self.ping.is_some() || !self.out.is_empty() {
                let _ = self.poll_send(context)?;
            }
            ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
            if buffer.filled().len() == start {
                break;
            }
            let kept = self.decode(&mut buffer.filled_mut()[start..]);
            buffer.set_filled(start + kept);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Frames<S> {
    /// Each write is one message, and so has only whole frames of the protocol inside.
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(context))?;
        let is_text = self.prefers_text && std::str::from_utf8(bytes).is_ok();
        self.push(OpCode::Data(if is_text { Data::Text } else { Data::Binary }), bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_send(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.is_closed, true) {
            let code = u16::from(self.closing.unwrap_or(CloseCode::Normal));
            self.push(OpCode::Control(Control::Close), &code.to_be_bytes());
        }
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio_tungstenite::tungstenite::protocol::frame::Frame;

    #[test]
    fn input_cut_at_any_byte_reads_the_same() {
        let (long, mut wire) = (vec![7; 300], Vec::new());
        for mut frame in [
            Frame::message(&b"ab"[..], OpCode::Data(Data::Binary), false),
            Frame::ping(&b"there?"[..]),
            Frame::message(&b""[..], OpCode::Data(Data::Continue), false),
            Frame::message(long.clone(), OpCode::Data(Data::Continue), true),
            Frame::close(None),
            Frame::message(&b"late"[..], OpCode::Data(Data::Text), true),
        ] {
            frame.header_mut().mask = Some([1, 2, 3, 4]);
            frame.format(&mut wire).unwrap();
        }
        for size in 1..=wire.len() {
            let (mut frames, mut data) = (Frames::new(Vec::new(), false), Vec::new());
            for piece in wire.clone().chunks_mut(size) {
                let kept = frames.decode(piece);
                data.extend_from_slice(&piece[..kept]);
            }
            assert_eq!(data, [b"ab", &long[..]].concat());
            assert_eq!(
                (frames.ping, frames.closing),
                (Some(b"there?".into()), Some(CloseCode::Normal))
            );
        }
    }

    #[test]
    fn a_frame_that_breaks_the_rules_ends_the_input() {
        for mut wire in
            [vec![0x82, 1, b'a'], vec![0xc2, 0x80, 0, 0, 0, 0], vec![0x89, 0xfe, 1, 0, 0, 0, 0, 0]]
        {
            let mut frames = Frames::new(Vec::new(), false);
            assert_eq!((frames.decode(&mut wire), frames.closing), (0, Some(CloseCode::Protocol)));
        }
    }
}
