//! The task that owns a socket. It reads and writes independently, so that a server that is busy
//! sending never keeps a request from going out, nor the other way round.

use crate::exchange::{self, Exchange};
use crate::socket::Socket;
use crate::{Delivery, Error, protocol};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::sync::{Notify, mpsc};
use tokio_tungstenite::tungstenite::error::ProtocolError;
use tokio_tungstenite::tungstenite::{self, Message};

/// How many parts of the allowed silence there are. A ping goes out after each but the last.
const SILENT_SPELLS_MAX: u32 = 3;

/// Starts the task. It ends with the connection, or when the sender is dropped and all is answered.
/// The channel needs no bound of its own, since [`Exchange::admit`] comes before every message.
pub(crate) fn spawn(
    socket: Socket,
    exchange: Arc<Exchange>,
    silence_max: Duration,
) -> mpsc::UnboundedSender<Message> {
    let (sender, requests) = mpsc::unbounded_channel();
    let ending = Ending(exchange);
    tokio::spawn(async move {
        let exchange = &*ending.0;
        let heard = Arc::clone(&socket.get_ref().heard);
        let (sink, stream) = socket.split();
        let ping = Notify::new();
        let error = tokio::select! {
            // A close frame says more than the failed write that follows from it.
            biased;
            Err(error) = read(stream, exchange, &heard, &ping, silence_max) => error,
            written = write(sink, requests, exchange, &ping) => {
                lost(written.err().unwrap_or(tungstenite::Error::ConnectionClosed))
            }
        };
        exchange.end(error);
        drop(ending);
    });
    sender
}

/// Leaves nobody waiting if the task is dropped.
struct Ending(Arc<Exchange>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.end(exchange::abandoned());
    }
}

async fn read(
    mut stream: SplitStream<Socket>,
    exchange: &Exchange,
    heard: &AtomicBool,
    ping: &Notify,
    silence_max: Duration,
) -> Result<Infallible, Error> {
    let mut silent_spells = 0;
    loop {
        exchange.room().await?;
        heard.store(false, Ordering::Relaxed);
        let Ok(next) = tokio::time::timeout(silence_max / SILENT_SPELLS_MAX, stream.next()).await
        else {
            silent_spells = if heard.load(Ordering::Relaxed) { 0 } else { silent_spells + 1 };
            if silent_spells == SILENT_SPELLS_MAX {
                return Err(Error::Disconnected(format!("nothing came for {silence_max:?}")));
            }
            ping.notify_one();
            continue;
        };
        silent_spells = 0;
        match next.unwrap_or(Err(tungstenite::Error::ConnectionClosed)).map_err(lost)? {
            Message::Binary(message) => exchange.deliver(Delivery::new(message)?),
            Message::Text(text) => {
                if let Some((reference, outcome)) = protocol::read_answer(&text)? {
                    exchange.answer(reference, outcome);
                }
            }
            Message::Close(frame) => {
                let reason = frame.map(|frame| frame.reason).filter(|reason| !reason.is_empty());
                let reason = reason.as_deref().unwrap_or("the server closed it");
                return Err(Error::Disconnected(reason.into()));
            }
            Message::Ping(_) | Message::Pong(_) | Message::Frame(_) => {}
        }
    }
}

async fn write(
    mut sink: SplitSink<Socket, Message>,
    mut requests: mpsc::UnboundedReceiver<Message>,
    exchange: &Exchange,
    ping: &Notify,
) -> Result<(), tungstenite::Error> {
    loop {
        let first = tokio::select! {
            request = requests.recv() => request,
            () = ping.notified() => Some(Message::Ping(Default::default())),
        };
        let Some(first) = first else { break };
        sink.feed(first).await?;
        // Whatever else is ready shares the system call.
        while let Ok(request) = requests.try_recv() {
            sink.feed(request).await?;
        }
        sink.flush().await?;
    }
    exchange.all_answered().await;
    sink.close().await
}

fn lost(fault: tungstenite::Error) -> Error {
    use tungstenite::Error::{AlreadyClosed, ConnectionClosed, Io, Protocol};
    match fault {
        Io(cause) => Error::Disconnected(crate::tls::cause_of(&cause).unwrap_or(cause.to_string())),
        AlreadyClosed
        | ConnectionClosed
        | Protocol(ProtocolError::ResetWithoutClosingHandshake | ProtocolError::SendAfterClosing) => {
            Error::Disconnected("the other end closed it".into())
        }
        other => Error::Protocol(other.to_string()),
    }
}
