//! Plug-ins: the operator's own code, at work on a channel's events or a subscription's.
//!
//! An [`Engine`] runs the code, which sees only a [`Call`]. Each channel or subscription that names a
//! plug-in has a [`socket`] with a [`pad`] of its own. What a call does to the pad is staged in one
//! transaction with the events that it gives, so a crash takes back both or neither.

mod api;
mod call;
mod choose;
mod inlet;
mod pad;
mod socket;

pub use api::{OnFailure, PluginFields, PluginStatus};
pub use call::{Call, Choice, Part as CallPart};
pub(crate) use choose::Chooser;
pub(crate) use inlet::{fire_due, stage};
pub(crate) use socket::{Socket, Verdict};

use crate::access::Principal;
use crate::limits::{PLUGIN_NOTICES_EVERY_US, PLUGIN_SETTINGS_BYTES_MAX};
use crate::tables::{self, CODES, PLUGINS, owned_key};
use crate::{Error, notice, units};
use hashbrown::HashMap;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use tidings_event::Batch;
use tidings_store::Contents;

pub trait Engine: Debug + Send + Sync {
    /// The error says what is wrong with the code.
    fn compile(&self, code: &[u8]) -> Result<Arc<dyn Program>, String>;
}

pub trait Program: Debug + Send + Sync {
    fn has(&self, hook: Trigger) -> bool;

    /// A backlog takes time to count, and most programs never ask.
    fn reads_backlog(&self) -> bool;

    fn start(&self, memory_bytes: u64, fuel: u64) -> Result<Box<dyn Instance>, String>;
}

/// One that has failed is never run again.
pub trait Instance: Debug + Send {
    fn run(&mut self, hook: Trigger, call: &mut Box<Call>, fuel: u64) -> Result<(), String>;
}

/// What a plug-in is called for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    Event,
    Timer,
    Choice,
}

impl Trigger {
    pub const ALL: [Self; 3] = [Self::Event, Self::Timer, Self::Choice];

    /// That of the function.
    pub fn name(self) -> &'static str {
        ["on_event", "on_timer", "on_choice"][self as usize]
    }
}

pub type PluginSettings = BTreeMap<String, Value>;

/// A plug-in as a channel or a subscription names it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Attachment {
    pub name: String,
    pub settings: PluginSettings,
}

impl Attachment {
    pub fn read(
        name: Option<&String>,
        settings: Option<&PluginSettings>,
    ) -> Result<Option<Arc<Self>>, Error> {
        if name.is_none() && settings.is_some() {
            return Err(Error::Request("`plugin_settings` needs a `plugin`".into()));
        } else if tables::encode(&settings).len() > PLUGIN_SETTINGS_BYTES_MAX {
            return Err(Error::Request(format!(
                "`plugin_settings` is over the limit of {PLUGIN_SETTINGS_BYTES_MAX} bytes"
            )));
        }
        Ok(name.map(|name| {
            Arc::new(Self { name: name.clone(), settings: settings.cloned().unwrap_or_default() })
        }))
    }
}

#[derive(Debug)]
pub(crate) struct Plugin {
    pub name: String,
    row: api::Row,
    pub program: Arc<dyn Program>,
    failures: Mutex<Failures>,
}

/// Since it was put, or the broker started.
#[derive(Debug, Default)]
struct Failures {
    count: u64,
    last: Option<String>,
    told_us: i64,
}

impl Plugin {
    pub fn passes_failures(&self) -> bool {
        self.row.on_failure == OnFailure::Pass
    }

    /// Counts a failure, and now and then adds a notice of it. `data` says where it was.
    pub fn note_failure(&self, detail: &str, mut data: Value, now_us: i64, notices: &mut Batch) {
        let failures = &mut *self.failures.lock();
        (failures.count, failures.last) = (failures.count + 1, Some(detail.into()));
        if (now_us - failures.told_us).abs() >= PLUGIN_NOTICES_EVERY_US {
            failures.told_us = now_us;
            tracing::warn!(plugin = self.name, detail, "a plug-in failed");
            (data["plugin"], data["detail"]) = (self.name[..].into(), detail.into());
            data["failures"] = failures.count.into();
            notice::push(
                notices,
                &format!("$tidings/plugins/{}", self.name),
                "tidings.plugin.failed",
                &data,
            );
        }
    }
}

#[derive(Debug)]
pub(crate) struct Plugins {
    engine: Option<Arc<dyn Engine>>,
    all: RwLock<HashMap<String, Arc<Plugin>>>,
    /// Held from checking a change until it is in force.
    changing: Mutex<()>,
    inlets: inlet::Inlets,
}

impl Plugins {
    pub fn load(stored: &dyn Contents, engine: Option<Arc<dyn Engine>>) -> Result<Self, Error> {
        let plugins = Self {
            engine,
            all: RwLock::default(),
            changing: Mutex::default(),
            inlets: inlet::Inlets::load(stored)?,
        };
        plugins.reread(stored).map(|()| plugins)
    }

    /// Those that have not changed stay as they are.
    pub fn reread(&self, stored: &dyn Contents) -> Result<(), Error> {
        let mut all = HashMap::new();
        for (name, row) in tables::load_all::<api::Row, Vec<_>>(stored, PLUGINS)? {
            if let Some(same) =
                self.get(&name).filter(|old| tables::encode(&old.row) == tables::encode(&row))
            {
                all.insert(name, same);
                continue;
            }
            let code =
                stored.get(CODES, &owned_key(&name))?.ok_or_else(|| tables::malformed(CODES))?;
            match compile(self.engine.as_deref(), &code) {
                Ok(program) => drop(all.insert(
                    name.clone(),
                    Arc::new(Plugin { name, row, program, failures: Mutex::default() }),
                )),
                Err(fault) => tracing::error!(plugin = name, %fault, "a plug-in can't be run"),
            }
        }
        *self.all.write() = all;
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<Arc<Plugin>> {
        self.all.read().get(name).cloned()
    }

    /// Refuses a plug-in that isn't there for this principal to name.
    pub fn check_use(&self, name: &str, principal: &Principal) -> Result<(), Error> {
        match self.get(name) {
            Some(plugin) if plugin.row.tenants || principal.is_administrator() => Ok(()),
            Some(_) => Err(principal.refuse(format_args!(
                "can't use the plug-in {}, which is not registered for `tenants`",
                units::quoted(name)
            ))),
            None => Err(Error::Request(format!(
                "{}; register it with `tidings plugins add`",
                absent(name)
            ))),
        }
    }
}

pub(crate) fn absent(name: &str) -> String {
    format!("this broker has no plug-in {}", units::quoted(name))
}

fn compile(engine: Option<&dyn Engine>, code: &[u8]) -> Result<Arc<dyn Program>, Error> {
    let engine =
        engine.ok_or_else(|| Error::Request("this server was built without plug-ins".into()))?;
    engine.compile(code).map_err(Error::Request)
}
