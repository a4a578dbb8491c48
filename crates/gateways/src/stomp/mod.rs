//! STOMP 1.0 to 1.2, as `docs/stomp.md` describes them.

mod connect;
mod connection;
mod destination;
mod frame;
mod message;
mod subscribe;
mod transaction;
mod unsettled;

pub(crate) use connect::accept;

use crate::Entrance;
use crate::messaging::Arrival;
use std::sync::Arc;
use tidings_wire::Listener;

/// Serves until the entrance's tasks are stopped.
pub fn serve(listener: Listener, entrance: Arc<Entrance>) {
    let use_tls = b"ERROR\nmessage:this port takes only TLS\n\n\0";
    listener.serve(&entrance.tasks.clone(), use_tls, move |stream, peer| {
        accept(Arrival::new(Arc::clone(&entrance), stream, Arc::new(peer)))
    });
}
