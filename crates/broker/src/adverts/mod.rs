//! Advertisements: what publishers declare that they will publish. They are few, and all in memory.
//!
//! They serve to check events on channels that ask for it, to tell a publisher the [`demand`] for its
//! events, and with the [`survey`] of what is really sent, to give subscribers [`advice`].

mod advice;
mod api;
mod conform;
mod demand;
mod effort;
mod schema;
pub(crate) mod survey;

pub use advice::{Catalogue, SeenField, SeenTopic};
pub use api::{Advertisement, AdvertisementFields};
pub(crate) use conform::check_event;
pub use demand::Demand;

use crate::tables::{self, ADVERTISEMENTS, Owned};
use crate::{Core, Error, catalogue};
use hashbrown::HashMap;
use parking_lot::{Mutex, RwLock};
use schema::Schema;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use tidings_event::TopicPattern;
use tidings_filter::Expr;
use tidings_store::Contents;
use tokio::sync::watch;

#[derive(Debug)]
struct Advert {
    name: Owned,
    /// They are also its row.
    fields: AdvertisementFields,
    topic: TopicPattern,
    filter: Expr,
    schema: Option<Schema>,
    demand: Mutex<Option<demand::Kept>>,
}

#[derive(Debug, Default)]
struct All {
    by_name: HashMap<Owned, Arc<Advert>>,
    /// By the levels of their topics before any wildcard.
    by_prefix: BTreeMap<String, Vec<Arc<Advert>>>,
}

impl All {
    fn set(&mut self, name: &Owned, new: Option<Advert>) {
        if let Some(old) = self.by_name.remove(name) {
            let prefix = old.topic.fixed_prefix().0;
            let alike = self.by_prefix.entry(prefix.into()).or_default();
            alike.retain(|it| it.name != *name);
            if alike.is_empty() {
                self.by_prefix.remove(prefix);
            }
        }
        if let Some(new) = new.map(Arc::new) {
            self.by_prefix.entry(new.topic.fixed_prefix().0.into()).or_default().push(new.clone());
            self.by_name.insert(name.clone(), new);
        }
    }

    /// Those whose fixed levels this topic starts with.
    fn above<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a Arc<Advert>> + Clone {
        catalogue::prefixes(topic).filter_map(|prefix| self.by_prefix.get(prefix)).flatten()
    }

    /// Those that may be on some of these topics, and a few more.
    fn near<'a>(&'a self, topics: &'a TopicPattern) -> impl Iterator<Item = &'a Arc<Advert>> {
        let (prefix, has_wildcard) = topics.fixed_prefix();
        let later = self.by_prefix.range::<str, _>((Bound::Excluded(prefix), Bound::Unbounded));
        let below = later.take_while(move |(own, _)| has_wildcard && own.starts_with(prefix));
        self.above(prefix).chain(below.flat_map(|(_, alike)| alike))
    }
}

#[derive(Debug)]
pub(crate) struct Adverts {
    all: RwLock<All>,
    /// Held from checking a change until it is in force.
    changing: Mutex<()>,
    /// Of advertisements and channels.
    changes: AtomicU64,
    /// The [`version`] that those who wait for a change have been told of.
    told: watch::Sender<u64>,
}

impl Adverts {
    pub fn load(stored: &dyn Contents) -> Result<Self, Error> {
        let mut all = All::default();
        for rows in tables::pages(stored, ADVERTISEMENTS, Vec::new(), None) {
            for (key, value) in rows? {
                let (name, fields) = (Owned::of_key(&key), tables::decode(ADVERTISEMENTS, &value)?);
                let advert = Advert::read(name.clone(), fields);
                all.set(&name, Some(advert.map_err(|_| tables::malformed(ADVERTISEMENTS))?));
            }
        }
        let (changing, changes, told) = Default::default();
        Ok(Self { all: RwLock::new(all), changing, changes, told })
    }
}

/// For a node, whose hub has changed these or any.
pub(crate) fn reread(core: &Core, names: Option<&[Owned]>) -> Result<(), Error> {
    if names.is_none() {
        *core.adverts.all.write() = Adverts::load(&*core.tables)?.all.into_inner();
    }
    for name in names.unwrap_or_default() {
        let fields = tables::get(&*core.tables, ADVERTISEMENTS, name.key())?;
        let advert = fields.map(|it| Advert::read(name.clone(), it)).transpose()?;
        core.adverts.all.write().set(name, advert);
    }
    changed(core);
    Ok(())
}

pub(crate) fn are_any(core: &Core) -> bool {
    !core.adverts.all.read().by_name.is_empty()
}

/// The topic and the filter of each.
pub(crate) fn declared(core: &Core) -> Vec<(TopicPattern, Expr)> {
    core.adverts
        .all
        .read()
        .by_name
        .values()
        .map(|it| (it.topic.clone(), it.filter.clone()))
        .collect()
}

/// Those that are to be in the directory.
pub(crate) fn listed(core: &Core) -> Vec<crate::Listed> {
    let list = |it: &Arc<Advert>| {
        let fields = serde_json::json!(AdvertisementFields { scope: None, ..it.fields.clone() });
        let name = it
            .name
            .owner()
            .map_or(it.name.name().into(), |owner| format!("{owner}/{}", it.name.name()));
        crate::Listed::new(
            crate::network::directory::ADVERTISEMENT,
            name,
            it.fields.scope.unwrap_or_default(),
            fields,
        )
    };
    core.adverts
        .all
        .read()
        .by_name
        .values()
        .filter(|it| it.fields.scope.is_some())
        .map(list)
        .collect()
}

/// It grows with each change that may bear on a demand.
fn version(core: &Core) -> u64 {
    core.index.version() + core.adverts.changes.load(Ordering::SeqCst)
}

/// Is ready once a demand may differ from what it is now.
pub(crate) fn next_change(core: &Core) -> impl Future<Output = ()> + Send + use<> {
    let (now, mut told) = (version(core), core.adverts.told.subscribe());
    async move { drop(told.wait_for(|told| *told > now).await) }
}

/// Takes note of a change to an advertisement or a channel.
pub(crate) fn changed(core: &Core) {
    core.adverts.changes.fetch_add(1, Ordering::SeqCst);
    crate::network::renew_offer(core);
    tell(core);
}

/// Wakes those who wait for a demand to change, if it may have.
pub(crate) fn tell(core: &Core) {
    core.adverts.told.send_if_modified(|told| {
        let now = version(core);
        std::mem::replace(told, now) != now
    });
}
