//! Reading a request's body, within a size and a time.

use crate::problem::Problem;
use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_ENCODING, EXPECT};
use futures_util::StreamExt;
use std::time::Duration;
use tidings_event::Invalid;
use tokio::time::timeout;

/// How long a body may pause.
const PAUSE_MAX: Duration = Duration::from_secs(60);
/// How long the rest of a refused body is read and thrown away.
const DISCARD_TIME_MAX: Duration = Duration::from_secs(10);

/// A body that has not been read to its end.
pub(super) struct Unread {
    /// `None` if there is nothing to throw away.
    stream: Option<BodyDataStream>,
    declared_bytes: u64,
    /// The client sends nothing until the body is first asked for.
    awaits_continue: bool,
}

impl Unread {
    pub fn new(body: Body, headers: &HeaderMap) -> Self {
        let (declared_bytes, awaits_continue) =
            (body.size_hint().lower(), headers.contains_key(EXPECT));
        Self { stream: Some(body.into_data_stream()), declared_bytes, awaits_continue }
    }

    /// A declared length reserves no memory: only the bytes that arrive do.
    pub async fn read(
        &mut self,
        headers: &HeaderMap,
        what: &'static str,
        limit: usize,
    ) -> Result<Vec<u8>, Problem> {
        if headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            let detail = "compressed bodies are not accepted; send it with no Content-Encoding";
            return Err(Problem::new("unsupported_media_type", detail));
        }
        if self.declared_bytes > limit as u64 {
            return Err(Invalid::too_many_bytes(what, limit).into());
        }
        self.awaits_continue = false;
        let mut bytes = Vec::new();
        while let Some(stream) = &mut self.stream {
            match timeout(PAUSE_MAX, stream.next()).await {
                Ok(None) => self.stream = None,
                Ok(Some(Ok(chunk))) if bytes.len() + chunk.len() <= limit => {
                    bytes.extend_from_slice(&chunk)
                }
                Ok(Some(Ok(_))) => return Err(Invalid::too_many_bytes(what, limit).into()),
                Ok(Some(Err(fault))) => {
                    return Err(Problem::request(format!("the body broke off: {fault}")));
                }
                Err(_) => {
                    let detail = format!(
                        "no more of the body came for {} s; send it again",
                        PAUSE_MAX.as_secs()
                    );
                    return Err(Problem::new("timeout", detail));
                }
            }
        }
        Ok(bytes)
    }
}

impl Drop for Unread {
    /// Most clients read the answer only after sending everything. Closing on them would show a
    /// reset in place of the reason.
    fn drop(&mut self) {
        if let Some(mut stream) = self.stream.take().filter(|_| !self.awaits_continue) {
            tokio::spawn(timeout(DISCARD_TIME_MAX, async move {
                while let Some(Ok(_)) = stream.next().await {}
            }));
        }
    }
}
