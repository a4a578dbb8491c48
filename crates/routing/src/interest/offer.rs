//! What a broker may publish, and so which interests it needs to hear of.

use crate::limits::{OFFER_BYTES_MAX, OFFERED_MAX};
use crate::message::{Reader, Result, nonsense};
use tidings_event::TopicPattern;
use tidings_event::wire::{put_bytes, put_varint};
use tidings_filter::{Among, Constant, Expr};

/// The default is anything.
#[derive(Debug, Clone, Default)]
pub struct Offer {
    /// Prefixes, of which the longest counts, and whether only what is advertised is published there.
    /// The empty one is for all other topics.
    pub channels: Vec<(String, bool)>,
    /// An event on such a channel fits one of these, with one value in each field that it compares.
    pub advertised: Vec<(TopicPattern, Expr)>,
    /// It can run parts of others' patterns.
    pub runs_parts: bool,
    pub keeps_directory: bool,
}

fn below(prefix: &str) -> Option<TopicPattern> {
    TopicPattern::parse(&if prefix.is_empty() { "**".into() } else { format!("{prefix}/**") }).ok()
}

impl Offer {
    /// If it is too large it loses its filters, and if that is not enough, it is for anything.
    pub fn encode(&self) -> Vec<u8> {
        let with = |has_filters: bool| {
            let text = |(topic, filter): &(TopicPattern, Expr)| {
                let has_filter = has_filters && *filter != Expr::everything();
                (
                    topic.to_string(),
                    if has_filter { filter.widened().to_string() } else { String::new() },
                )
            };
            let mut advertised: Vec<_> = self.advertised.iter().map(text).collect();
            advertised.sort_unstable();
            advertised.dedup();
            let mut out = Vec::new();
            put_varint(&mut out, self.channels.len() as u64);
            for (prefix, is_closed) in &self.channels {
                put_bytes(&mut out, prefix.as_bytes());
                out.push((*is_closed).into());
            }
            put_varint(&mut out, advertised.len() as u64);
            advertised
                .iter()
                .flat_map(|it| [&it.0, &it.1])
                .for_each(|it| put_bytes(&mut out, it.as_bytes()));
            let count = advertised.len().max(self.channels.len());
            (count <= OFFERED_MAX && out.len() <= OFFER_BYTES_MAX).then_some(out)
        };
        let has_closed = self.channels.iter().any(|it| it.1);
        let out = has_closed.then(|| with(true).or_else(|| with(false))).flatten();
        let flags = u8::from(self.runs_parts) | u8::from(self.keeps_directory) << 1;
        out.unwrap_or(vec![0, 0]).into_iter().chain((flags > 0).then_some(flags)).collect()
    }

    /// One that can't be read is for anything.
    pub fn decode(bytes: &[u8]) -> Self {
        let read = |input: &mut Reader<'_>| -> Result<Self> {
            let mut offer = Self::default();
            for _ in 0..input.count("channels", OFFERED_MAX)? {
                offer.channels.push((input.text()?.into(), input.byte()? != 0));
            }
            for _ in 0..input.count("advertisements", OFFERED_MAX)? {
                let topic = TopicPattern::parse(input.text()?).map_err(|_| nonsense("a topic"))?;
                let filter =
                    tidings_filter::parse(input.text()?).unwrap_or_else(|_| Expr::everything());
                offer.advertised.push((topic, filter));
            }
            let flags = input.0.first().copied().unwrap_or(0);
            Ok(Self { runs_parts: flags & 1 != 0, keeps_directory: flags & 2 != 0, ..offer })
        };
        read(&mut Reader(bytes)).unwrap_or_default()
    }

    fn is_open_at(&self, topic: &str) -> bool {
        let is_above = |prefix: &str| {
            topic
                .strip_prefix(prefix)
                .is_some_and(|it| prefix.is_empty() || it.is_empty() || it.starts_with('/'))
        };
        let above = self.channels.iter().filter(|it| is_above(&it.0));
        above.max_by_key(|it| it.0.len()).is_none_or(|it| !it.1)
    }

    fn open_channels(&self) -> impl Iterator<Item = TopicPattern> {
        self.channels.iter().filter(|it| !it.1).filter_map(|it| below(&it.0))
    }

    /// All that it has is on one of these.
    pub(super) fn topics(&self) -> Vec<TopicPattern> {
        match self.is_open_at("") {
            true => vec![TopicPattern::everything()],
            false => {
                self.open_channels().chain(self.advertised.iter().map(|it| it.0.clone())).collect()
            }
        }
    }

    pub fn may_meet(&self, topics: &TopicPattern, wanted: &Expr) -> bool {
        let is_advertised = |is_on: &dyn Fn(&TopicPattern) -> bool| {
            self.advertised
                .iter()
                .any(|(topic, filter)| is_on(topic) && Among::Declared(filter).may_match(&[wanted]))
        };
        let may_be_on = |named: &Constant| match named {
            Constant::Text(topic) => {
                topics.matches(topic)
                    && (self.is_open_at(topic) || is_advertised(&|it| it.matches(topic)))
            }
            _ => true,
        };
        // The steps of a pattern mostly name their topics.
        let mut named = wanted.conditions().iter().filter_map(Expr::attribute_values);
        named.all(|(name, values)| name != "topic" || values.iter().any(may_be_on))
            && (self.is_open_at(topics.fixed_prefix().0)
                || is_advertised(&|it| it.overlaps(topics))
                || self.open_channels().any(|open| open.overlaps(topics)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offer_that_is_too_large_is_for_more() {
        let (all, other) = (Expr::everything(), tidings_filter::parse("n = 0").unwrap());
        let of = |count, bytes| {
            let filter =
                tidings_filter::parse(&format!("n = 1 AND s = '{}'", "x".repeat(bytes))).unwrap();
            let advertised =
                (0..count).map(|it| (below(&format!("t{it}")).unwrap(), filter.clone())).collect();
            let offer =
                Offer { channels: vec![(String::new(), true)], advertised, ..Offer::default() };
            let offer = Offer::decode(&offer.encode());
            (
                offer.may_meet(&below("t0").unwrap(), &other),
                offer.may_meet(&below("u").unwrap(), &all),
            )
        };
        assert_eq!(of(OFFERED_MAX, 1), (false, false));
        assert_eq!(of(OFFERED_MAX, 1024), (true, false));
        assert_eq!(of(OFFERED_MAX + 1, 1), (true, true));
    }

    #[test]
    fn an_interest_goes_only_where_it_could_be_met() {
        let (topic, filter) =
            (|it| TopicPattern::parse(it).unwrap(), |it| tidings_filter::parse(it).unwrap());
        let channels = vec![("shop".into(), true), ("shop/free".into(), false)];
        let offer = Offer {
            channels,
            advertised: vec![(topic("shop/orders"), filter("region = 'eu'"))],
            runs_parts: true,
            keeps_directory: false,
        };
        let offer = Offer::decode(&offer.encode());
        assert!(offer.runs_parts);
        for (on, text, is_met) in [
            ("shop/orders", "total > 5", true),
            ("shop/orders", "region = 'us'", false),
            ("shop/stock/*", "", false),
            ("shop/*/x", "region = 'us'", true),
            ("shopping", "", true),
            ("**", "@topic = 'shop/stock'", false),
            ("**", "@topic IN ('shop/stock', 'shop/orders')", true),
            ("**", "@topic = 'shop/orders' AND region = 'us'", false),
            ("*/orders", "region = 'us'", true),
        ] {
            assert_eq!(offer.may_meet(&topic(on), &filter(text)), is_met, "{on} {text}");
        }
    }
}
