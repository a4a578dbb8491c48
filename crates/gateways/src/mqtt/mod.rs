//! MQTT 3.1.1 and 5, as `docs/mqtt.md` describes them.

mod connect;
mod connection;
mod deliver;
mod flights;
mod message;
mod packet;
mod properties;
mod reason;
mod subscribe;
mod subscription;

pub(crate) use connect::accept;

use crate::Entrance;
use crate::messaging::Arrival;
use std::sync::Arc;
use tidings_wire::Listener;

#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// The longest keep-alive that an MQTT 5 client may have, in seconds.
    pub keep_alive_max_s: Option<u16>,
    /// Topic filters that nobody may subscribe to, as clients write them.
    pub refused_filters: Vec<String>,
}

/// Serves until the entrance's tasks are stopped.
pub fn serve(listener: Listener, entrance: Arc<Entrance>) {
    // A client's version is not known yet, and all of them understand a close.
    listener.serve(&entrance.tasks.clone(), b"", move |stream, peer| {
        accept(Arrival::new(Arc::clone(&entrance), stream, Arc::new(peer)))
    });
}
