//! Patterns on text: `LIKE`, `ILIKE` and `MATCHES`.

use crate::limits::{LIKE_CHARS_MAX, REGEX_BYTES_MAX};
use regex_syntax::hir::{Class, Hir, HirKind};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

/// Appends `text` with letter case removed, one character for one.
pub fn fold_case(text: &str, out: &mut String) {
    fn sole(mut chars: impl ExactSizeIterator<Item = char>) -> Option<char> {
        (chars.len() == 1).then(|| chars.next())?
    }
    if text.is_ascii() {
        let start = out.len();
        out.push_str(text);
        return out[start..].make_ascii_lowercase();
    }
    // Going through upper case joins `σ` and `ς`.
    out.extend(text.chars().map(|c| {
        let upper = sole(c.to_uppercase()).unwrap_or(c);
        upper.to_lowercase().next().unwrap_or(upper)
    }));
}

/// A `LIKE` pattern, as the runs between its `%` signs.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Like {
    /// At least one. In each, a `_` stood between any two neighbouring texts.
    runs: Vec<Vec<String>>,
    /// The texts are folded, and so is what they are matched with.
    ignores_case: bool,
}

impl Like {
    pub fn new(pattern: &str, escape: Option<char>, ignores_case: bool) -> Result<Self, String> {
        if pattern.chars().count() > LIKE_CHARS_MAX {
            return Err(format!(
                "the pattern is longer than the limit of {LIKE_CHARS_MAX} characters"
            ));
        }
        let (mut runs, mut run, mut text) = (Vec::new(), Vec::new(), String::new());
        let mut chars = pattern.chars();
        while let Some(c) = chars.next() {
            let literal = match c {
                _ if Some(c) == escape => chars.next().ok_or("the pattern ends with its escape")?,
                '%' | '_' => {
                    run.push(std::mem::take(&mut text));
                    if c == '%' {
                        runs.push(std::mem::take(&mut run));
                    }
                    continue;
                }
                _ => c,
            };
            match ignores_case {
                true => fold_case(literal.encode_utf8(&mut [0; 4]), &mut text),
                false => text.push(literal),
            }
        }
        run.push(text);
        runs.push(run);
        Ok(Self { runs, ignores_case })
    }

    pub fn ignores_case(&self) -> bool {
        self.ignores_case
    }

    pub fn runs(&self) -> &[Vec<String>] {
        &self.runs
    }

    pub fn matches(&self, text: &str) -> bool {
        if !self.ignores_case {
            return self.matches_exactly(text);
        }
        let mut folded = String::with_capacity(text.len());
        fold_case(text, &mut folded);
        self.matches_exactly(&folded)
    }

    /// Taking each run at its earliest place is always right, so nothing is ever tried again.
    fn matches_exactly(&self, text: &str) -> bool {
        let (first, middle, last) = match &self.runs[..] {
            [first, middle @ .., last] => (first, middle, last),
            only => return only.iter().all(|run| strip_front(text, run) == Some("")),
        };
        strip_front(text, first)
            .and_then(|rest| strip_back(rest, last))
            .and_then(|rest| middle.iter().try_fold(rest, |rest, run| after_first(rest, run)))
            .is_some()
    }
}

fn strip_front<'a>(text: &'a str, run: &[String]) -> Option<&'a str> {
    let (first, others) = run.split_first()?;
    others.iter().try_fold(text.strip_prefix(first.as_str())?, |rest, piece| {
        let mut chars = rest.chars();
        chars.next()?;
        chars.as_str().strip_prefix(piece.as_str())
    })
}

fn strip_back<'a>(text: &'a str, run: &[String]) -> Option<&'a str> {
    let (last, others) = run.split_last()?;
    others.iter().try_rfold(text.strip_suffix(last.as_str())?, |rest, piece| {
        let mut chars = rest.chars();
        chars.next_back()?;
        chars.as_str().strip_suffix(piece.as_str())
    })
}

/// What follows the first place where `run` fits.
fn after_first<'a>(mut text: &'a str, run: &[String]) -> Option<&'a str> {
    loop {
        text = &text[memchr::memmem::find(text.as_bytes(), run.first()?.as_bytes())?..];
        if let Some(rest) = strip_front(text, run) {
            return Some(rest);
        }
        text = &text[text.chars().next()?.len_utf8()..];
    }
}

/// A regular expression, equal to any other of the same spelling.
#[derive(Debug, Clone)]
pub struct Regex(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    regex: regex::Regex,
    effort: OnceLock<Option<u64>>,
}

impl Regex {
    pub fn new(pattern: &str) -> Result<Self, String> {
        match regex::RegexBuilder::new(pattern).size_limit(REGEX_BYTES_MAX).build() {
            Ok(regex) => Ok(Self(Arc::new(Compiled { regex, effort: OnceLock::new() }))),
            Err(regex::Error::CompiledTooBig(_)) => {
                Err(format!("it needs more than the limit of {} MiB", REGEX_BYTES_MAX >> 20))
            }
            // The library's message draws the pattern, and ends with the cause.
            Err(fault) => {
                Err(fault.to_string().rsplit("error: ").next().unwrap_or_default().into())
            }
        }
    }

    pub fn as_str(&self) -> &str {
        self.0.regex.as_str()
    }

    pub fn is_found_in(&self, text: &str) -> bool {
        self.0.regex.is_match(text)
    }

    /// How much work it can be, in about the unit of one character of it. `None` if its automaton has
    /// too many states to count. The first call takes about as long as compiling it did.
    pub fn effort(&self) -> Option<u64> {
        /// Beside a letter that is not ASCII, `\b` makes the library do without the automaton.
        const WITH_WORD_BOUNDARY: u64 = 10;
        /// The automata of many expressions don't fit the processor's caches together.
        const PER_STATE: u64 = 5;
        fn size(hir: &Hir) -> u64 {
            match hir.kind() {
                HirKind::Literal(literal) => literal.0.len() as u64,
                HirKind::Class(Class::Unicode(class)) => 1 + class.ranges().len() as u64 / 8,
                HirKind::Repetition(many) => {
                    size(&many.sub).saturating_mul(many.max.unwrap_or(many.min).max(1).into())
                }
                other => other.subs().iter().map(size).fold(1, u64::saturating_add),
            }
        }
        *self.0.effort.get_or_init(|| {
            let hir = regex_syntax::parse(self.as_str()).ok()?;
            let is_slow = hir.properties().look_set().contains_word_unicode();
            let size =
                size(&hir).min(u32::MAX.into()) * if is_slow { WITH_WORD_BOUNDARY } else { 1 };
            Some(size.max(crate::automaton::states(&hir)? * PER_STATE))
        })
    }

    /// The longest bytes that every match is known to contain.
    pub fn required_bytes(&self) -> Option<Vec<u8>> {
        fn longest(hir: &Hir) -> Option<&[u8]> {
            match hir.kind() {
                HirKind::Literal(literal) => Some(&literal.0),
                HirKind::Capture(capture) => longest(&capture.sub),
                HirKind::Repetition(repetition) if repetition.min > 0 => longest(&repetition.sub),
                HirKind::Concat(parts) => {
                    parts.iter().filter_map(longest).max_by_key(|part| part.len())
                }
                _ => None,
            }
        }
        longest(&regex_syntax::parse(self.as_str()).ok()?).map(<[u8]>::to_vec)
    }
}

impl PartialEq for Regex {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Regex {}

impl Hash for Regex {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_definition(pattern: &[char], text: &[char]) -> bool {
        match pattern {
            [] => text.is_empty(),
            ['%', rest @ ..] => (0..=text.len()).any(|skip| by_definition(rest, &text[skip..])),
            [first, rest @ ..] => {
                text.first().is_some_and(|c| c == first || *first == '_')
                    && by_definition(rest, &text[1..])
            }
        }
    }

    fn all_words(letters: &[char], length_max: u32) -> Vec<Vec<char>> {
        let base = letters.len();
        let word =
            |length, n: usize| (0..length).map(|at| letters[n / base.pow(at) % base]).collect();
        (0..=length_max)
            .flat_map(|length| (0..base.pow(length)).map(move |n| word(length, n)))
            .collect()
    }

    #[test]
    fn like_agrees_with_its_definition_on_every_short_pattern() {
        let texts = all_words(&['a', 'é'], 5);
        for pattern in all_words(&['a', 'é', '%', '_'], 5) {
            let like = Like::new(&String::from_iter(&pattern), None, false).unwrap();
            for text in &texts {
                let found = like.matches(&String::from_iter(text));
                assert_eq!(found, by_definition(&pattern, text), "{pattern:?} on {text:?}");
            }
        }
    }
}
