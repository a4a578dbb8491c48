//! One WebSocket connection, as `docs/websocket.md` describes it.
//!
//! A single task reads and writes, which is what puts an answer before the events that follow from
//! it. It goes on reading while its writes are held up, so that a client may publish a great deal
//! before it reads anything.

mod outgoing;
mod requests;

use crate::http::Gateway;
use crate::{KEEP_ALIVE, sized_work};
use futures_util::StreamExt;
use outgoing::Outgoing;
use requests::Requests;
use std::time::Duration;
use tidings_event::limits::BATCH_BYTES_MAX;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

/// The library clears this much before every read, so more would slow small messages.
const READ_BYTES: usize = 32 << 10;
/// After reading this much, a publisher lets subscribers have it while it is still in the cache.
const TURN_BYTES: usize = 256 << 10;
/// How long a client gets to see the closing message and answer it.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// How events are sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Framing {
    Json,
    Compact,
}

pub(crate) async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    framing: Framing,
    gateway: &Gateway,
) {
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BYTES)
        .max_message_size(Some(BATCH_BYTES_MAX))
        .max_frame_size(Some(BATCH_BYTES_MAX));
    let (mut sink, mut messages) =
        WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await.split();
    let mut requests = Requests { gateway, session: gateway.broker.session() };
    let mut outgoing = Outgoing::new(framing);
    let mut keep_alive = interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    keep_alive.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut turn_bytes = 0;

    let farewell = loop {
        let (is_idle, has_room) = (outgoing.is_idle(), outgoing.has_room());
        tokio::select! {
            message = messages.next(), if has_room => {
                let message = match message {
                    Some(Ok(message)) => message,
                    Some(Err(fault)) => break farewell_for(&fault),
                    None => return,
                };
                match &message {
                    Message::Text(text) => {
                        let answer = requests.text(text, &mut outgoing).await;
                        outgoing.push_answer(answer);
                    }
                    Message::Binary(bytes) => outgoing.push_answer(sized_work(bytes.len(), || requests.binary(bytes))),
                    _ => {}
                }
                turn_bytes += message.len();
                if turn_bytes >= TURN_BYTES {
                    turn_bytes = 0;
                    tokio::task::yield_now().await;
                }
            }
            is_ready = requests.session.ready(), if is_idle => match is_ready {
                true => outgoing.push_events(&mut requests.session),
                false => break Some((CloseCode::Away, "the server is stopping".into())),
            },
            sent = outgoing.send(&mut sink), if !is_idle => if sent.is_err() {
                return;
            },
            _ = keep_alive.tick(), if is_idle => outgoing.push(Message::Ping(Default::default())),
        }
    };
    drop(requests);
    let Some((code, reason)) = farewell else { return };
    outgoing.push(Message::Close(Some(CloseFrame { code, reason: reason.into() })));
    let close = async {
        if outgoing.send(&mut sink).await.is_ok() {
            while let Some(Ok(_)) = messages.next().await {}
        }
        // Unread input would turn the close into a reset, and the client would never see the reason.
        if let Ok(mut socket) = messages.reunite(sink)
            && code != CloseCode::Away
        {
            let _ = tokio::io::copy(socket.get_mut(), &mut tokio::io::sink()).await;
        }
    };
    let _ = timeout(CLOSE_TIMEOUT, close).await;
}

/// What to tell a client whose connection can't go on, unless it has gone already.
fn farewell_for(fault: &Error) -> Option<(CloseCode, String)> {
    tracing::debug!(%fault, "a WebSocket ended early");
    match fault {
        Error::Capacity(_) => Some((
            CloseCode::Size,
            format!("a message is over the limit of {} MiB", BATCH_BYTES_MAX >> 20),
        )),
        Error::Utf8(_) => Some((CloseCode::Invalid, "a text message is not UTF-8".into())),
        Error::Protocol(_) => Some((CloseCode::Protocol, "a frame breaks RFC 6455".into())),
        _ => None,
    }
}
