//! The NATS core protocol, as `docs/nats.md` describes it.

mod connect;
mod connection;
mod message;
mod operation;
mod refusal;

use crate::Entrance;
use crate::messaging::Arrival;
use std::sync::Arc;
use tidings_wire::Listener;

/// Serves until the entrance's tasks are stopped.
pub fn serve(mut listener: Listener, entrance: Arc<Entrance>) {
    let info: Arc<[u8]> = connect::info(&listener, &entrance.broker).into();
    listener.greeting = Some(Arc::clone(&info));
    let use_tls = b"-ERR 'Secure Connection - TLS Required'\r\n";
    listener.serve(&entrance.tasks.clone(), use_tls, move |stream, peer| {
        let arrival = Arrival::new(Arc::clone(&entrance), stream, Arc::new(peer));
        connect::accept(arrival, Arc::clone(&info))
    });
}
