//! The Rust client for Tidings, an event notification service. It runs on tokio.
//!
//! A [`Client`] is one connection, which publishes and holds any number of subscriptions. A
//! [`Follower`] is one subscription that outlives its connections.
//!
//! ```no_run
//! use tidings_client::{Client, Follower, Message, Server, Subscription, Update};
//!
//! # async fn example() -> Result<(), tidings_client::Error> {
//! let server = Server::new("localhost:7410")?;
//! let large = Subscription::new("orders/**").filter("total > 100");
//! let mut follower = Follower::start(&server, large).await?;
//!
//! let (client, _) = Client::connect(&server).await?;
//! client.publish(Message::json("orders/new", br#"{"total":250}"#)).await?;
//!
//! loop {
//!     if let Update::Events(delivery) = follower.next().await? {
//!         for event in delivery.iter() {
//!             println!("{} on {}", event.id(), event.topic());
//!         }
//!     }
//! }
//! # }
//! ```
//!
//! To publish quickly, fill a [`Batch`], hand it to [`Client::send`], and go on to the next one
//! before awaiting the answer.

#![warn(missing_docs, missing_debug_implementations)]

mod batch;
mod client;
mod connection;
mod delivery;
mod error;
mod exchange;
mod follower;
mod protocol;
mod server;
mod socket;
mod subscription;

pub use batch::{Batch, Message};
pub use client::{Client, Events, Pending, Published};
pub use delivery::{Delivery, Event};
pub use error::Error;
pub use follower::{Follower, Update};
pub use server::Server;
pub use subscription::{Subscribed, Subscription, SubscriptionId};
