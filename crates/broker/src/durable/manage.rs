//! Making, changing and removing durable subscriptions. All of this blocks.

use super::fields::Definition;
use super::grants::stop_patterns;
use super::queue::stored_progress;
use super::{SubscriptionFields, backfill, missing, refresh, stored};
use crate::access::gate::Gated;
use crate::access::{Charge, GrantFields, Quota, Verb};
use crate::catalogue::check_name;
use crate::draft::Draft;
use crate::gap::Gap;
use crate::limits::{DURABLES_MAX, PUT_TOGETHER_MAX};
use crate::patterns::{self, Course};
use crate::publish::Sender;
use crate::tables::{Owned, SUBSCRIPTIONS};
use crate::timers::{Kind, Timer};
use crate::{Broker, Core, Error, Selection, Start, notice, units};
use hashbrown::HashSet;
use serde_json::json;
use tidings_event::Invalid;

pub(super) const COURSES: &str = "courses";

fn lease_timer(name: &Owned, due_us: i64) -> Timer {
    Timer::lease(Kind::SubscriptionLease, name.clone(), due_us)
}

fn tell(core: &Core, name: &Owned, id: u64, what: &str) {
    let (topic, kind) =
        (format!("$tidings/subscriptions/{}", name.name()), format!("tidings.subscription.{what}"));
    let sender = Sender { producer: Some(id), ..Sender::default() };
    notice::offer(core, &topic, &kind, sender, || name.sign(json!({"subscription": name.name()})));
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
    /// Those of its gate, and its cost, unless it is the operator's.
    grants: Vec<GrantFields>,
    cost: u64,
}

fn check(broker: &Broker, name: &str, fields: &mut SubscriptionFields) -> Result<Checked, Error> {
    let owner = broker.principal()?;
    check_name(name)?;
    broker.check_length(fields.filter.as_deref())?;
    let (Gated { selection, grants, refusal }, rules) = (fields.gated(owner)?, fields.rules()?);
    refusal.map_or(Ok(()), Err)?;
    for topic in rules.to.iter().chain(&rules.dead_letter) {
        owner.check_topic(Verb::Publish, topic)?;
    }
    let past =
        fields.from.take().map(|from| Past::of(&broker.core, &from, &selection)).transpose()?;
    let (past, has_pattern) = (past.unwrap_or_default(), selection.rule().is_some());
    let cost = if owner.owner().is_empty() { 0 } else { selection.cost() };
    let grants = if has_pattern { grants } else { Vec::new() };
    Ok(Checked { past, lease_us: rules.lease_us, has_pattern, grants, cost })
}

fn remove(draft: &mut Draft<'_>, name: &Owned, definition: &Definition) {
    definition.lease_due_us.iter().for_each(|due_us| lease_timer(name, *due_us).clear(draft));
    draft.delete(SUBSCRIPTIONS, name.key());
}

/// Removes a subscription whose lease has run out, and gives its name and id for [`refresh`]. If it
/// has been in use meanwhile, this sets its timer anew.
pub(crate) fn lapse(draft: &mut Draft<'_>, name: &Owned) -> Result<Option<(Owned, u64)>, Error> {
    let core = draft.transaction.core;
    let Some(mut definition) = draft.get::<Definition>(SUBSCRIPTIONS, name.key())? else {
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
        draft.put(SUBSCRIPTIONS, name.key(), &definition);
        return Ok(None);
    }
    remove(draft, name, &definition);
    tell(core, name, definition.id, "lapsed");
    Ok(Some((name.clone(), definition.id)))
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
        let whole = |error| (None, error);
        let owner = self.owning("have durable subscriptions").map_err(whole)?;
        owner.check_amount(Quota::Subscriptions, all.len() as u64).map_err(whole)?;
        let (mut names, mut checked, mut cost) = (HashSet::new(), Vec::new(), 0);
        for (place, (name, fields)) in all.iter_mut().enumerate() {
            let one = check(self, name, fields).map_err(|error| (Some(place), error))?;
            cost += one.cost;
            owner.check_amount(Quota::FilterCost, cost).map_err(whole)?;
            checked.push(one);
            if !names.insert(&**name) {
                let detail = format!("the name {} is given twice; keep one", units::quoted(name));
                return Err((Some(place), Error::Request(detail)));
            }
        }
        drop(names);
        let all = all.into_iter().map(|(name, fields)| (Owned::new(owner.owner(), &name), fields));
        self.put_checked(all.collect(), &checked).map_err(whole)
    }

    /// Finds room in the caller's quotas for what these subscriptions add, and ends those of their
    /// patterns that have run under grants which the caller lacks.
    fn make_way(
        &self,
        all: &[(Owned, SubscriptionFields)],
        checked: &[Checked],
    ) -> Result<Charge, Error> {
        let (core, owner) = (&*self.core, self.principal()?);
        let (mut count, mut cost) = (0, checked.iter().map(|one| one.cost).sum::<u64>());
        for (name, _) in all {
            match stored(core, name)? {
                Some(old) => {
                    cost = cost.saturating_sub(core.durables.directory.lock().cost_of(old.id))
                }
                None => count += 1,
            }
        }
        if count > 0 {
            self.check_backlog()?;
        }
        let room = owner.charge(count, cost)?;
        stop_patterns(core, all.iter().map(|(name, _)| name), |_| &**owner).map(|()| room)
    }

    fn put_checked(
        &self,
        all: Vec<(Owned, SubscriptionFields)>,
        checked: &[Checked],
    ) -> Result<(), Error> {
        let core = &*self.core;
        let has_past = checked.iter().any(|one| one.past.backfill.is_some());
        let mut backfills = has_past.then(|| core.durables.backfills.lock());
        // From here the caller's grants stay as they were checked, until these are in force.
        let is_tenant = !self.owner()?.is_empty();
        let steady = is_tenant.then(|| core.access.changing.read());
        let (owner, room) =
            (self.principal()?, is_tenant.then(|| self.make_way(&all, checked)).transpose()?);
        let mut draft = Draft::begin(core)?;
        let mut ids = draft.take_ids("subscriptions", all.len() as u64)?..;
        let patterns = checked.iter().filter(|one| one.has_pattern).count();
        let mut courses = draft.take_ids(COURSES, patterns as u64)?..;
        let (mut changed, mut are_new) = (Vec::new(), Vec::new());
        for ((name, fields), Checked { past, lease_us, has_pattern, grants, .. }) in
            all.into_iter().zip(checked)
        {
            let old: Option<Definition> = draft.get(SUBSCRIPTIONS, name.key())?;
            are_new.push(old.is_none());
            let mut course = |past: Option<&Course>| {
                let course =
                    past.cloned().unwrap_or(Course::present(draft.sequence, draft.now_us()));
                course.numbered(has_pattern.then(|| courses.next()).flatten())
            };
            let mut definition = match old {
                Some(old)
                    if old.fields.selects_as(&fields) && old.course.is_some() == *has_pattern =>
                {
                    Definition { fields, ..old }
                }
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
            definition.owner = owner.stored();
            definition.regrant(owner, *has_pattern, grants, draft.sequence);
            definition
                .lease_due_us
                .iter()
                .for_each(|due_us| lease_timer(&name, *due_us).clear(&mut draft));
            definition.lease_due_us = lease_us.map(|lease_us| draft.now_us() + lease_us);
            definition
                .lease_due_us
                .iter()
                .for_each(|due_us| lease_timer(&name, *due_us).set(&mut draft));
            draft.put(SUBSCRIPTIONS, name.key(), &definition);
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
        drop((steady, room));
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
        name: &Owned,
        what: &str,
        change: impl FnOnce(Definition, &mut Draft<'_>) -> Result<Option<Definition>, Error>,
    ) -> Result<(), Error> {
        let mut draft = Draft::begin(&self.core)?;
        let old: Definition = draft.get(SUBSCRIPTIONS, name.key())?.ok_or_else(|| missing(name))?;
        match change(old.clone(), &mut draft)? {
            Some(new) => draft.put(SUBSCRIPTIONS, name.key(), &new),
            None => remove(&mut draft, name, &old),
        }
        if self.owner()? != self.principal()?.owner() {
            self.audit(
                &mut draft,
                &format!("subscription.{what}"),
                name.sign(json!({"name": name.name()})),
            );
        }
        draft.write()?;
        refresh(&self.core, &[(name.clone(), old.id)])?;
        tell(&self.core, name, old.id, what);
        Ok(())
    }

    pub fn delete_subscription(&self, name: &str) -> Result<(), Error> {
        self.edit_subscription(&self.owned(name)?, "removed", |_, _| Ok(None))
    }

    pub fn pause_subscription(&self, name: &str, paused: bool) -> Result<(), Error> {
        let what = if paused { "paused" } else { "resumed" };
        self.edit_subscription(&self.owned(name)?, what, |old, _| {
            Ok(Some(Definition { paused, ..old }))
        })
    }

    /// Makes each kept event that matches, from `from` on, pending again. For a pattern those are its
    /// firings, unless `from` is before it started. It then starts afresh there.
    pub fn rewind_subscription(&self, name: &str, from: &str) -> Result<(), Error> {
        let (core, name) = (&*self.core, &self.owned(name)?);
        let known = stored(core, name)?.ok_or_else(|| missing(name))?;
        super::check_reader(self.principal()?, name, &known.grants)?;
        self.check_backlog()?;
        let Past { mut backfill, mut course, gap } =
            Past::of(core, from, &known.gated(core)?.selection)?;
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
        backfills.iter_mut().for_each(|names| names.push(name.clone()));
        gap.map_or(Ok(()), |gap| backfill::queue_gap(core, name, gap))?;
        match backfills {
            Some(mut names) => backfill::run(core, &mut names),
            None => patterns::catch_up_with(core, &[known.id]),
        }
    }
}
