//! The gist of a segment's events: enough to tell, mostly, when none of them passes a [`Sieve`].
//!
//! Topics, ids and other attributes each have a Bloom filter of their own, so that a flood of one
//! doesn't blur the others. The ids of stamps are ranges of numbers.

use super::{take_list, take_varints};
use crate::Sieve;
use std::ops::RangeInclusive;
use tidings_event::Batch;
use tidings_event::wire::{put_bytes, put_varint, take_bytes, take_text};

/// Deeper levels of a topic are not noted.
const LEVELS_MAX: usize = 8;
/// With more prefixes than this, any id might be a stamp's.
const STAMPS_MAX: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Gist {
    topics: Bloom,
    ids: Bloom,
    attributes: Bloom,
    stamps: Vec<(String, RangeInclusive<u64>)>,
    last_topic: String,
}

impl Gist {
    pub fn new(segment_bytes: u64) -> Self {
        let bloom = |share: u64| Bloom::new((segment_bytes / share / 8).clamp(8, 1 << 15) as usize);
        Self { topics: bloom(2048), ids: bloom(256), attributes: bloom(512), ..Self::default() }
    }

    pub fn add(&mut self, batch: &Batch, id_prefix: &str, number: u64) {
        for event in batch.iter() {
            if event.topic != self.last_topic {
                prefix_keys(event.topic).for_each(|key| self.topics.add(key));
                event.topic.clone_into(&mut self.last_topic);
            }
            for attribute in event.attributes.iter() {
                let bloom =
                    if attribute.name == "id" { &mut self.ids } else { &mut self.attributes };
                bloom.add(attribute_key(attribute.name, attribute.value));
            }
        }
        let last = number.checked_add((batch.len() as u64).saturating_sub(1));
        let (first, last) = last.map_or((0, u64::MAX), |last| (number, last));
        if let Some((_, numbers)) = self.stamps.iter_mut().rfind(|(known, _)| known == id_prefix) {
            *numbers = first.min(*numbers.start())..=last.max(*numbers.end());
        } else if self.stamps.len() <= STAMPS_MAX {
            self.stamps.push((id_prefix.into(), first..=last));
        }
    }

    /// Gives up the memory that it did not need. Nothing is added after this.
    pub fn shrink(&mut self) {
        [&mut self.topics, &mut self.ids, &mut self.attributes].into_iter().for_each(Bloom::shrink);
    }

    pub fn may_pass(&self, sieve: &Sieve) -> bool {
        let prefix = sieve.topic_prefix.as_deref().unwrap_or_default().trim_end_matches('/');
        let may_have = |name: &str, value: &str| match name {
            "id" => self.ids.may_have(attribute_key(name, value)) || self.may_have_stamp(value),
            _ => self.attributes.may_have(attribute_key(name, value)),
        };
        (prefix.is_empty() || prefix_keys(prefix).all(|key| self.topics.may_have(key)))
            && (sieve.attributes.iter())
                .all(|(name, values)| values.iter().any(|value| may_have(name, value)))
    }

    fn may_have_stamp(&self, id: &str) -> bool {
        self.stamps.len() > STAMPS_MAX
            || self.stamps.iter().any(|(prefix, numbers)| {
                let number = id.strip_prefix(prefix).and_then(|number| number.parse().ok());
                number.is_some_and(|number| numbers.contains(&number))
            })
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        for bloom in [&self.topics, &self.ids, &self.attributes] {
            put_varint(out, bloom.words.len() as u64 * 8);
            out.extend(bloom.words.iter().flat_map(|word| word.to_le_bytes()));
        }
        put_varint(out, self.stamps.len() as u64);
        for (prefix, numbers) in &self.stamps {
            put_bytes(out, prefix.as_bytes());
            super::put_varints(out, [*numbers.start(), *numbers.end()]);
        }
    }

    pub fn take(input: &mut &[u8]) -> Option<Self> {
        let (topics, ids, attributes) =
            (Bloom::take(input)?, Bloom::take(input)?, Bloom::take(input)?);
        let stamps = take_list(input, |input| {
            let prefix = take_text(input)?.into();
            take_varints(input).map(|[first, last]| (prefix, first..=last))
        })?;
        Some(Self { topics, ids, attributes, stamps, last_topic: String::new() })
    }
}

/// This is stored, so it must never change.
fn hash(seed: u64, bytes: &[u8]) -> u64 {
    let mix = |state: u64, word: u64| {
        let product = u128::from(state ^ word) * 0x9E37_79B9_7F4A_7C15;
        product as u64 ^ (product >> 64) as u64
    };
    let (words, rest) = bytes.as_chunks();
    let state = mix(seed, !(bytes.len() as u64));
    let state = words.iter().fold(state, |state, word| mix(state, u64::from_le_bytes(*word)));
    mix(mix(state, rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte))), 0)
}

fn attribute_key(name: &str, value: &str) -> u64 {
    hash(hash(0, name.as_bytes()), value.as_bytes())
}

fn prefix_keys(topic: &str) -> impl Iterator<Item = u64> {
    topic.as_bytes().split(|&byte| byte == b'/').take(LEVELS_MAX).scan(0, |key, level| {
        *key = hash(*key, level);
        Some(*key)
    })
}

/// A key sets three bits of one word, so it costs one look at memory.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Bloom {
    /// None until a key is added, and then a power of two.
    words: Vec<u64>,
    words_wanted: usize,
}

impl Bloom {
    fn new(words: usize) -> Self {
        Self { words: Vec::new(), words_wanted: words }
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let (words, _) = take_bytes(input)?.as_chunks();
        let words = words.iter().copied().map(u64::from_le_bytes).collect();
        Some(Self { words, words_wanted: 0 })
    }

    fn place(&self, key: u64) -> (usize, u64) {
        let bits = 1 << (key >> 58) | 1 << (key >> 52 & 63) | 1 << (key >> 46 & 63);
        (key as usize & self.words.len().wrapping_sub(1), bits)
    }

    fn add(&mut self, key: u64) {
        if self.words.is_empty() {
            self.words = vec![0; self.words_wanted.next_power_of_two()];
        }
        let (word, bits) = self.place(key);
        self.words[word] |= bits;
    }

    fn may_have(&self, key: u64) -> bool {
        let (word, bits) = self.place(key);
        self.words.get(word).is_some_and(|word| word & bits == bits)
    }

    /// Folds it in half for as long as that leaves at most an eighth of the bits set.
    fn shrink(&mut self) {
        let set: usize = self.words.iter().map(|word| word.count_ones() as usize).sum();
        while self.words.len() > 1 && set * 16 <= self.words.len() * 64 {
            let upper = self.words.split_off(self.words.len() / 2);
            self.words.iter_mut().zip(upper).for_each(|(word, upper)| *word |= upper);
        }
        self.words.shrink_to_fit();
    }
}
