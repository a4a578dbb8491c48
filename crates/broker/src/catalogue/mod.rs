//! Channels, the templates that they are cloned from, and the classes of clients. They are few, and
//! all in memory. A change is in force once it is written.

mod api;
mod fields;
mod plugged;
mod shared;

pub(crate) use api::reread;
pub use api::{Channel, Class, Template, trim_prefix};
pub use fields::{Carriage, ChannelFields, ClassFields};
pub(crate) use fields::{check_name, check_notes};

use crate::log::{FIRINGS, VOLATILE};
use crate::people;
use crate::publish::Sender;
use crate::tables::{CHANNELS, CLASSES, TEMPLATES, load_all};
use crate::{Error, Selection, feedback, units};
use fields::{ClassRow, Settings};
use hashbrown::HashMap;
use parking_lot::{RwLock, RwLockReadGuard};
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tidings_event::TopicPattern;
use tidings_store::{ChannelId, Contents, Holdings, Priority, Retention, Retentions};

/// Topics under this are for replies, and are volatile unless a channel under it says otherwise.
pub const INBOXES: &str = "_INBOX";

const DEFAULT: ChannelId = ChannelId(0);
/// Of the topics that start with `$`.
const SERVICE: ChannelId = ChannelId(1);
const SERVICE_RETENTION: Retention =
    Retention { age: Duration::from_hours(7 * 24), bytes: 64 << 20 };

/// Of the changes on the audit topic, which no flood of other notices may push out.
pub(crate) const AUDIT: ChannelId = ChannelId(u32::MAX - 2);
const AUDIT_RETENTION: Retention =
    Retention { age: Duration::from_hours(365 * 24), bytes: 256 << 20 };

/// What a channel means for an event.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Quality {
    pub channel: ChannelId,
    pub priority: Option<Priority>,
    pub ttl_us: Option<i64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct ChannelRow {
    id: u32,
    /// The sequence and time from which it has been as persistent, or as volatile, as it is now.
    since: (u64, i64),
    /// Before that, it was the other.
    #[serde(default)]
    has_switched: bool,
    /// When it was last put, and by which other broker of the domain, if by one.
    #[serde(default)]
    changed_us: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    copy_of: Option<String>,
    settings: Settings,
}

impl ChannelRow {
    fn quality(&self) -> Quality {
        let Settings { persistent, priority, ttl_us, .. } = self.settings;
        let channel = if persistent { ChannelId(self.id) } else { VOLATILE };
        Quality { channel, priority: priority.map(|priority| priority.0), ttl_us }
    }
}

/// By prefix. The default channel's is empty.
#[derive(Debug)]
pub(crate) struct Channels {
    rows: HashMap<String, ChannelRow>,
    /// Stands in while the default channel has no row.
    default: ChannelRow,
    /// Likewise for [`INBOXES`].
    inboxes: ChannelRow,
}

/// A topic, then each shorter prefix of whole levels, and last the empty one.
pub(crate) fn prefixes(topic: &str) -> impl Iterator<Item = &str> + Clone {
    let shorter = |prefix: &&'_ str| prefix.rfind('/').or((!prefix.is_empty()).then_some(0));
    std::iter::successors(Some(topic), move |prefix| shorter(prefix).map(|end| &topic[..end]))
}

impl Channels {
    fn new(rows: HashMap<String, ChannelRow>) -> Self {
        let settings = Settings::built_in("volatile").unwrap_or_default();
        let inboxes = ChannelRow { id: VOLATILE.0, settings, ..ChannelRow::default() };
        Self { rows, default: ChannelRow::default(), inboxes }
    }

    fn get(&self, prefix: &str) -> Option<&ChannelRow> {
        self.rows.get(prefix).or(prefix.is_empty().then_some(&self.default))
    }

    /// The channels whose prefixes a topic has, the longest first.
    fn covering<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = (&'a str, &'a ChannelRow)> {
        let row = |prefix| self.get(prefix).or((prefix == INBOXES).then_some(&self.inboxes));
        prefixes(topic).filter_map(move |prefix| Some((prefix, row(prefix)?)))
    }

    fn has_advertised_only(&self) -> bool {
        self.rows.values().any(|row| row.settings.advertised_only)
    }

    #[inline]
    pub fn quality(&self, topic: &str) -> Quality {
        if topic.starts_with('$') {
            let channel = if people::has_topic(topic) { people::CHANNEL } else { SERVICE };
            Quality { channel, ..Quality::default() }
        } else if self.rows.is_empty() && !topic.starts_with(INBOXES) {
            Quality { channel: DEFAULT, ..Quality::default() }
        } else {
            self.covering(topic).next().map_or_else(Quality::default, |(_, row)| row.quality())
        }
    }
}

#[derive(Debug)]
pub(crate) struct Catalogue {
    channels: RwLock<Channels>,
    /// Whether any channel takes only advertised events.
    has_advertised_only: AtomicBool,
    has_plugins: AtomicBool,
    /// Whether any floods, and whether any is multicast.
    carriages: [AtomicBool; 2],
    templates: RwLock<HashMap<String, Settings>>,
    classes: RwLock<HashMap<String, ClassRow>>,
}

impl Catalogue {
    pub fn load(stored: &dyn Contents) -> Result<Self, Error> {
        let channels = Channels::new(load_all(stored, CHANNELS)?);
        Ok(Self {
            has_advertised_only: channels.has_advertised_only().into(),
            has_plugins: channels.has_plugins().into(),
            carriages: channels.carriages().map(Into::into),
            channels: RwLock::new(channels),
            templates: RwLock::new(load_all(stored, TEMPLATES)?),
            classes: RwLock::new(load_all(stored, CLASSES)?),
        })
    }

    pub fn channels(&self) -> RwLockReadGuard<'_, Channels> {
        self.channels.read()
    }

    #[inline]
    pub fn has_advertised_only(&self) -> bool {
        self.has_advertised_only.load(Ordering::Relaxed)
    }

    /// Whether a topic's channel takes only advertised events.
    pub fn is_advertised_only(&self, topic: &str) -> bool {
        let is_so = |(_, row): (_, &ChannelRow)| row.settings.advertised_only;
        self.has_advertised_only()
            && !topic.starts_with('$')
            && self.channels().covering(topic).next().is_some_and(is_so)
    }

    /// Each channel's prefix, in order, and whether it takes only advertised events.
    pub fn closed(&self) -> Vec<(String, bool)> {
        let channels = self.channels();
        let mut all: Vec<_> = channels
            .rows
            .iter()
            .map(|(prefix, row)| (prefix.clone(), row.settings.advertised_only))
            .collect();
        all.extend((!channels.rows.contains_key(INBOXES)).then(|| (INBOXES.into(), false)));
        all.sort_unstable();
        all
    }

    /// The prefixes of the volatile channels that have been made, each with its topics.
    pub fn volatile(&self) -> Vec<(String, TopicPattern)> {
        let channels = self.channels();
        let volatile = channels.rows.iter().filter(|(_, row)| !row.settings.persistent);
        volatile.map(|(prefix, _)| (prefix.clone(), api::topics(prefix))).collect()
    }

    /// Whether some of these topics may be on a persistent channel.
    pub fn keeps_any_of(&self, wanted: &TopicPattern) -> bool {
        let (channels, fixed) = (self.channels(), wanted.fixed_prefix().0);
        let is_below = |prefix: &str| {
            prefixes(prefix).any(|above| above == fixed) && api::topics(prefix).overlaps(wanted)
        };
        let below = channels.rows.iter().filter(|(prefix, _)| is_below(prefix)).map(|(_, row)| row);
        channels
            .covering(fixed)
            .take(1)
            .map(|(_, row)| row)
            .chain(below)
            .any(|row| row.settings.persistent)
    }

    /// A client of this class, or of none.
    pub fn sender(&self, class: Option<&str>) -> Result<Sender, Error> {
        let Some(name) = class else { return Ok(Sender::default()) };
        match self.classes.read().get(name) {
            Some(row) => {
                Ok(Sender { class: row.priority.map(|named| named.0), ..Sender::default() })
            }
            None => Err(Error::Request(format!(
                "there is no class {}; define it with PUT /v1/classes/NAME, or name none",
                units::quoted(name)
            ))),
        }
    }

    /// The channels that are placed on other databases.
    pub fn databases(&self) -> std::collections::HashMap<ChannelId, String> {
        self.channels()
            .rows
            .values()
            .filter_map(|row| Some((ChannelId(row.id), row.settings.database.clone()?)))
            .collect()
    }

    pub fn retentions(&self) -> Retentions {
        let channels = self.channels.read();
        let persistent = channels.rows.values().filter(|row| row.settings.persistent);
        let own = persistent.map(|row| (ChannelId(row.id), row.settings.retention()));
        Retentions {
            by_channel: own
                .chain([(SERVICE, SERVICE_RETENTION), (AUDIT, AUDIT_RETENTION)])
                .collect(),
            otherwise: channels.get("").unwrap_or(&channels.default).settings.retention(),
        }
    }

    /// Keeps in `holdings` only the channels that may have had wanted events. `predates` says, of
    /// the sequence and time at which a channel took over its topics, whether that was before them all.
    pub fn retain_sources(
        &self,
        holdings: &mut Holdings,
        wanted: &Selection,
        predates: impl Fn(u64, i64) -> bool,
    ) {
        let (fixed, has_wildcard) = wanted.fixed_prefix();
        if fixed.starts_with("$tidings") {
            let is_audit = fixed == "$tidings/audit" && !has_wildcard;
            let may_be_audit = wanted.topic.matches("$tidings/audit");
            return holdings
                .retain(|id, _| *id == SERVICE && !is_audit || *id == AUDIT && may_be_audit);
        } else if people::has_topic(&fixed) {
            return holdings.retain(|id, _| matches!(*id, people::CHANNEL | VOLATILE));
        } else if fixed.starts_with('$') {
            return holdings.retain(|id, _| feedback::channel_of(&fixed) == Some(*id));
        }
        let channels = self.channels.read();
        let is_below = |prefix: &str| has_wildcard && prefixes(prefix).any(|above| above == fixed);
        let mut sources: Vec<&ChannelRow> = channels
            .rows
            .iter()
            .filter(|(prefix, _)| is_below(prefix) && wanted.may_select_under(prefix))
            .map(|(_, row)| row)
            .collect();
        for (_, row) in channels.covering(&fixed) {
            sources.push(row);
            if predates(row.since.0, row.since.1) {
                break;
            }
        }
        let may_be_volatile = |row: &&ChannelRow| {
            !row.settings.persistent || row.has_switched && !predates(row.since.0, row.since.1)
        };
        let is_known =
            |id: ChannelId| id == DEFAULT || channels.rows.values().any(|row| row.id == id.0);
        holdings.retain(|id, _| match *id {
            SERVICE | AUDIT | FIRINGS | people::CHANNEL => false,
            VOLATILE => sources.iter().any(may_be_volatile),
            // Nothing says which topics a removed channel had.
            id => sources.iter().any(|row| row.id == id.0) || !is_known(id),
        });
    }
}
