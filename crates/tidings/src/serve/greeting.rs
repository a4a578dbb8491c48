//! What a server says once it is ready.

use super::settings::{DEFAULT_ADDRESS, LogFormat, Settings};
use crate::report;
use std::net::SocketAddr;
use tidings_broker::Channel;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn greet(settings: &Settings, address: SocketAddr, default_channel: &Channel) {
    let data = std::path::absolute(&settings.data).unwrap_or_else(|_| settings.data.clone());
    let (data, persistent) = (data.display(), default_channel.persistent);
    let retention = default_channel.fields.retention.as_deref();
    let max_size = default_channel.fields.max_size.as_ref().and_then(|size| size.as_str());
    if settings.log_format == LogFormat::Json {
        let (address, version) = (format!("http://{address}"), VERSION);
        return tracing::info!(address, version, %data, persistent, retention, max_size, "listening");
    }
    let keeping = match retention.zip(max_size) {
        Some((age, size)) => format!("persistent: it keeps events for {age}, or up to {size}"),
        None => "volatile: its events are not stored, and go when the server stops".into(),
    };
    let server = match address.to_string() {
        usual if usual == DEFAULT_ADDRESS => String::new(),
        other => format!(" --server {other}"),
    };
    report::note(format_args!(
        r#"Tidings {VERSION} is listening on http://{address}
Its data is in {data}
The default channel is {keeping}.

Try, in two other terminals:
  tidings sub 'orders/**' --where 'total > 100'{server}
  curl -d '{{"id":7,"total":250}}' {address}/v1/events/orders/new

"#
    ));
}
