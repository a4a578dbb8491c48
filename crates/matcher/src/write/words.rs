//! Giving each text that lists on a field name a bit. A whole list is then one operation.

use super::Editor;
use crate::program::WORDS_MAX;
use crate::tables::Edit;
use tidings_filter::Constant;

/// A longer list would use up the field's words, and is looked up instead.
const LISTED_MAX: usize = 16;

impl Editor<'_> {
    /// The bits for a list, unless it has anything but texts or the field has too many.
    pub(super) fn acquire_words(&mut self, field: u32, list: &[Constant]) -> Option<u64> {
        let mut bits = 0;
        for constant in list {
            let word = match constant {
                Constant::Text(text) if list.len() <= LISTED_MAX => {
                    self.acquire_word(field, text, false)
                }
                _ => None,
            };
            let Some(word) = word else {
                self.release_words(field, bits);
                return None;
            };
            bits |= 1 << word;
        }
        Some(bits)
    }

    pub(super) fn acquire_word(
        &mut self,
        field: u32,
        text: &str,
        is_prefix: bool,
    ) -> Option<usize> {
        let words = &self.tables.field(field).words;
        let is_used = |word: &usize| self.catalog.word_users.contains_key(&(field, *word));
        let known = match is_prefix {
            true => words.find_prefix(text),
            false => Some(words.find(&self.tables.hasher, text)).filter(|word| *word < WORDS_MAX),
        };
        if is_prefix && known.is_none() && !words.has_room_for_prefix() {
            return None;
        }
        let word = known.or_else(|| (0..WORDS_MAX).find(|word| !is_used(word)))?;
        if known.is_none() {
            self.edit(Edit::SetWord { field, word, text: text.into(), is_prefix });
        }
        *self.catalog.word_users.entry((field, word)).or_default() += 1;
        Some(word)
    }

    /// A word with no users stays where it is until another takes its place.
    pub(super) fn release_words(&mut self, field: u32, bits: u64) {
        for word in (0..WORDS_MAX).filter(|word| bits >> word & 1 == 1) {
            let users = self.catalog.word_users.entry((field, word));
            users.and_replace_entry_with(|_, users| (users > 1).then_some(users - 1));
        }
    }
}
