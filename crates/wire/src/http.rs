//! HTTP/1.1 on a listener, with upgrades, a time limit on headers, and a clean stop.

use crate::{Listener, Tasks};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use std::convert::Infallible;
use std::error::Error;
use std::pin::pin;
use std::time::Duration;
use tower_service::Service;

/// Also how long an idle connection is kept.
const HEADERS_TIMEOUT: Duration = Duration::from_secs(60);

pub fn serve<S, B>(listener: Listener, tasks: &Tasks, service: S)
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible>
        + Clone
        + Send
        + 'static,
    S::Future: Send,
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADERS_TIMEOUT);
    let own_tasks = tasks.clone();
    listener.serve(tasks, move |stream| {
        let service = TowerToHyperService::new(service.clone());
        let connection = builder.serve_connection(TokioIo::new(stream), service).with_upgrades();
        let tasks = own_tasks.clone();
        async move {
            let mut connection = pin!(connection);
            let outcome = tokio::select! {
                outcome = connection.as_mut() => outcome,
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
