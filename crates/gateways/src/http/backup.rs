//! `GET /v1/backup`: the broker's archive, sent as it is written.

use super::call::Call;
use super::reply::Reply;
use crate::WRITE_BYTES;
use crate::problem::Problem;
use axum::body::Body;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;
use tidings_broker::Error;
use tidings_wire::Tasks;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

/// Each backup has a thread, and keeps the store from deleting what it has yet to send.
pub(super) const AT_ONCE_MAX: usize = 4;
/// Of about one write each, between the thread and the connection.
const CHUNKS_MAX: usize = 4;
/// How long the client may read nothing.
const STALL_MAX: Duration = Duration::from_secs(60);

pub(super) async fn backup(call: Call) -> Reply {
    call.no_parameters()?;
    let (gateway, broker) = (call.gateway(), call.broker().clone());
    broker.check_backup()?;
    let permit = Arc::clone(&gateway.backups).try_acquire_owned().map_err(|_| {
        let detail = format!("the limit of {AT_ONCE_MAX} backups at once is reached; wait for one");
        Problem::new("unavailable", detail)
    })?;
    let (sender, mut chunks) = mpsc::channel(CHUNKS_MAX);
    let pipe = Pipe {
        sender: Some(sender),
        tasks: gateway.entrance.tasks.clone(),
        runtime: Handle::current(),
    };
    let writing = tokio::task::spawn_blocking(move || {
        let (_permit, mut archive) = (permit, BufWriter::with_capacity(WRITE_BYTES, pipe));
        let outcome = broker.backup(&mut archive);
        let outcome = outcome.and_then(|()| archive.flush().map_err(|_| Error::Unavailable));
        // After a failure, what is left in the buffer stays unsent.
        drop(archive.into_parts());
        outcome.inspect_err(|fault| tracing::warn!(%fault, "a backup was not finished"))
    });
    let outcome = async { writing.await.unwrap_or(Err(Error::Unavailable)) };

    // Until something has been sent, a failure can still be told properly.
    let body = match chunks.recv().await {
        None => outcome.await.map(|()| Body::empty())?,
        first => {
            let rest = stream::poll_fn(move |context| chunks.poll_recv(context));
            // An error breaks the connection, so that half an archive can't pass for a whole one.
            let end = stream::once(outcome).map(|outcome| outcome.map(|()| Bytes::new()));
            Body::from_stream(stream::iter(first).chain(rest).map(Ok).chain(end))
        }
    };
    let headers = [
        ("content-type", "application/octet-stream"),
        ("content-disposition", "attachment"),
        ("cache-control", "no-store"),
    ];
    Ok((headers, body).into_response())
}

/// Blocks its writer while the client is behind.
struct Pipe {
    /// `None` once a write has failed, so that nothing follows a hole.
    sender: Option<mpsc::Sender<Bytes>>,
    tasks: Tasks,
    runtime: Handle,
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sender = self.sender.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let chunk = &bytes[..bytes.len().min(WRITE_BYTES)];
        self.runtime.block_on(async {
            tokio::select! {
                sent = sender.send_timeout(Bytes::copy_from_slice(chunk), STALL_MAX) => {
                    sent.map_err(|_| io::Error::other("the client left, or stopped reading"))
                }
                () = self.tasks.stopping() => Err(io::Error::other("the server is stopping")),
            }
        })?;
        self.sender = Some(sender);
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
