//! What the broker counts. Counters move once a batch, never once an event.

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use std::fmt;
use std::sync::Arc;
use tidings_store::Partition;

#[derive(Debug, Default)]
pub(crate) struct Metrics {
    pub published: Counter,
    pub published_bytes: Counter,
    pub duplicates: Counter,
    pub delivered: Counter,
    pub missed: Counter,
    pub fallbacks: Counter,
    pub sessions: Gauge,
    pub subscriptions: Gauge,
}

impl Metrics {
    pub fn register(&self, log: Arc<dyn Partition>, registry: &mut Registry) {
        for (name, help, counter) in [
            ("events_published", "Events stored", &self.published),
            ("published_bytes", "Size of the events stored", &self.published_bytes),
            ("events_duplicate", "Events not stored again, being repeats", &self.duplicates),
            ("events_delivered", "Events handed to connections", &self.delivered),
            ("events_missed", "Events that slow subscribers were told they missed", &self.missed),
            ("queue_overflows", "Times that a connection fell back to the log", &self.fallbacks),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry.register("streams", "Open event streams and WebSockets", self.sessions.clone());
        registry.register("subscriptions", "Live subscriptions", self.subscriptions.clone());
        registry.register_collector(Box::new(LogMetrics(log)));
    }
}

/// Read from the log at each scrape.
#[derive(Debug)]
struct LogMetrics(Arc<dyn Partition>);

impl Collector for LogMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut put = |name, help, metric: &dyn EncodeMetric| {
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
        };
        let extent = self.0.extent();
        let gauge = |value: u64| ConstGauge::new(value as i64);
        put("log_events", "Events in the log.", &gauge(extent.next - extent.first))?;
        put("log_bytes", "Size of the log.", &gauge(extent.bytes as u64))?;
        put("idempotency_keys", "Keys remembered.", &gauge(extent.keys as u64))?;
        let evicted = ConstCounter::new(extent.keys_evicted);
        put("idempotency_keys_evicted", "Keys forgotten early, for want of room.", &evicted)
    }
}
