//! Asking a part that runs at another broker about some keys, and answering that.

use super::ask::caught_up;
use super::desk::Owner;
use super::placement::{LABEL, Placement};
use super::runner::Runner;
use crate::{Core, Error, network};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidings_pattern::{Key, Wait};
use tidings_routing::BrokerId;

/// Of the causes' bodies in one answer.
const SHOWN_BYTES_MAX: usize = 4 << 20;

#[derive(Debug, Serialize, Deserialize)]
struct Question {
    label: String,
    keys: Vec<Value>,
    #[serde(default)]
    forget: bool,
}

/// Gives an answer for each key. The error says that none came. This blocks.
fn ask<T: DeserializeOwned>(
    core: &Core,
    part: &Placement,
    keys: &[Key],
    forget: bool,
) -> Result<Vec<T>, String> {
    let question = Question {
        label: part.named(LABEL),
        keys: keys.iter().map(Key::to_json).collect(),
        forget,
    };
    let broker = BrokerId(part.broker);
    let answer = network::ask_of_part(core, broker, &serde_json::json!(question).to_string());
    answer.and_then(|it| serde_json::from_slice(&it).ok()).ok_or_else(|| {
        let name = part.broker_name(core).unwrap_or_default();
        format!("a part of the pattern runs at the broker `{name}`, which gave no answer")
    })
}

pub(super) fn waits(core: &Core, part: &Placement, keys: &[Key]) -> Result<Vec<Vec<Wait>>, String> {
    ask(core, part, keys, false)
}

/// Gives for each key whether anything was held.
pub(super) fn forget(core: &Core, part: &Placement, keys: &[Key]) -> Result<Vec<bool>, Error> {
    ask(core, part, keys, true)
        .map_err(|fault| Error::Conflict(fault + "; try again once it is back"))
}

/// `guest` finds a guest's number by its label. This blocks.
pub(crate) fn answer(
    core: &Core,
    question: &str,
    guest: impl FnOnce(&str) -> Option<u64>,
) -> Option<Vec<u8>> {
    let Question { label, keys, forget } = serde_json::from_str(question).ok()?;
    let number = guest(&label)?;
    let mut desk = caught_up(core, &[number]).ok()?;
    let runner = desk.touch(Owner::Durable(number))?;
    // The whole pattern may have keys of other shapes.
    let keys: Vec<_> = keys.iter().map(|key| runner.run.rule().key(key).ok()).collect();
    if forget {
        let held: Vec<_> =
            keys.iter().map(|key| key.as_ref().is_some_and(|it| runner.run.forget(it))).collect();
        runner.save_at_once();
        return super::ask::wait_until_saved(core, desk).ok().and(serde_json::to_vec(&held).ok());
    }
    let Runner { run, composer, .. } = runner;
    composer.room_bytes = SHOWN_BYTES_MAX;
    let waits = |key: &Option<Key>| {
        key.as_ref().map(|it| run.standing(it, composer).waits).unwrap_or_default()
    };
    serde_json::to_vec(&keys.iter().map(waits).collect::<Vec<_>>()).ok()
}
