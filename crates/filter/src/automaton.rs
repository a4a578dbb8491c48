//! How many states a regular expression's deterministic automaton has.
//!
//! The library builds that automaton as texts come, and keeps it. With few states a character then
//! costs one lookup. But `a.{30}b` has a billion, so nearly each character builds a new one, which
//! is a thousand times slower. The expression's length says nothing of that.

use regex_automata::hybrid::dfa::{self, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::{Anchored, util::start};
use regex_syntax::hir::{Class, ClassUnicode, Hir, HirKind};
use std::collections::{BTreeSet, HashSet};

/// Counting gives up after this many steps from one state to another.
const STEPS_MAX: usize = 32 << 10;
/// And before it starts, if telling characters apart would take more lookups than this.
const LOOKUPS_MAX: usize = 1 << 20;

/// Those between whole characters, reading in whichever direction has more, since the library may
/// search backwards from a literal. `None` if they are too many to count, or to keep.
pub(crate) fn states(hir: &Hir) -> Option<u64> {
    let alphabet = alphabet(hir)?;
    Some(count(hir, &alphabet, false)?.max(count(hir, &alphabet, true)?))
}

fn count(hir: &Hir, alphabet: &[char], is_reversed: bool) -> Option<u64> {
    let config = thompson::Config::new().which_captures(WhichCaptures::None).reverse(is_reversed);
    let nfa = thompson::Compiler::new().configure(config).build_from_hir(hir).ok()?;
    let config = dfa::Config::new().unicode_word_boundary(true).minimum_cache_clear_count(Some(0));
    let dfa = DFA::builder().configure(config).build_from_nfa(nfa).ok()?;
    let (mut cache, anchored) =
        (dfa.create_cache(), if is_reversed { Anchored::Yes } else { Anchored::No });
    let first = dfa.start_state(&mut cache, &start::Config::new().anchored(anchored)).ok()?;
    let (mut seen, mut open) = (HashSet::from([first]), vec![first]);
    while let Some(from) = open.pop() {
        for letter in alphabet {
            let mut bytes = letter.to_string().into_bytes();
            if is_reversed {
                bytes.reverse();
            }
            let step = |state, byte| dfa.next_state(&mut cache, state, byte).ok();
            let to = bytes.into_iter().try_fold(from, step)?;
            // A search ends at each of these.
            if !(to.is_match() || to.is_dead() || to.is_quit()) && seen.insert(to) {
                open.push(to);
            }
        }
        if seen.len() * alphabet.len() > STEPS_MAX {
            return None;
        }
    }
    Some(seen.len() as u64)
}

/// One character of each kind that the expression can tell apart.
fn alphabet(hir: &Hir) -> Option<Vec<char>> {
    fn gather(hir: &Hir, letters: &mut BTreeSet<char>, classes: &mut Vec<ClassUnicode>) {
        match hir.kind() {
            HirKind::Literal(literal) => {
                letters.extend(String::from_utf8_lossy(&literal.0).chars())
            }
            HirKind::Class(Class::Unicode(class)) => classes.push(class.clone()),
            HirKind::Class(Class::Bytes(class)) => classes.extend(class.to_unicode_class()),
            HirKind::Look(_) => letters.extend(['\n', ' ', 'a']),
            other => other.subs().iter().for_each(|part| gather(part, letters, classes)),
        }
    }
    let (mut letters, mut classes) = Default::default();
    gather(hir, &mut letters, &mut classes);
    let after = |last: char| (last..=char::MAX).nth(1);
    let ranges = classes.iter().flat_map(ClassUnicode::ranges);
    let mut edges: BTreeSet<char> =
        ranges.flat_map(|it| [Some(it.start()), after(it.end())]).flatten().collect();
    edges.extend(letters.iter().copied().filter_map(after).chain(['\0']));
    if edges.len() * classes.len() > LOOKUPS_MAX {
        return None;
    }
    let has = |class: &ClassUnicode, letter: char| {
        let ranges = class.ranges();
        ranges
            .get(ranges.partition_point(|it| it.end() < letter))
            .is_some_and(|it| it.start() <= letter)
    };
    let mut kinds = HashSet::<Vec<bool>>::new();
    let others = edges.difference(&letters).copied();
    let others =
        others.filter(|letter| kinds.insert(classes.iter().map(|it| has(it, *letter)).collect()));
    Some(others.chain(letters.iter().copied()).collect())
}

#[cfg(test)]
mod tests {
    fn states(pattern: &str) -> Option<u64> {
        super::states(&regex_syntax::parse(pattern).unwrap())
    }

    #[test]
    fn everyday_expressions_have_few_states() {
        for pattern in [
            r"",
            r"^[\w.+-]+@[\w-]+(\.[\w-]+)+$",
            r"(?i)\b(error|fatal|panic)\b.*timed? out",
            r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
            r"\d{4}-\d{2}-\d{2}T\d{2}:\d{2}",
            r"^.{1,100}$",
            r"^https?://[^/]+/api/v\d+/",
            r"(?-u:\w)+é",
        ] {
            assert!(
                states(pattern).is_some_and(|count| count < 400),
                "{pattern}: {:?}",
                states(pattern)
            );
        }
    }

    #[test]
    fn each_place_that_must_be_remembered_doubles_them() {
        assert!(states("a.{8}b").is_some_and(|count| count >= 1 << 9));
        for pattern in ["a.{30}b", "é[éè]{30}x", r"\p{Greek}\w{20}!", "^[xy]{30}x[xy]*z"] {
            assert_eq!(states(pattern), None, "{pattern}");
        }
    }
}
