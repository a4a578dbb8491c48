//! Who races: a server, and the protocol that it is driven by.

use super::load::{Load, Script, Shape, Turn};
use super::{mqtt, nats};
use crate::server::{self, Server};
use crate::{Options, websocket};
use anyhow::Result;
use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Nats,
    Mqtt,
    WebSocket,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entrant {
    /// Tidings on a volatile channel, which keeps nothing, like the peers.
    Volatile(Protocol),
    /// Tidings on the default channel, which syncs first.
    Persistent(Protocol),
    NatsServer,
    Mosquitto,
    Rumqttd,
}

impl Entrant {
    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Volatile(_) | Self::Persistent(_))
    }

    pub fn protocol(self) -> Protocol {
        match self {
            Self::Volatile(protocol) | Self::Persistent(protocol) => protocol,
            Self::NatsServer => Protocol::Nats,
            Self::Mosquitto | Self::Rumqttd => Protocol::Mqtt,
        }
    }

    pub fn name(self) -> Result<String> {
        let over = ["NATS", "MQTT", "WebSocket"][self.protocol() as usize];
        match self {
            Self::Volatile(_) => Ok(format!("Tidings, {over}")),
            Self::Persistent(_) => Ok(format!("Tidings, {over}, default channel")),
            Self::NatsServer => server::version("nats-server"),
            Self::Mosquitto => server::version("mosquitto"),
            Self::Rumqttd => server::version("rumqttd"),
        }
    }

    pub fn serve(self, options: &Options, core: Option<u32>) -> Result<Server> {
        self.serve_with(options, &[], core)
    }

    /// The flags are for Tidings.
    pub fn serve_with(
        self,
        options: &Options,
        flags: &[&str],
        core: Option<u32>,
    ) -> Result<Server> {
        match self {
            Self::Volatile(_) => {
                let server = Server::serve(&options.tidings, flags, core)?;
                server.request("PUT", "/v1/channels/**", r#"{"template":"volatile"}"#)?;
                Ok(server)
            }
            Self::Persistent(_) => Server::serve(&options.tidings, flags, core),
            Self::NatsServer => Server::nats(core),
            Self::Mosquitto => Server::mosquitto(core),
            Self::Rumqttd => Server::rumqttd(core),
        }
    }

    /// A peer gets the same events, with no filter.
    pub async fn start(self, server: Server, script: &Script, shape: Shape) -> Result<Racer> {
        self.start_linked(Vec::new(), server, script, shape).await
    }

    pub async fn start_linked(
        self,
        upstream: Vec<Server>,
        server: Server,
        script: &Script,
        shape: Shape,
    ) -> Result<Racer> {
        let script =
            if self.is_peer() { Script::unfiltered(script.bodies.clone()) } else { script.clone() };
        Ok(match self.protocol() {
            Protocol::Nats => {
                Racer::Nats(Load::start_linked(upstream, server, script, shape).await?)
            }
            Protocol::Mqtt => {
                Racer::Mqtt(Load::start_linked(upstream, server, script, shape).await?)
            }
            Protocol::WebSocket => {
                Racer::WebSocket(Load::start_linked(upstream, server, script, shape).await?)
            }
        })
    }
}

pub enum Racer {
    Nats(Load<nats::Connection>),
    Mqtt(Load<mqtt::Connection>),
    WebSocket(Load<websocket::Connection>),
}

impl Racer {
    pub async fn turn(&mut self, length: Duration) -> Result<Turn> {
        match self {
            Self::Nats(load) => load.turn(length).await,
            Self::Mqtt(load) => load.turn(length).await,
            Self::WebSocket(load) => load.turn(length).await,
        }
    }

    pub async fn delays(&mut self, length: Duration, count: u64) -> Result<Vec<Duration>> {
        match self {
            Self::Nats(load) => load.delays(length, count).await,
            Self::Mqtt(load) => load.delays(length, count).await,
            Self::WebSocket(load) => load.delays(length, count).await,
        }
    }
}
