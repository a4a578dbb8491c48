//! Each format that events come in, from outside. The cases are model-written.
#![allow(clippy::unwrap_used)]

mod bodies;
mod cloudevents;
mod files;
mod frames;
mod json;
mod paths;
mod support;
mod xml;
