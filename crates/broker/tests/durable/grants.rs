//! Whatever a tenant asks for, by whichever way, and however its grants have changed meanwhile,
//! it gets nothing outside them. A plain model of the grants is the judge.

use crate::support::*;
use fastrand::Rng;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use tidings_broker::{
    Broker, Error, Nack, PublishOptions, Selection, Session, Start, StateOptions,
};
use tidings_event::{Event, EventBuf};

const TOPICS: [&str; 6] = ["x/a", "x/b", "y/a", "y/a/deep", "z", "users/acme"];
/// A grant's topic, and the topics above that it selects for the tenant `acme`.
const GRANTED: [(&str, &[&str]); 8] = [
    ("**", &TOPICS),
    ("x/**", &["x/a", "x/b"]),
    ("x/a", &["x/a"]),
    ("*/a", &["x/a", "y/a"]),
    ("y/**", &["y/a", "y/a/deep"]),
    ("**/deep", &["y/a/deep"]),
    ("z/**", &["z"]),
    ("users/$claims.tenant", &["users/acme"]),
];
type Test = fn(&Value) -> bool;
const FILTERS: [(&str, Test); 5] = [
    ("tenant = $claims.tenant", |body| body["tenant"] == "acme"),
    ("tenant != 'other' OR n < 5", |body| {
        body["tenant"] != "other" || body["n"].as_u64() < Some(5)
    }),
    ("n % 2 = 0", |body| body["n"].as_u64().is_some_and(|n| n % 2 == 0)),
    ("secret MATCHES '1'", |body| body["secret"].to_string().contains('1')),
    ("tenant = $claims.missing", |_| false),
];
/// What can be hidden, and where that takes a value from.
const HIDDEN: [(&str, &[&str]); 4] = [
    ("secret", &["/secret"]),
    ("cards.number", &["/cards/0/number"]),
    ("cards", &["/cards/0/number", "/cards"]),
    ("tenant", &["/tenant"]),
];
const ASKED: [&str; 7] = ["**", "x/**", "*/a", "y/a/deep", "z", "users/*", "$tidings/**"];
/// What a subscriber asks for, and a field that this reads.
const WHERE: [(&str, Option<&str>); 9] = [
    ("true", None),
    ("n >= 0", None),
    ("secret STARTS WITH 'S'", Some("/secret")),
    ("ANY cards (number STARTS WITH 'C')", Some("/cards/0/number")),
    ("(n >= 0) THEN (n >= 0) WITHIN 1h", None),
    ("(n >= 0) WITHOUT (n < 0) WITHIN 3s BY n", None),
    ("(n >= 0) FOR 0s BY secret", Some("/secret")),
    ("(n >= 0) FOR 2s BY @topic", None),
    ("CHANGED cards", Some("/cards/0/number")),
];

#[derive(Debug, Clone, Copy)]
struct Grant {
    topic: usize,
    filter: Option<usize>,
    hidden: Option<usize>,
}

impl Grant {
    fn random(rng: &mut Rng) -> Self {
        let (filter, hidden) = (rng.usize(..FILTERS.len()), rng.usize(..HIDDEN.len()));
        let (filter, hidden) = (rng.bool().then_some(filter), rng.bool().then_some(hidden));
        Self { topic: rng.usize(..GRANTED.len()), filter, hidden }
    }

    fn json(&self) -> Value {
        let (filter, hide) =
            (self.filter.map(|at| FILTERS[at].0), self.hidden.map(|at| [HIDDEN[at].0]));
        json!({"topic": GRANTED[self.topic].0, "where": filter, "hide": hide})
    }
}

#[derive(Default)]
struct Model {
    /// Those of the tenant's token, and of its role.
    grants: [Vec<Grant>; 2],
    /// By number, each event's topic and body.
    events: Vec<(&'static str, Value)>,
    states: BTreeMap<&'static str, usize>,
    /// How many events each way has shown.
    shown: BTreeMap<&'static str, usize>,
}

impl Model {
    /// The body of an event as the tenant may see it now.
    fn visible(&self, n: usize) -> Option<Value> {
        let (topic, body) = &self.events[n];
        let shows = |it: &&Grant| {
            GRANTED[it.topic].1.contains(topic) && it.filter.is_none_or(|at| FILTERS[at].1(body))
        };
        let showing: Vec<&Grant> = self.grants.iter().flatten().filter(shows).collect();
        let mut body = body.clone();
        for field in ["/secret", "/cards/0/number", "/cards", "/tenant"] {
            if showing.iter().all(|it| it.hidden.is_some_and(|at| HIDDEN[at].1.contains(&field))) {
                let (parent, key) = field.rsplit_once('/').unwrap();
                body.pointer_mut(parent).and_then(Value::as_object_mut).map(|it| it.remove(key));
            }
        }
        (!showing.is_empty()).then_some(body)
    }

    /// Checks every event in something that the tenant got, however deep. `read` is a field that it
    /// was chosen by. A pattern's causes may have been cut by grants that have since been widened.
    fn check(&mut self, way: &'static str, got: &Value, read: Option<&str>) {
        if got["topic"].as_str().is_some_and(|topic| topic.starts_with("out/")) {
            // A copy is an event of its own, and was checked when it was made.
        } else if let Some(n) = got["data"]["n"].as_u64() {
            let visible = self.visible(n as usize).unwrap_or_else(|| panic!("{way} gave {got}"));
            for field in ["/secret", "/cards/0/number", "/cards", "/tenant"] {
                let is_told = got["data"].pointer(field).is_some() || read == Some(field);
                assert!(
                    !is_told || visible.pointer(field).is_some(),
                    "{way} told of {field} in {got}"
                );
            }
            *self.shown.entry(way).or_default() += 1;
        } else if got["topic"]
            .as_str()
            .is_some_and(|it| it.starts_with("$tidings/") && it != "$tidings/gap")
            && got["type"] != "tidings.pattern"
        {
            assert_eq!(got["data"]["owner"], "tenant", "{way} gave {got}");
        } else {
            let members = got.as_object().into_iter().flat_map(|it| it.values());
            members
                .chain(got.as_array().into_iter().flatten())
                .for_each(|it| self.check(way, it, read));
        }
    }

    /// Checks words that the tenant got, for the secrets of events.
    fn check_words(&self, words: &str) {
        for n in 0..self.events.len() {
            let visible = self.visible(n).unwrap_or_default().to_string();
            for secret in [format!("S{n}S"), format!("C{n}C")] {
                assert!(!words.contains(&secret) || visible.contains(&secret), "{words}");
            }
        }
    }
}

struct Run {
    rig: Rig,
    rng: Rng,
    model: Model,
    token: String,
    /// The tenant's live subscriptions, each with the field that it reads.
    live: Vec<(Session, Option<&'static str>)>,
    /// How many of the copies on `out` have been checked.
    copies: usize,
}

/// A refusal is a fair answer, but no other fault is.
fn allowed<T>(outcome: Result<T, Error>) -> Option<T> {
    outcome
        .map_err(|error| {
            assert!(
                matches!(error, Error::Forbidden(_) | Error::NotFound(_) | Error::Conflict(_)),
                "{error}"
            )
        })
        .ok()
}

impl Run {
    fn new(seed: u64) -> Self {
        let (rig, rng) = (Rig::new(), Rng::with_seed(seed));
        rig.broker.put_role("shared", fields(json!({}))).unwrap();
        let mut run = Self {
            rig,
            rng,
            model: Model::default(),
            token: String::new(),
            live: Vec::new(),
            copies: 0,
        };
        run.change_grants(0, true);
        // Somebody else's subscriptions have the same names, and make notices too.
        run.rig.subscribe("s0", json!({"topic": "x/**"}));
        run
    }

    fn tenant(&self) -> Broker {
        self.rig.broker.sign_in_by_token(&self.token).unwrap().unwrap()
    }

    fn change_grants(&mut self, place: usize, is_new: bool) {
        let grants = &mut self.model.grants[place];
        grants.retain(|_| self.rng.u8(..3) > 0);
        grants.extend((0..self.rng.u8(..3)).map(|_| Grant::random(&mut self.rng)));
        let (broker, subscribe) =
            (&self.rig.broker, Value::from_iter(grants.iter().map(Grant::json)));
        let token = json!({"subscribe": subscribe, "publish": [{"topic": "out/**"}], "roles": ["shared"], "claims": {"tenant": "acme"}, "quotas": {"filter_cost": "unlimited"}});
        match (place, is_new) {
            (1, _) => {
                drop(broker.put_role("shared", fields(json!({"subscribe": subscribe}))).unwrap())
            }
            (_, false) => drop(broker.change_token("tenant", fields(token), None).unwrap()),
            (_, true) => {
                allowed(broker.revoke_token("tenant"));
                self.token =
                    broker.create_token("tenant", fields(token), None).unwrap().secret.unwrap();
            }
        }
    }

    fn publish(&mut self) {
        let (n, topic) = (self.model.events.len(), TOPICS[self.rng.usize(..TOPICS.len())]);
        let tenant = ["acme", "acme", "other"][self.rng.usize(..3)];
        let body = json!({"n": n, "tenant": tenant, "secret": format!("S{n}S"), "cards": [{"number": format!("C{n}C"), "kind": 1}]});
        let text = body.to_string();
        let mut event = EventBuf::from(Event::new(topic, text.as_bytes()));
        event.attributes.set_text("id", &format!("e{n}"));
        self.model.events.push((topic, body));
        if self.rng.u8(..3) == 0 {
            self.rig.answer(self.rig.broker.put_state(event, &StateOptions::default()));
            self.model.states.insert(topic, n);
        } else {
            self.rig.answer(
                self.rig
                    .broker
                    .publish(tidings_event::Batch::of(event.as_event()), PublishOptions::default()),
            );
        }
    }

    fn wish(&mut self) -> (&'static str, &'static str, Option<&'static str>) {
        let (filter, read) = WHERE[self.rng.usize(..WHERE.len())];
        (ASKED[self.rng.usize(..ASKED.len())], filter, read)
    }

    fn past(&self, topic: &str, filter: &str, start: Start) -> Option<Vec<Value>> {
        let (mut session, mut events) = (self.tenant().session(), Vec::new());
        allowed(session.read_past(
            0,
            Selection::default().with(Some(topic), Some(filter), None).unwrap(),
            start,
        ))?;
        while poll_once(session.ready()) != std::task::Poll::Ready(false) {
            self.rig.pass(0);
            events.extend(ready_events(&mut session));
        }
        Some(events)
    }

    /// A replay of everything is exactly what the model shows.
    fn replay_all(&mut self) {
        let events =
            self.past("**", "EXISTS n AND NOT (@topic STARTS WITH 'out/')", Start::Earliest);
        let got = Vec::from_iter(events.into_iter().flatten().map(|event| event["data"].clone()));
        assert_eq!(
            got,
            Vec::from_iter((0..self.model.events.len()).filter_map(|n| self.model.visible(n)))
        );
    }

    fn read_state(&mut self) {
        let (tenant, topic) = (self.tenant(), TOPICS[self.rng.usize(..TOPICS.len())]);
        let expected = self.model.states.get(topic).and_then(|n| self.model.visible(*n));
        let value = allowed(tenant.state(topic)).map(|state| jsons(&state.event).remove(0));
        assert_eq!(value.map(|event| event["data"].clone()), expected);
        let history = allowed(tenant.state_history(topic, 5)).map(|events| jsons(&events));
        self.model.check("history", &json!(history), None);
        self.model.check("from=state", &json!(self.past("**", "true", Start::State)), None);
        for field in ["n", "secret"] {
            let has_field = expected.as_ref().is_some_and(|value| !value[field].is_null());
            let [with, without] = ["", "NOT"].map(|not| {
                self.past("**", &format!("{not} EXISTS STATE('{topic}').{field}"), Start::Earliest)
            });
            let wrong = if has_field { &without } else { &with };
            assert_eq!(wrong.iter().flatten().count(), 0, "{topic} {field}");
            self.model.check("STATE()", &json!(with), None);
        }
    }

    fn use_durable(&mut self) {
        let (tenant, name) = (self.tenant(), format!("s{}", self.rng.u8(..4)));
        match self.rng.u8(..8) {
            0 | 1 => {
                let (topic, filter, _) = self.wish();
                let from = self.rng.bool().then_some("earliest");
                let to = (name == "s3").then_some("topic:out/copies");
                let all = json!({"topic": topic, "where": filter, "from": from, "to": to, "dead_letter": "out/dead", "ack_timeout": "2s", "max_deliveries": 2});
                allowed(
                    tenant.put_subscriptions(vec![(name, fields(all))]).map_err(|(_, error)| error),
                );
            }
            2 => drop(allowed(tenant.rewind_subscription(&name, "earliest"))),
            3 => {
                let id = format!("e{}", self.rng.usize(..=self.model.events.len()));
                if let Some(verdict) = allowed(tenant.why(&name, &id)) {
                    self.model.check("why", &json!([jsons(&verdict.event), verdict.keys]), None);
                    if jsons(&verdict.event)
                        .iter()
                        .all(|it| !it["topic"].as_str().unwrap().starts_with("out/"))
                    {
                        self.model
                            .check_words(&format!("{} {:?}", verdict.detail, verdict.explanation));
                    }
                }
            }
            4 => {
                // Few of the others have a pattern that can be firing.
                let firing = fields(json!({"where": "(n >= 0) FOR 0s BY @topic"}));
                let put = tenant.put_subscriptions(vec![("firing".into(), firing)]);
                allowed(put.map_err(|(_, error)| error));
                for name in [&name, "firing"] {
                    let alerts = allowed(tenant.alerts(name, None, 100)).map(|page| page.items);
                    self.model.check("alerts", &json!(alerts), None);
                }
                let standing = tenant.standing(&name, None).ok();
                self.model.check("standing", &json!(standing), None);
            }
            _ => {
                let pulled = allowed(self.rig.finish(tenant.pull(&name, 3, Default::default())));
                let events = pulled.map(|events| jsons(&events)).unwrap_or_default();
                self.model.check("pull", &json!(events), None);
                if !events.is_empty() && self.rng.bool() {
                    let how = Nack { delay: None, give_up: true };
                    self.rig.answer(tenant.give_back(&name, &receipts(&events), &how));
                }
            }
        }
    }

    fn step(mut self) -> Self {
        match self.rng.u8(..24) {
            0..=5 => self.publish(),
            6 | 7 => {
                let (place, is_new) = (self.rng.usize(..2), self.rng.u8(..4) == 0);
                self.change_grants(place, is_new);
            }
            8 => {
                let ((topic, filter, read), mut session) = (self.wish(), self.tenant().session());
                let selection = Selection::default().with(Some(topic), Some(filter), None).unwrap();
                let start = if self.rng.bool() { Start::Now } else { Start::Earliest };
                let started = allowed(self.rig.finish(session.subscribe(0, selection, start)));
                self.live.extend(started.map(|_| (session, read)));
            }
            9 => {
                let (topic, filter, read) = self.wish();
                self.model.check("replay", &json!(self.past(topic, filter, Start::Earliest)), read);
            }
            10 => self.replay_all(),
            11 => self.read_state(),
            12 => self.rig.pass(SECOND_US),
            // Some sessions are left unread while the grants change.
            13..=15 => {
                for (session, read) in &mut self.live {
                    self.model.check("live", &json!(ready_events(session)), *read);
                }
            }
            16 if self.rng.u8(..3) == 0 => {
                self.live.clear();
                self.rig = self.rig.restart();
            }
            _ => self.use_durable(),
        }
        self.rig.pass(1);
        let copies = self.rig.replay("out/**", "earliest");
        for mut copy in copies.iter().skip(self.copies).cloned() {
            assert_eq!(copy["publisher"], "tenant");
            let way = if copy["topic"] == "out/dead" { "dead letter" } else { "republishing" };
            copy["topic"] = copy.get("deadtopic").or(copy.get("republishedfrom")).cloned().unwrap();
            self.model.check(way, &copy, None);
        }
        self.copies = copies.len();
        self
    }
}

#[test]
fn nothing_that_a_tenant_gets_is_outside_its_grants() {
    let mut shown = BTreeMap::<&str, usize>::new();
    for seed in seeds(12) {
        eprintln!("seed {seed}");
        let run = (0..200).fold(Run::new(seed), |run, _| run.step());
        run.model.shown.iter().for_each(|(way, count)| *shown.entry(way).or_default() += count);
    }
    let ways = [
        "STATE()",
        "alerts",
        "dead letter",
        "from=state",
        "history",
        "live",
        "pull",
        "replay",
        "republishing",
        "standing",
        "why",
    ];
    assert_eq!(
        Vec::from_iter(shown.keys().copied()),
        ways,
        "some way never showed an event: {shown:?}"
    );
}
