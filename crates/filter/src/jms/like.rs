//! `LIKE`, whose escape works only before `%`, `_` and itself. Anywhere else it is no escape.

use crate::limits::LIKE_CHARS_MAX;
use crate::text::Like;
use std::collections::HashSet;

pub(super) fn compile(pattern: &str, escape: Option<char>) -> Result<Like, String> {
    if escape.is_none() {
        return Like::new(pattern, None, false);
    }
    // What lies beyond the limit is refused whatever it holds.
    let mut chars: Vec<char> = pattern.chars().take(LIKE_CHARS_MAX + 1).collect();
    // The escapes that work are swapped for a character that the pattern doesn't have.
    let used: HashSet<char> = chars.iter().copied().collect();
    let mark = ('\u{e000}'..).find(|c| !used.contains(c)).unwrap_or(char::MAX);
    let mut rest = &mut chars[..];
    while let [first, next, ..] = rest {
        let escapes = Some(*first) == escape && ['%', '_', *first].contains(next);
        if escapes {
            *first = mark;
        }
        rest = &mut rest[1 + usize::from(escapes)..];
    }
    Like::new(&String::from_iter(chars), Some(mark), false)
}
