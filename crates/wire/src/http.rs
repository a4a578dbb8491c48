//! HTTP/1.1 on a listener, with upgrades, limits on headers, and a clean stop.

use crate::{Listener, Peer, Tasks};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::convert::Infallible;
use std::error::Error;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

/// With the request's first line, whose URL can have 64 KiB.
const HEADERS_BYTES_MAX: usize = 96 << 10;
const USE_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\
content-type: application/problem+json\r\ncontent-length: 124\r\n\r\n\
{\"type\":\"about:blank\",\"title\":\"Bad Request\",\"status\":400,\"code\":\"tls_required\",\
\"detail\":\"this port takes TLS; use https://\"}";

/// `handler_for` gives what answers the requests of one connection, and what runs each step of that
/// connection's work, so that it can count the time.
pub fn serve<H, R, F, B>(
    listener: Listener,
    tasks: &Tasks,
    handler_for: impl Fn(Peer) -> (H, R) + Send + Sync + 'static,
) where
    H: Fn(Request<Incoming>) -> F + Send + 'static,
    R: Fn(&mut dyn FnMut()) + Send + Sync + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(listener.timeouts.idle);
    builder.max_header_size(HEADERS_BYTES_MAX);
    let own_tasks = tasks.clone();
    listener.serve(tasks, USE_TLS, move |stream, peer| {
        let (handler, run) = handler_for(peer);
        let service = service_fn(move |request| {
            let answer = handler(request);
            async { Ok::<_, Infallible>(answer.await) }
        });
        let connection = builder.serve_connection(TokioIo::new(stream), service).with_upgrades();
        let tasks = own_tasks.clone();
        async move {
            let mut connection = pin!(connection);
            let steps = poll_fn(|context| {
                let mut polled = Poll::Pending;
                run(&mut || polled = connection.as_mut().poll(context));
                polled
            });
            let outcome = tokio::select! {
                outcome = steps => outcome,
                () = tasks.stopping() => {
                    connection.as_mut().graceful_shutdown();
                    connection.await
                }
            };
            if let Err(fault) = outcome {
                tracing::debug!(%fault, "a connection ended early");
            }
        }
    });
}
