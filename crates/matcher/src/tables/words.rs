//! The texts that lists on one field name, each with a bit.

use crate::key;
use crate::program::{Reading, TEXT_BYTES_MAX, WORDS_MAX};
use foldhash::fast::RandomState;

#[derive(Debug, Default)]
pub(crate) struct Words {
    /// By bit.
    texts: Vec<Box<str>>,
    prints: Vec<[u64; 2]>,
}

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
    pub fn set(&mut self, hasher: &RandomState, word: usize, text: &str) {
        if word == self.texts.len() {
            self.texts.push(Box::default());
            self.prints.push([0, 0]);
        }
        (self.texts[word], self.prints[word]) = (text.into(), print(hasher, text));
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
