//! Making, changing and removing durable subscriptions. All of this blocks.

use super::fields::Definition;
use super::queue::stored_progress;
use super::{SubscriptionFields, backfill, missing, refresh, stored};
use crate::catalogue::check_name;
use crate::draft::Draft;
use crate::gap::Gap;
use crate::limits::{DURABLES_MAX, PUT_TOGETHER_MAX};
use crate::patterns::{self, Course};
use crate::publish::Sender;
use crate::tables::{SUBSCRIPTIONS, owned_key};
use crate::timers::{Kind, Timer};
use crate::{Broker, Core, Error, Selection, Start, notice, units};
use hashbrown::HashSet;
use serde_json::json;
use tidings_event::Invalid;

const COURSES: &str = "courses";

fn lease_timer(name: &str, due_us: i64) -> Timer<'_> {
    Timer::lease(Kind::SubscriptionLease, name, due_us)
}

fn tell(core: &Core, name: &str, id: u64, what: &str) {
    let (topic, kind) =
        (format!("$tidings/subscriptions/{name}"), format!("tidings.subscription.{what}"));
    let sender = Sender { producer: Some(id), ..Sender::default() };
    notice::offer(core, &topic, &kind, sender, || json!({"subscription": name}));
}

/// What a subscription is to have from before now.
#[derive(Debug, Default)]
struct Past {
    /// For a filter, the first sequence to look through.
    backfill: Option<u64>,
    course: Option<Box<Course>>,
    gap: Option<Gap>,
}

impl Past {
    fn of(core: &Core, from: &str, selection: &Selection) -> Result<Self, Error> {
        let refuse = |detail: &str| Err(Error::Request(detail.into()));
        match from.parse()? {
            Start::State => refuse(
                "a durable subscription can't start from `state`; make it from `now`, and then read the state",
            ),
            Start::Fired { .. } => refuse(
                "a durable subscription can't start from the position of a stream's firing; give a time",
            ),
            start if selection.rule().is_some() => {
                let (course, gap) = Course::past(core, selection, start)?.unzip();
                Ok(Self { backfill: None, course: course.map(Box::new), gap: gap.flatten() })
            }
            start => Ok(start.locate(core, selection)?.map_or_else(Self::default, |beginning| {
                Self { backfill: Some(beginning.sequence), course: None, gap: beginning.gap }
            })),
        }
    }
}

/// What a subscription that is being put needs beside its fields.
#[derive(Debug)]
struct Checked {
    past: Past,
    lease_us: Option<i64>,
    has_pattern: bool,
}

fn check(core: &Core, name: &str, fields: &mut SubscriptionFields) -> Result<Checked, Error> {
    check_name(name)?;
    let (selection, rules) = (fields.selection()?, fields.rules()?);
    let past = fields.from.take().map(|from| Past::of(core, &from, &selection)).transpose()?;
    let has_pattern = selection.rule().is_some();
    Ok(Checked { past: past.unwrap_or_default(), lease_us: rules.lease_us, has_pattern })
}

fn remove(draft: &mut Draft<'_>, name: &str, definition: &Definition) {
    definition.lease_due_us.iter().for_each(|due_us| lease_timer(name, *due_us).clear(draft));
    draft.delete(SUBSCRIPTIONS, &owned_key(name));
}

/// Removes a subscription whose lease has run out, and gives its name and id for [`refresh`]. If it
/// has been in use meanwhile, this sets its timer anew.
pub(crate) fn lapse(draft: &mut Draft<'_>, name: &str) -> Result<Option<(String, u64)>, Error> {
    let core = draft.transaction.core;
    let Some(mut definition) = draft.get::<Definition>(SUBSCRIPTIONS, &owned_key(name))? else {
        return Ok(None);
    };
    let Some(lease_us) = definition.fields.rules()?.lease_us else { return Ok(None) };
    let usage =
        core.durables.in_use(definition.id).map(|queue| *queue.usage.lock()).unwrap_or_default();
    let used_us = if usage.consumers > 0 { draft.now_us() } else { usage.used_us };
    // Nobody could have renewed it while the broker was down.
    let due_us =
        used_us.max(stored_progress(core, definition.id)?.used_us).max(core.started_us) + lease_us;
    if due_us > draft.now_us() {
        definition.lease_due_us = Some(due_us);
        lease_timer(name, due_us).set(draft);
        draft.put(SUBSCRIPTIONS, &owned_key(name), &definition);
        return Ok(None);
    }
    remove(draft, name, &definition);
    tell(core, name, definition.id, "lapsed");
    Ok(Some((name.into(), definition.id)))
}

impl Broker {
    /// Makes or changes subscriptions, all or none. They are in force when this returns. A fault comes
    /// with the place of the subscription that has it, if one does.
    pub fn put_subscriptions(
        &self,
        mut all: Vec<(String, SubscriptionFields)>,
    ) -> Result<(), (Option<usize>, Error)> {
        if all.len() > PUT_TOGETHER_MAX {
            let (what, limit, unit) = ("the request", PUT_TOGETHER_MAX, "subscriptions");
            return Err((None, Invalid::TooLarge { what, limit, unit }.into()));
        }
        let (mut names, mut checked) = (HashSet::new(), Vec::new());
        for (place, (name, fields)) in all.iter_mut().enumerate() {
            checked.push(check(&self.core, name, fields).map_err(|error| (Some(place), error))?);
            if !names.insert(&**name) {
                let detail = format!("the name {} is given twice; keep one", units::quoted(name));
                return Err((Some(place), Error::Request(detail)));
            }
        }
        drop(names);
        self.put_checked(all, &checked).map_err(|error| (None, error))
    }

    fn put_checked(
        &self,
        all: Vec<(String, SubscriptionFields)>,
        checked: &[Checked],
    ) -> Result<(), Error> {
        let core = &*self.core;
        let has_past = checked.iter().any(|one| one.past.backfill.is_some());
        let mut backfills = has_past.then(|| core.durables.backfills.lock());
        let mut draft = Draft::begin(core)?;
        let mut ids = draft.take_ids("subscriptions", all.len() as u64)?..;
        let patterns = checked.iter().filter(|one| one.has_pattern).count();
        let mut courses = draft.take_ids(COURSES, patterns as u64)?..;
        let (mut changed, mut are_new) = (Vec::new(), Vec::new());
        for ((name, fields), Checked { past, lease_us, has_pattern }) in
            all.into_iter().zip(checked)
        {
            let old: Option<Definition> = draft.get(SUBSCRIPTIONS, &owned_key(&name))?;
            are_new.push(old.is_none());
            let mut course = |past: Option<&Course>| {
                let mut course =
                    past.cloned().unwrap_or(Course::present(draft.sequence, draft.now_us()));
                course.number = has_pattern.then(|| courses.next())??;
                course.lineage = course.number;
                Some(Box::new(course))
            };
            let mut definition = match old {
                Some(old) if old.fields.selects_as(&fields) => Definition { fields, ..old },
                Some(old) => {
                    Definition { fields, since: draft.sequence, course: course(None), ..old }
                }
                None => {
                    let (id, backfill) = (ids.next().unwrap_or(0), past.backfill);
                    let (created_us, since) = (draft.now_us(), backfill.unwrap_or(draft.sequence));
                    let course = course(past.course.as_deref());
                    Definition {
                        id,
                        created_us,
                        backfill,
                        since,
                        course,
                        fields,
                        ..Definition::default()
                    }
                }
            };
            definition
                .lease_due_us
                .iter()
                .for_each(|due_us| lease_timer(&name, *due_us).clear(&mut draft));
            definition.lease_due_us = lease_us.map(|lease_us| draft.now_us() + lease_us);
            definition
                .lease_due_us
                .iter()
                .for_each(|due_us| lease_timer(&name, *due_us).set(&mut draft));
            draft.put(SUBSCRIPTIONS, &owned_key(&name), &definition);
            changed.push((name, definition.id));
        }
        let made = are_new.iter().filter(|is_new| **is_new).count();
        if made > 0 && core.metrics.durables.get() as usize + made > DURABLES_MAX {
            return Err(Error::Conflict(format!(
                "the limit of {DURABLES_MAX} durable subscriptions is reached; remove some"
            )));
        }
        draft.write()?;
        refresh(core, &changed)?;
        let mut replaying = Vec::new();
        for (((name, id), is_new), Checked { past, .. }) in
            changed.into_iter().zip(are_new).zip(checked)
        {
            tell(core, &name, id, if is_new { "created" } else { "changed" });
            if is_new {
                replaying.extend(past.course.as_ref().map(|_| id));
                if let Some(backfills) = backfills.as_mut().filter(|_| past.backfill.is_some()) {
                    backfills.push(name.clone());
                }
                past.gap.map_or(Ok(()), |gap| backfill::queue_gap(core, &name, gap))?;
            }
        }
        backfills.map_or(Ok(()), |mut names| backfill::run(core, &mut names))?;
        if replaying.is_empty() { Ok(()) } else { patterns::catch_up_with(core, &replaying) }
    }

    /// Changes a subscription's row, or removes it if `change` gives `None`, and puts that in force.
    fn edit_subscription(
        &self,
        name: &str,
        what: &str,
        change: impl FnOnce(Definition, &mut Draft<'_>) -> Result<Option<Definition>, Error>,
    ) -> Result<(), Error> {
        let mut draft = Draft::begin(&self.core)?;
        let old: Definition =
            draft.get(SUBSCRIPTIONS, &owned_key(name))?.ok_or_else(|| missing(name))?;
        match change(old.clone(), &mut draft)? {
            Some(new) => draft.put(SUBSCRIPTIONS, &owned_key(name), &new),
            None => remove(&mut draft, name, &old),
        }
        draft.write()?;
        refresh(&self.core, &[(name.into(), old.id)])?;
        tell(&self.core, name, old.id, what);
        Ok(())
    }

    pub fn delete_subscription(&self, name: &str) -> Result<(), Error> {
        self.edit_subscription(name, "removed", |_, _| Ok(None))
    }

    pub fn pause_subscription(&self, name: &str, paused: bool) -> Result<(), Error> {
        let what = if paused { "paused" } else { "resumed" };
        self.edit_subscription(name, what, |old, _| Ok(Some(Definition { paused, ..old })))
    }

    /// Makes each kept event that matches, from `from` on, pending again. For a pattern those are its
    /// firings, unless `from` is before it started. It then starts afresh there.
    pub fn rewind_subscription(&self, name: &str, from: &str) -> Result<(), Error> {
        let core = &*self.core;
        let known = stored(core, name)?.ok_or_else(|| missing(name))?;
        let Past { mut backfill, mut course, gap } =
            Past::of(core, from, &known.fields.selection()?)?;
        let started = known.course.as_ref().map_or(0, |course| course.sequence);
        if let Some(later) = course.take_if(|course| course.sequence >= started) {
            backfill = Some(later.sequence.max(known.since));
        }
        if backfill.is_none() && course.is_none() {
            return Ok(());
        }
        let mut backfills = backfill.map(|_| core.durables.backfills.lock());
        self.edit_subscription(name, "rewound", |mut new, draft| {
            if let Some(first) = backfill {
                let first = first.min(new.backfill.unwrap_or(u64::MAX));
                (new.backfill, new.since) = (Some(first), new.since.min(first));
            }
            if let Some((own, mut course)) = new.course.as_mut().zip(course) {
                course.number = draft.take_ids(COURSES, 1)?;
                (course.lineage, course.born_us) = (own.lineage, own.born_us);
                (*own, new.since) = (course, draft.sequence);
            }
            Ok(Some(new))
        })?;
        backfills.iter_mut().for_each(|names| names.push(name.into()));
        gap.map_or(Ok(()), |gap| backfill::queue_gap(core, name, gap))?;
        match backfills {
            Some(mut names) => backfill::run(core, &mut names),
            None => patterns::catch_up_with(core, &[known.id]),
        }
    }
}
