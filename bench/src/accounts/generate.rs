//! The events and subscriptions of `accounts`, from fixed seeds.
//!
//! An event is flat, with 12 fields in about 340 bytes. A subscription is `account = X` and one to
//! three of five other conditions, each of which a fifth to a quarter of events meet. Accounts are
//! Zipf over as many keys as there are subscriptions, in events and subscriptions alike.
//!
//! Both are first made as plain numbers. Brute force works on those, and so shares no parser and no
//! comparison with any engine.

use crate::portable::{Field, Filter, Kind, Test};
use fastrand::Rng;
use std::iter::repeat_with;

const EVENTS: usize = 20_000;
const EVENT_SEED: u64 = 1;
const SUBSCRIPTION_SEED: u64 = 6;
const PRICE_CENTS: u32 = 100_000;
const QUANTITY_MAX: u32 = 100;
const PREFIXES: [&str; 5] =
    ["/shop/books/", "/shop/garden/", "/api/v2/orders/", "/api/v2/returns/", "/partners/"];
const REGIONS: [&str; 12] = [
    "us-east-1",
    "us-east-2",
    "us-west-1",
    "us-west-2",
    "eu-west-1",
    "eu-west-2",
    "eu-north-1",
    "eu-central-1",
    "ap-south-1",
    "ap-northeast-1",
    "sa-east-1",
    "af-south-1",
];
const STATUSES: [&str; 6] = ["created", "paid", "packed", "shipped", "delivered", "refunded"];

/// The fields that subscriptions test, in the order in which [`Subscription::filter`] numbers them.
pub fn fields() -> Vec<Field> {
    let fields = [
        ("account", Kind::Text),
        ("price", Kind::Decimal),
        ("quantity", Kind::Integer),
        ("path", Kind::Path),
        ("region", Kind::Text),
        ("status", Kind::Text),
    ];
    fields.map(|(key, kind)| Field { keys: vec![key.to_owned()], kind }).into()
}

/// What subscriptions test of an event. Texts are indexes into the lists above.
#[derive(Debug, Clone, Copy)]
pub struct Facts {
    pub account: u32,
    price_cents: u32,
    quantity: u32,
    prefix: u8,
    region: u8,
    status: u8,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Subscription {
    pub account: u32,
    price_cents: Option<(u32, u32)>,
    quantity_min: Option<u32>,
    prefix: Option<u8>,
    /// A bit for each member of the set, or none if there is no such condition.
    regions: u16,
    statuses: u16,
}

#[derive(Debug)]
pub struct Accounts {
    /// For each account, the weight of it and of all hotter ones.
    cumulative: Vec<f64>,
}

impl Accounts {
    pub fn new(size: u32) -> Self {
        let exponent = if size <= 1_000 { 0.95 } else { 0.7 };
        let cumulative = (1..=size).scan(0.0, |sum, rank| {
            *sum += f64::from(rank).powf(-exponent);
            Some(*sum)
        });
        Self { cumulative: cumulative.collect() }
    }

    fn account(&self, rng: &mut Rng) -> u32 {
        let drawn = rng.f64() * self.cumulative[self.cumulative.len() - 1];
        self.cumulative.partition_point(|sum| *sum < drawn) as u32
    }

    pub fn events(&self) -> (Vec<Facts>, Vec<Vec<u8>>) {
        let rng = &mut Rng::with_seed(EVENT_SEED);
        let event = |_| {
            let facts = Facts {
                account: self.account(rng),
                price_cents: rng.u32(..PRICE_CENTS),
                quantity: rng.u32(1..=QUANTITY_MAX),
                prefix: rng.u8(..PREFIXES.len() as u8),
                region: rng.u8(..REGIONS.len() as u8),
                status: rng.u8(..STATUSES.len() as u8),
            };
            (facts, facts.json(rng))
        };
        (0..EVENTS).map(event).unzip()
    }

    /// The same endless series at each call.
    pub fn subscriptions(&self) -> impl Iterator<Item = Subscription> {
        let mut rng = Rng::with_seed(SUBSCRIPTION_SEED);
        repeat_with(move || self.subscription(&mut rng))
    }

    fn subscription(&self, rng: &mut Rng) -> Subscription {
        let mut new = Subscription { account: self.account(rng), ..Subscription::default() };
        let conditions = subset(5, rng.u32(1..=3), rng);
        let has = |condition: u16| conditions >> condition & 1 == 1;
        if has(0) {
            let width = rng.u32(PRICE_CENTS / 10..PRICE_CENTS * 3 / 10);
            let low = rng.u32(..PRICE_CENTS - width);
            new.price_cents = Some((low, low + width));
        }
        if has(1) {
            new.quantity_min = Some(rng.u32(QUANTITY_MAX * 6 / 10..=QUANTITY_MAX));
        }
        if has(2) {
            new.prefix = Some(rng.u8(..PREFIXES.len() as u8));
        }
        if has(3) {
            new.regions = subset(REGIONS.len(), rng.u32(2..=4), rng);
        }
        if has(4) {
            new.statuses = subset(STATUSES.len(), rng.u32(1..=2), rng);
        }
        new
    }
}

/// `members` bits among the lowest `choices`.
fn subset(choices: usize, members: u32, rng: &mut Rng) -> u16 {
    let mut bits = 0u16;
    while bits.count_ones() < members {
        bits |= 1 << rng.u8(..choices as u8);
    }
    bits
}

/// Scrambled one to one, so that a name says nothing of how hot its account is.
fn account_name(account: u32) -> String {
    format!("acct-{:08x}", account.wrapping_mul(0x9E37_79B1))
}

impl Facts {
    fn json(&self, rng: &mut Rng) -> Vec<u8> {
        let json = format!(
            concat!(
                r#"{{"id":"{:032x}","time":"2026-03-14T{:02}:{:02}:{:02}.{:03}Z","#,
                r#""type":"com.example.order.updated","account":"{}","region":"{}","#,
                r#""status":"{}","price":{}.{:02},"quantity":{},"path":"{}items/{}","#,
                r#""currency":"EUR","gift":{},"agent":"Mozilla/5.0 (X11; Linux x86_64) Gecko/20100101 Firefox/{}.0"}}"#,
            ),
            rng.u128(..),
            rng.u8(..24),
            rng.u8(..60),
            rng.u8(..60),
            rng.u16(..1000),
            account_name(self.account),
            REGIONS[usize::from(self.region)],
            STATUSES[usize::from(self.status)],
            self.price_cents / 100,
            self.price_cents % 100,
            self.quantity,
            PREFIXES[usize::from(self.prefix)],
            rng.u32(..1_000_000),
            rng.bool(),
            rng.u8(120..150),
        );
        json.into_bytes()
    }

    /// The subscriptions that match, found by trying every one.
    pub fn brute_force(&self, subscriptions: &[Subscription]) -> Vec<u32> {
        let numbered = subscriptions.iter().zip(0..);
        numbered.filter(|(subscription, _)| subscription.matches(self)).map(|(_, id)| id).collect()
    }
}

impl Subscription {
    fn matches(&self, event: &Facts) -> bool {
        let among = |set: u16, member: u8| set == 0 || set >> member & 1 == 1;
        self.account == event.account
            && self.price_cents.is_none_or(|(low, high)| (low..=high).contains(&event.price_cents))
            && self.quantity_min.is_none_or(|least| event.quantity >= least)
            && self.prefix.is_none_or(|prefix| prefix == event.prefix)
            && among(self.regions, event.region)
            && among(self.statuses, event.status)
    }

    pub fn account(&self) -> String {
        account_name(self.account)
    }

    pub fn price(&self) -> Option<(f64, f64)> {
        self.price_cents.map(|(low, high)| (f64::from(low) / 100.0, f64::from(high) / 100.0))
    }

    pub fn quantity_min(&self) -> Option<u32> {
        self.quantity_min
    }

    pub fn prefix(&self) -> Option<&'static str> {
        self.prefix.map(|prefix| PREFIXES[usize::from(prefix)])
    }

    pub fn regions(&self) -> impl Iterator<Item = &'static str> {
        members(self.regions, &REGIONS)
    }

    pub fn statuses(&self) -> impl Iterator<Item = &'static str> {
        members(self.statuses, &STATUSES)
    }

    pub fn filter(self) -> Filter {
        let set = |texts: Vec<String>| (!texts.is_empty()).then_some(Test::OneOf(texts));
        let tests = [
            set(vec![self.account()]),
            self.price().map(|(low, high)| Test::Between(low, high)),
            self.quantity_min.map(|least| Test::AtLeast(least.into())),
            self.prefix().map(|prefix| Test::Prefix(prefix.to_owned())),
            set(self.regions().map(String::from).collect()),
            set(self.statuses().map(String::from).collect()),
        ];
        tests.into_iter().enumerate().filter_map(|(field, test)| Some((field, test?))).collect()
    }
}

fn members(set: u16, names: &'static [&'static str]) -> impl Iterator<Item = &'static str> {
    names.iter().enumerate().filter(move |(bit, _)| set >> bit & 1 == 1).map(|(_, name)| *name)
}
