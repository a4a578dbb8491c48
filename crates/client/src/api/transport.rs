//! HTTP connections, which are kept for a while between requests, and the answers on them.

use super::request::Request;
use crate::{Error, Server, tls};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

const IDLE_CONNECTIONS_MAX: usize = 8;
/// Well within the time after which the server closes one.
const IDLE_TIME_MAX: Duration = Duration::from_secs(20);
/// Of an answer that is read whole, or one line of a stream.
const ANSWER_BYTES_MAX: usize = 2 << 30;

type Connection = SendRequest<Full<Bytes>>;

#[derive(Debug)]
pub(super) struct Transport {
    pub server: Server,
    /// With the times since when, the latest last.
    idle: Mutex<Vec<(Connection, Instant)>>,
}

/// A successful answer, whose body is still to be read.
#[derive(Debug)]
pub(super) struct Response {
    transport: Arc<Transport>,
    /// Until the body has ended.
    connection: Option<Connection>,
    message: hyper::Response<Incoming>,
    silence_max: Duration,
}

impl Transport {
    pub fn new(server: Server) -> Self {
        Self { server, idle: Mutex::default() }
    }

    pub async fn send(self: &Arc<Self>, request: Request) -> Result<Response, Error> {
        let silence_max = self.server.silence_max.saturating_add(request.patience);
        loop {
            let message = request.build(&self.server)?;
            let idle = self.take_idle();
            let is_new = idle.is_none();
            let mut connection = match idle {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            let answer = async {
                // If it has closed, the attempt below says so.
                let _ = connection.ready().await;
                connection.try_send_request(message).await
            };
            let message = match within(silence_max, answer).await? {
                Ok(message) => message,
                // The request never left, so it is safe to make it on another connection.
                Err(fault) if !is_new && fault.message().is_some() => continue,
                Err(fault) => return Err(lost(fault.into_error())),
            };
            let (status, transport) = (message.status(), Arc::clone(self));
            let response =
                Response { transport, connection: Some(connection), message, silence_max };
            if status.is_success() {
                return Ok(response);
            }
            return Err(self.server.refusal(status.as_u16(), &response.whole().await?));
        }
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|(connection, since)| {
            !connection.is_closed() && since.elapsed() < IDLE_TIME_MAX
        });
        idle.pop().map(|(connection, _)| connection)
    }

    async fn connect(&self) -> Result<Connection, Error> {
        let stream = TokioIo::new(self.server.connect().await?);
        let (connection, driver) = http1::handshake(stream).await.map_err(lost)?;
        // It ends when the connection is dropped, and its faults reach whoever awaits an answer.
        tokio::spawn(driver);
        Ok(connection)
    }
}

impl Response {
    pub fn header(&self, name: &str) -> Option<String> {
        let value = self.message.headers().get(name)?;
        Some(String::from_utf8_lossy(value.as_bytes()).into_owned())
    }

    /// The next piece of the body. A body that is cut short is an error.
    pub async fn piece(&mut self) -> Result<Option<Bytes>, Error> {
        while let Some(frame) = within(self.silence_max, self.message.body_mut().frame()).await? {
            if let Ok(data) = frame.map_err(lost)?.into_data() {
                return Ok(Some(data));
            }
        }
        let mut idle = self.transport.idle.lock();
        if idle.len() < IDLE_CONNECTIONS_MAX {
            idle.extend(self.connection.take().map(|connection| (connection, Instant::now())));
        }
        Ok(None)
    }

    pub async fn whole(mut self) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        while let Some(piece) = self.piece().await? {
            append(&mut body, &piece)?;
        }
        Ok(body)
    }
}

pub(super) fn append(body: &mut Vec<u8>, piece: &[u8]) -> Result<(), Error> {
    if body.len() + piece.len() > ANSWER_BYTES_MAX {
        return Err(Error::Protocol(format!("an answer has over {ANSWER_BYTES_MAX} bytes")));
    }
    body.extend_from_slice(piece);
    Ok(())
}

async fn within<T>(silence_max: Duration, work: impl Future<Output = T>) -> Result<T, Error> {
    let silent = |_| Error::Disconnected(format!("nothing came for {silence_max:?}"));
    tokio::time::timeout(silence_max, work).await.map_err(silent)
}

fn lost(fault: hyper::Error) -> Error {
    match std::error::Error::source(&fault) {
        _ if fault.is_parse() => Error::Protocol(fault.to_string()),
        _ if let Some(cause) = tls::cause_of(&fault) => Error::Disconnected(cause),
        Some(cause) => Error::Disconnected(cause.to_string()),
        None => Error::Disconnected("the other end closed it".into()),
    }
}
