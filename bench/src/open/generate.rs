//! The events and filters of `open`, from fixed seeds.
//!
//! For an event to match about five filters at any size, each filter must pass 5/N of events. So as
//! N grows, ranges, networks and circles shrink, and names are drawn from more keys. Events keep
//! their size and filters their forms.
//!
//! Most filters are a narrow condition and, before or after it, a broad one that half of events
//! pass. Two forms have no narrow condition, and are selective only as a whole. Every second filter
//! has no equality at all, not even a negated one.

use fastrand::Rng;
use std::f64::consts::PI;
use std::net::Ipv4Addr;
use std::ops::Range;

const EVENTS: usize = 20_000;
const EVENT_SEED: u64 = 3;
const FILTER_SEED: u64 = 4;
const MATCHES_PER_EVENT: f64 = 5.0;
/// With fewer filters, some would have to pass more than every event.
pub const SIZE_MIN: u32 = 500;

const MODELS: u32 = 50;
const AREAS: u32 = 10;
const MESSAGE_WORDS: u32 = 8;
const KM_PER_DEGREE: f64 = 111.195;

/// A numeric field, whose values are uniform over a range.
struct Measure(&'static str, Range<f64>);

const TEMPERATURE: Measure = Measure("reading.temperature", -20.0..60.0);
const PRESSURE: Measure = Measure("reading.pressure", 900.0..1100.0);
const VOLTAGE: Measure = Measure("reading.voltage", 200.0..260.0);
const HUMIDITY: Measure = Measure("reading.humidity", 0.0..100.0);
const BATTERY: Measure = Measure("device.battery", 0.0..100.0);
const LATENCY: Measure = Measure("request.latency_ms", 0.0..2000.0);
const PRICE: Measure = Measure("items.price", 0.0..1000.0);
const LATITUDE: Measure = Measure("position.lat", 40.0..55.0);
const LONGITUDE: Measure = Measure("position.lon", -5.0..25.0);

impl Measure {
    /// The value that `share` of events lie below.
    fn at(&self, share: f64) -> String {
        format!("{:.5}", self.1.start + share * self.width())
    }

    fn width(&self) -> f64 {
        self.1.end - self.1.start
    }
}

/// A kind of name. Each has words of its own.
#[derive(Clone, Copy)]
enum Name {
    Device,
    Model,
    User,
    Tag,
    Sku,
    Area,
    Project,
    Domain,
    Word,
}

struct Open {
    rng: Rng,
    /// The share of events that a narrow condition passes: twice that of a whole filter.
    narrow: f64,
}

pub fn events(size: u32) -> Vec<Vec<u8>> {
    let mut open = Open::new(size, EVENT_SEED);
    (0..EVENTS).map(|_| open.event().into_bytes()).collect()
}

pub fn filters(size: u32) -> Vec<String> {
    let mut open = Open::new(size, FILTER_SEED);
    let filter = |id| if id % 2 == 0 { open.without_equality() } else { open.with_equality() };
    (0..size).map(filter).collect()
}

impl Open {
    fn new(size: u32, seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), narrow: 2.0 * MATCHES_PER_EVENT / f64::from(size) }
    }

    /// A word of 6 to 10 letters, out of so many that a condition on it is narrow.
    fn name(&mut self, kind: Name) -> String {
        let keys = self.narrow.recip().round() as u32;
        let choices = match kind {
            Name::Model => MODELS,
            Name::Area => AREAS,
            Name::Project => keys / AREAS,
            Name::Device | Name::Domain => keys,
            // An event has two of each on average.
            Name::Tag | Name::Sku => keys * 2,
            // A filter lists three.
            Name::User => keys * 3,
            Name::Word => keys * MESSAGE_WORDS,
        };
        let mut letters = Rng::with_seed((kind as u64) << 32 | u64::from(self.rng.u32(..choices)));
        (0..letters.u8(6..=10)).map(|_| letters.lowercase()).collect()
    }

    fn value(&mut self, measure: &Measure) -> String {
        measure.at(self.rng.f64())
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.rng.usize(..choices.len())]
    }

    fn several(&mut self, count: u32, between: &str, one: fn(&mut Self) -> String) -> String {
        (0..count).map(|_| one(self)).collect::<Vec<_>>().join(between)
    }

    fn address(&mut self) -> u32 {
        10 << 24 | self.rng.u32(..1 << 24)
    }

    fn event(&mut self) -> String {
        let (tags, items) = (self.rng.u32(1..=3), self.rng.u32(1..=3));
        let item = |open: &mut Self| {
            let (sku, price) = (open.name(Name::Sku), open.value(&PRICE));
            format!(r#"{{"sku":"{sku}","price":{price},"quantity":{}}}"#, open.rng.u8(1..=10))
        };
        format!(
            concat!(
                r#"{{"id":"{:016x}","device":{{"id":"{}","model":"{}","battery":{}}},"#,
                r#""reading":{{"temperature":{},"pressure":{},"voltage":{},"humidity":{}}},"#,
                r#""position":{{"lat":{},"lon":{}}},"user":{{"id":"{}","plan":"{}"{}}},"#,
                r#""request":{{"method":"{}","ip":"{}","host":"node{}.{}.example","#,
                r#""path":"/{}/{}/{}.{}","latency_ms":{}}},"#,
                r#""message":"{}","tags":[{}{}],"items":[{}]{}}}"#,
            ),
            self.rng.u64(..),
            self.name(Name::Device),
            self.name(Name::Model),
            self.value(&BATTERY),
            self.value(&TEMPERATURE),
            self.value(&PRESSURE),
            self.value(&VOLTAGE),
            self.value(&HUMIDITY),
            self.value(&LATITUDE),
            self.value(&LONGITUDE),
            self.name(Name::User),
            self.pick(&["free", "trial", "team", "business"]),
            self.pick(&["", r#","team":null"#, r#","team":"sales""#, r#","team":"support""#]),
            self.pick(&["GET", "HEAD", "POST", "PUT"]),
            Ipv4Addr::from(self.address()),
            self.rng.u8(..),
            self.name(Name::Domain),
            self.name(Name::Area),
            self.name(Name::Project),
            self.rng.u32(..100_000),
            self.pick(&["json", "html"]),
            self.value(&LATENCY),
            self.several(MESSAGE_WORDS, " ", |open| open.name(Name::Word)),
            self.several(tags, ",", |open| format!(r#""{}""#, open.name(Name::Tag))),
            self.pick(&["", r#","test""#]),
            self.several(items, ",", item),
            self.pick(&["", r#","error":{"code":503,"retry":true}"#]),
        )
    }

    /// Between a half and one and a half times `share`, so that conditions differ in width.
    fn about(&mut self, share: f64) -> f64 {
        share * (0.5 + self.rng.f64())
    }

    fn range(&mut self, measure: &Measure, share: f64) -> String {
        let share = self.about(share);
        let low = self.rng.f64() * (1.0 - share);
        format!("{} BETWEEN {} AND {}", measure.0, measure.at(low), measure.at(low + share))
    }

    fn one_sided(&mut self, measure: &Measure, share: f64) -> String {
        let share = self.about(share);
        if self.rng.bool() {
            format!("{} < {}", measure.0, measure.at(share))
        } else {
            format!("{} >= {}", measure.0, measure.at(1.0 - share))
        }
    }

    fn outside(&mut self, measure: &Measure, share: f64) -> String {
        let (below, above) = (self.about(share / 2.0), self.about(share / 2.0));
        format!("{} NOT BETWEEN {} AND {}", measure.0, measure.at(below), measure.at(1.0 - above))
    }

    fn prefix(&mut self) -> String {
        let (area, project) = (self.name(Name::Area), self.name(Name::Project));
        format!("request.path STARTS WITH '/{area}/{project}/'")
    }

    fn substring(&mut self) -> String {
        format!("message CONTAINS '{}'", self.name(Name::Word))
    }

    /// Networks come only in powers of two, so this mixes the two sizes around the share wanted.
    fn network(&mut self) -> String {
        let wanted = self.narrow * f64::from(1 << 24);
        let smaller = wanted.log2().floor();
        let larger = self.rng.f64() < wanted / smaller.exp2() - 1.0;
        let host_bits = smaller as u32 + u32::from(larger);
        let network = Ipv4Addr::from(self.address() >> host_bits << host_bits);
        format!("request.ip IN CIDR '{network}/{}'", 32 - host_bits)
    }

    fn circle(&mut self) -> String {
        let middle = LATITUDE.1.start.midpoint(LATITUDE.1.end).to_radians();
        let area_km2 = LATITUDE.width() * LONGITUDE.width() * middle.cos() * KM_PER_DEGREE.powi(2);
        let radius_km = (self.about(self.narrow) * area_km2 / PI).sqrt();
        let (latitude, longitude) = (self.value(&LATITUDE), self.value(&LONGITUDE));
        format!("DISTANCE(position.lat, position.lon, {latitude}, {longitude}) < {radius_km:.2}km")
    }

    /// A condition with no equality that half of events pass.
    fn broad(&mut self) -> String {
        match self.rng.u8(..6) {
            0 => self.one_sided(&BATTERY, 0.5),
            1 => self.outside(&HUMIDITY, 0.5),
            2 => self.pick(&["NOT EXISTS error", "EXISTS error"]).to_owned(),
            3 => self.pick(&["user.team IS NULL", "user.team IS NOT NULL"]).to_owned(),
            4 => "request.path NOT LIKE '%.json'".to_owned(),
            _ => {
                format!("({} OR {})", self.one_sided(&BATTERY, 0.3), self.one_sided(&HUMIDITY, 0.3))
            }
        }
    }

    /// An equality, or its negation, that half of events pass.
    fn broad_equality(&mut self) -> String {
        let choices = [
            "user.plan NOT IN ('free', 'trial')",
            "request.method IN ('GET', 'HEAD')",
            "tags != 'test'",
        ];
        self.pick(&choices).to_owned()
    }

    fn both(&mut self, one: String, other: String) -> String {
        if self.rng.bool() { format!("{one} AND {other}") } else { format!("{other} AND {one}") }
    }

    fn without_equality(&mut self) -> String {
        let share = self.narrow;
        let narrow = match self.rng.u8(..11) {
            0 => self.range(&TEMPERATURE, share),
            1 => self.one_sided(&LATENCY, share),
            2 => self.outside(&VOLTAGE, share),
            3 => self.prefix(),
            4 => format!("request.host ENDS WITH '.{}.example'", self.name(Name::Domain)),
            5 => self.substring(),
            6 => self.network(),
            7 => self.circle(),
            // An event has two prices on average.
            8 => format!(
                "({} OR {})",
                self.range(&PRESSURE, share / 2.0),
                self.range(&PRICE, share / 4.0)
            ),
            9 => {
                let either = format!("({} OR {})", self.prefix(), self.substring());
                format!("{either} AND {}", self.one_sided(&LATENCY, 0.5))
            }
            _ => {
                let side = (share / 2.0).sqrt();
                let sides = (self.range(&TEMPERATURE, side), self.range(&PRESSURE, side));
                return self.both(sides.0, sides.1);
            }
        };
        let broad = self.broad();
        self.both(narrow, broad)
    }

    fn with_equality(&mut self) -> String {
        let narrow = match self.rng.u8(..6) {
            0 => format!("device.id = '{}'", self.name(Name::Device)),
            1 => {
                format!("user.id IN ('{}')", self.several(3, "', '", |open| open.name(Name::User)))
            }
            2 => format!("tags = '{}'", self.name(Name::Tag)),
            3 => {
                let (sku, least) = (self.name(Name::Sku), self.rng.u8(3..=7));
                return format!("ANY items (sku = '{sku}' AND quantity > {least})");
            }
            4 => {
                let (device, tag) = (self.name(Name::Device), self.name(Name::Tag));
                let either = format!("(device.id = '{device}' OR tags = '{tag}')");
                format!("{either} AND {}", self.one_sided(&LATENCY, 0.5))
            }
            _ => {
                let model = format!("device.model = '{}'", self.name(Name::Model));
                let range = self.range(&PRESSURE, self.narrow / 2.0 * f64::from(MODELS));
                return self.both(model, range);
            }
        };
        let broad = if self.rng.bool() { self.broad() } else { self.broad_equality() };
        self.both(narrow, broad)
    }
}
