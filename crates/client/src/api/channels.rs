//! Channels, the templates that they copy, and the classes of clients.

use super::{Api, Object, Request};
use crate::protocol::malformed;
use crate::{ChannelSettings, ClassSettings, Error};
use hyper::Method;
use tidings_event::topic;

/// A topic prefix with a quality of service.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Channel {
    /// Whole levels, or `**` for the default channel.
    pub prefix: String,
    /// Whether its events are synced to disk before they are answered and delivered.
    pub persistent: bool,
    /// How many events it holds, if it is persistent.
    pub events: Option<u64>,
    /// Their size.
    pub bytes: Option<u64>,
    /// The server's whole description, as a JSON object.
    pub json: String,
}

/// Settings that channels can copy.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Template {
    /// Its name.
    pub name: String,
    /// The server's whole description, as a JSON object.
    pub json: String,
}

/// A kind of [client](crate::Server::class).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Class {
    /// Its name.
    pub name: String,
    /// The server's whole description, as a JSON object.
    pub json: String,
}

impl Channel {
    fn read(object: Object) -> Result<Self, Error> {
        Ok(Self {
            prefix: object.get("prefix")?,
            persistent: object.get("persistent")?,
            events: object.get("events")?,
            bytes: object.get("bytes")?,
            json: object.json,
        })
    }
}

impl Template {
    fn read(object: Object) -> Result<Self, Error> {
        Ok(Self { name: object.get("name")?, json: object.json })
    }
}

impl Class {
    fn read(object: Object) -> Result<Self, Error> {
        Ok(Self { name: object.get("name")?, json: object.json })
    }
}

impl Api {
    /// Makes a channel, or replaces all the settings of one.
    pub async fn put_channel(
        &self,
        prefix: &str,
        settings: &ChannelSettings,
    ) -> Result<Channel, Error> {
        let request = Request::new(Method::PUT, "channels").topic(prefix).json(settings.0.clone());
        Channel::read(self.ask(request).await?)
    }

    /// The channel that has exactly this prefix.
    pub async fn channel(&self, prefix: &str) -> Result<Channel, Error> {
        Channel::read(self.ask(Request::new(Method::GET, "channels").topic(prefix)).await?)
    }

    /// The channel that a topic belongs to.
    pub async fn channel_of(&self, topic: &str) -> Result<Channel, Error> {
        topic::check(topic).map_err(Error::invalid)?;
        let request = Request::new(Method::GET, "channels").query("topic", Some(topic));
        let mut channels = self.ask(request).await?.list("channels", Channel::read)?;
        channels.pop().ok_or_else(|| malformed("a topic has no channel"))
    }

    /// All the channels, by prefix.
    pub async fn channels(&self) -> Result<Vec<Channel>, Error> {
        self.ask(Request::new(Method::GET, "channels")).await?.list("channels", Channel::read)
    }

    /// Removes a channel. Its stored events are then kept as the default channel's are.
    pub async fn delete_channel(&self, prefix: &str) -> Result<(), Error> {
        self.ask(Request::new(Method::DELETE, "channels").topic(prefix)).await.map(drop)
    }

    /// Defines a template, or replaces one. Channels that have copied it stay as they are.
    pub async fn put_template(
        &self,
        name: &str,
        settings: &ChannelSettings,
    ) -> Result<Template, Error> {
        let request = Request::new(Method::PUT, "templates").name(name).json(settings.0.clone());
        Template::read(self.ask(request).await?)
    }

    /// All the templates, by name.
    pub async fn templates(&self) -> Result<Vec<Template>, Error> {
        self.ask(Request::new(Method::GET, "templates")).await?.list("templates", Template::read)
    }

    /// Removes a template.
    pub async fn delete_template(&self, name: &str) -> Result<(), Error> {
        self.ask(Request::new(Method::DELETE, "templates").name(name)).await.map(drop)
    }

    /// Defines a class, or replaces one.
    pub async fn put_class(&self, name: &str, settings: &ClassSettings) -> Result<Class, Error> {
        let request = Request::new(Method::PUT, "classes").name(name).json(settings.0.clone());
        Class::read(self.ask(request).await?)
    }

    /// All the classes, by name.
    pub async fn classes(&self) -> Result<Vec<Class>, Error> {
        self.ask(Request::new(Method::GET, "classes")).await?.list("classes", Class::read)
    }

    /// Removes a class.
    pub async fn delete_class(&self, name: &str) -> Result<(), Error> {
        self.ask(Request::new(Method::DELETE, "classes").name(name)).await.map(drop)
    }
}
