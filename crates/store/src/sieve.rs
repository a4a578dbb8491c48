//! What a reader knows of the events that it wants, so that a long read can pass over the rest.

/// An event passes if it meets every part. The default lets all through.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Sieve {
    /// Whole levels that the topic starts with, or is, such as `orders/eu`.
    pub topic_prefix: Option<String>,
    /// For each name, the event has that attribute with one of the values. Only attributes that the
    /// publisher gave count, and `id`, which may also be the one from the event's stamp.
    pub attributes: Vec<(String, Vec<String>)>,
}
