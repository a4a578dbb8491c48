//! The texts that lists on one field name, and its first few prefixes, each with a bit.

use crate::key;
use crate::program::{Op, Reading, TEXT_BYTES_MAX, WORDS_MAX};
use foldhash::fast::RandomState;

#[derive(Debug, Default)]
pub(crate) struct Words {
    /// By bit.
    texts: Vec<Box<str>>,
    prints: Vec<[u64; 2]>,
    /// The words that are prefixes, each with its test.
    prefixes: Vec<(usize, Op)>,
}

/// No text has this print.
const NO_PRINT: [u64; 2] = [0, 1];
/// Each is tried on every event, so a field that has many leaves the rest to their own operations.
const PREFIXES_MAX: usize = 8;

/// All of a short text, and the hash of a longer one.
#[inline]
fn print(hasher: &RandomState, text: &str) -> [u64; 2] {
    match text.as_bytes() {
        // A short text's reading ends in `TEXT_END`, and so never in 0.
        long if long.len() >= TEXT_BYTES_MAX => [key::hash_text(hasher, long), 0],
        short => Reading::of_start(short).words,
    }
}

impl Words {
    pub fn set(&mut self, hasher: &RandomState, word: usize, text: &str, is_prefix: bool) {
        if word == self.texts.len() {
            self.texts.push(Box::default());
            self.prints.push(NO_PRINT);
        }
        self.texts[word] = text.into();
        self.prints[word] = if is_prefix { NO_PRINT } else { print(hasher, text) };
        self.prefixes.retain(|(other, _)| *other != word);
        if is_prefix {
            self.prefixes
                .push((word, Op::text(0, Reading::of_start(text.as_bytes()), text.len(), false)));
        }
    }

    pub fn has_room_for_prefix(&self) -> bool {
        self.prefixes.len() < PREFIXES_MAX
    }

    pub fn find_prefix(&self, text: &str) -> Option<usize> {
        self.prefixes.iter().map(|(word, _)| *word).find(|word| *self.texts[*word] == *text)
    }

    /// The bits of the prefixes that `text` starts with.
    #[inline(always)]
    pub fn prefixes_of(&self, text: &str) -> u64 {
        let start = Reading::of_start(text.as_bytes());
        self.prefixes
            .iter()
            .fold(0, |bits, (word, test)| bits | (u64::from(test.fits(start)) << word))
    }

    /// The word that `text` is, or [`WORDS_MAX`] if it is none.
    #[inline(always)]
    pub fn find(&self, hasher: &RandomState, text: &str) -> usize {
        let [first, second] = print(hasher, text);
        let is_like = |word: &[u64; 2]| u64::from((word[0] ^ first) | (word[1] ^ second) == 0);
        let mut alike = self.prints.iter().rfold(0, |bits, word| (bits << 1) | is_like(word));
        while text.len() >= TEXT_BYTES_MAX
            && alike != 0
            && *self.texts[alike.trailing_zeros() as usize] != *text
        {
            alike &= alike - 1;
        }
        (alike | (1 << WORDS_MAX)).trailing_zeros() as usize
    }

    pub fn listed(&self, bits: u64) -> impl Iterator<Item = &str> {
        self.texts
            .iter()
            .enumerate()
            .filter(move |(word, _)| bits >> word & 1 == 1)
            .map(|(_, text)| &**text)
    }
}
