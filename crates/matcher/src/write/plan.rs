//! The keys that a filter could be filed under. The one rule: an event that matches the filter
//! leads to at least one key of every choice.

use super::Editor;
use crate::key::{self, Case, Key, Kind, PIECE_BYTES_MAX, Piece, Scale};
use smallvec::{SmallVec, smallvec};
use std::borrow::Cow;
use tidings_filter::geo::Point;
use tidings_filter::text::Like;
use tidings_filter::{Comparison, Constant, Expr, Operand, Path, Test};

/// Rough guesses at how many events in a thousand lead to a key. Where a bad guess crowds a bucket,
/// the next choice divides the crowd, and where it doesn't, tuning corrects it.
mod cost {
    pub const EQUAL: u32 = 10;
    pub const AFFIX: u32 = 20;
    pub const NEAR: u32 = 20;
    pub const SUBSTRING: u32 = 30;
    pub const INTERVAL: u32 = 60;
    pub const SHORT_TEXT: u32 = 200;
    pub const BOUND: u32 = 300;
    pub const BOOL: u32 = 400;
    pub const ABSENT: u32 = 500;
    pub const PRESENT: u32 = 900;
}

#[derive(Debug, Clone)]
pub(super) enum Candidate {
    Key(Key),
    /// Any run of the bytes will do, so the least crowded is picked when the term is filed.
    Substring {
        field: u32,
        case: Case,
        needle: Vec<u8>,
    },
}

#[derive(Debug, Clone, Default)]
pub(super) struct Choice {
    cost: u32,
    /// The share of sampled events that pass the condition behind it, if there are samples.
    pub rate: f32,
    pub candidates: SmallVec<[Candidate; 1]>,
}

impl Choice {
    fn of(cost: u32, key: Key) -> Self {
        Self { cost, rate: 0.0, candidates: smallvec![Candidate::Key(key)] }
    }

    fn gate(cost: u32, field: u32, kind: Kind) -> Self {
        Self::of(cost, Key::new(field, kind, 0, 0))
    }

    fn or(mut self, other: Self) -> Self {
        self.cost = self.cost.saturating_add(other.cost);
        self.candidates.extend(other.candidates);
        self
    }
}

/// What is known of real events.
pub(super) trait Rates {
    /// The share of them for which each part is true, or false where it says so.
    fn rate(&self, parts: &[(&Expr, bool)]) -> f32;
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// For each branch of the outermost `OR`, its choices, best first.
    pub branches: SmallVec<[Vec<Choice>; 1]>,
    /// Held on to for the keys' sake, and the caller's to release.
    pub fields: SmallVec<[u32; 8]>,
}

/// The parts that must all hold, or of which one must, each with whether it must be false.
pub(super) fn parts(expr: &Expr, negated: bool, all: bool) -> SmallVec<[(&Expr, bool); 8]> {
    let mut found = SmallVec::new();
    let mut pending: SmallVec<[_; 8]> = smallvec![(expr, negated)];
    while let Some((expr, negated)) = pending.pop() {
        match expr {
            Expr::Not(inner) => pending.push((inner, !negated)),
            Expr::And(inner) | Expr::Or(inner)
                if (matches!(expr, Expr::And(_)) != negated) == all =>
            {
                pending.extend(inner.iter().rev().map(|part| (part, negated)));
            }
            _ => found.push((expr, negated)),
        }
    }
    found
}

/// A test that two fields are within a distance of a fixed place.
pub(super) struct Circle<'a> {
    pub latitude: &'a Path,
    pub longitude: &'a Path,
    pub centre: Point,
    pub radius_m: f64,
}

impl<'a> Circle<'a> {
    pub fn of(expr: &'a Expr) -> Option<Self> {
        use Operand::{Constant as Fixed, Field};
        let Expr::Test(Operand::Distance(arguments), test) = expr else { return None };
        let (Test::Compare(Comparison::Less | Comparison::AtMost, Constant::Number(radius))
        | Test::Between(_, Constant::Number(radius))) = test
        else {
            return None;
        };
        let ([
            Field(latitude),
            Field(longitude),
            Fixed(Constant::Number(a)),
            Fixed(Constant::Number(b)),
        ]
        | [
            Fixed(Constant::Number(a)),
            Fixed(Constant::Number(b)),
            Field(latitude),
            Field(longitude),
        ]) = &**arguments
        else {
            return None;
        };
        let centre = Point::new(a.to_f64(), b.to_f64())?;
        Some(Self { latitude, longitude, centre, radius_m: radius.to_f64() })
    }
}

impl Editor<'_> {
    pub(super) fn plan(&mut self, filter: &Expr, rates: Option<&dyn Rates>) -> Plan {
        let mut planner = Planner { editor: self, rates, fields: SmallVec::new() };
        let branches = parts(filter, false, false).into_iter();
        let branches =
            branches.map(|(branch, negated)| planner.choices(branch, negated, None)).collect();
        Plan { branches, fields: planner.fields }
    }
}

struct Planner<'e, 'a> {
    editor: &'e mut Editor<'a>,
    rates: Option<&'e dyn Rates>,
    fields: SmallVec<[u32; 8]>,
}

/// Inside `ANY`, the path of the list. An element's values are among those of the joined path, so
/// what must be true of an element must be true there. The same doesn't hold of what must be false.
type Within<'a> = Option<&'a Path>;

fn joined<'a>(within: Within<'_>, path: &'a Path) -> Cow<'a, Path> {
    within.map_or(Cow::Borrowed(path), |list| Cow::Owned(list.join(path)))
}

impl Planner<'_, '_> {
    fn field(&mut self, within: Within<'_>, path: &Path, longitude: Option<&Path>) -> u32 {
        let longitude = longitude.map(|path| joined(within, path));
        let field = self.editor.acquire_field(&joined(within, path), longitude.as_deref());
        self.fields.push(field);
        field
    }

    fn choices(&mut self, expr: &Expr, negated: bool, within: Within<'_>) -> Vec<Choice> {
        let parts = parts(expr, negated, true);
        let mut choices = Vec::with_capacity(parts.len());
        for part in &parts {
            let start = choices.len();
            self.add_choices(part.0, part.1, within, &mut choices);
            self.observe(&[*part], within, &mut choices[start..]);
        }
        self.add_hulls(&parts, within, &mut choices);
        choices.sort_by_key(|choice| choice.cost);
        // Being present says next to nothing, and is only better than no key at all.
        choices.truncate(choices.partition_point(|choice| choice.cost < cost::PRESENT).max(1));
        choices.sort_by(|a, b| a.rate.total_cmp(&b.rate));
        choices
    }

    /// Sets the rates of the choices that stand for `parts`.
    fn observe(&self, parts: &[(&Expr, bool)], within: Within<'_>, choices: &mut [Choice]) {
        if let Some(rates) = self.rates.filter(|_| within.is_none() && !choices.is_empty()) {
            let rate = rates.rate(parts);
            for choice in choices {
                choice.rate = if choice.cost < cost::PRESENT { rate } else { 1.0 };
            }
        }
    }

    fn add_choices(
        &mut self,
        expr: &Expr,
        negated: bool,
        within: Within<'_>,
        out: &mut Vec<Choice>,
    ) {
        match (expr, negated) {
            (Expr::And(_) | Expr::Or(_), _) => {
                let branches = parts(expr, negated, false);
                out.extend(branches.into_iter().try_fold(
                    Choice::default(),
                    |all, (branch, negated)| {
                        Some(all.or(self.choices(branch, negated, within).into_iter().next()?))
                    },
                ));
            }
            (Expr::Any(list, inner), false) => {
                out.extend(self.choices(inner, false, Some(&joined(within, list))));
                out.push(Choice::gate(
                    cost::PRESENT,
                    self.field(within, list, None),
                    Kind::Present,
                ));
            }
            (_, true) | (Expr::IsNull(_), _) if within.is_some() => {}
            (Expr::Test(Operand::Field(path), test), _) => {
                let field = self.field(within, path, None);
                let choice = if negated { opposite(field, test) } else { self.test(field, test) };
                out.push(
                    choice.unwrap_or_else(|| Choice::gate(cost::PRESENT, field, Kind::Present)),
                );
            }
            (Expr::IsNull(path), false) | (Expr::Exists(path) | Expr::IsNotNull(path), true) => {
                out.push(Choice::gate(cost::ABSENT, self.field(within, path, None), Kind::Absent));
            }
            (_, false) if let Some(circle) = Circle::of(expr) => {
                out.push(self.near(&circle, within))
            }
            (
                Expr::Exists(path)
                | Expr::IsNotNull(path)
                | Expr::IsNull(path)
                | Expr::Any(path, _),
                _,
            ) => {
                out.push(Choice::gate(
                    cost::PRESENT,
                    self.field(within, path, None),
                    Kind::Present,
                ));
            }
            // A test of several fields needs them all to be true, but one array can make it false.
            (_, false) => expr.own_paths(&mut |path| {
                out.push(Choice::gate(
                    cost::PRESENT,
                    self.field(within, path, None),
                    Kind::Present,
                ));
            }),
            (_, true) => {}
        }
    }

    /// `x > 1 AND x < 5` is as narrow as `BETWEEN`, though two elements of an array may share it.
    fn add_hulls(&mut self, parts: &[(&Expr, bool)], within: Within<'_>, out: &mut Vec<Choice>) {
        const PARTS_MAX: usize = 32;
        let bounds = |upward: bool| {
            parts.iter().take(PARTS_MAX).filter_map(move |part| match part {
                (
                    Expr::Test(
                        Operand::Field(path),
                        Test::Compare(comparison, Constant::Number(bound)),
                    ),
                    false,
                ) if *comparison != Comparison::Equal && is_upward(*comparison) == upward => {
                    Some((*part, path, key::rank_number(bound.to_f64())))
                }
                _ => None,
            })
        };
        for (above, path, low) in bounds(true) {
            if let Some((below, _, high)) =
                bounds(false).find(|(_, other, high)| *other == path && low <= *high)
            {
                let key = Key::interval(self.field(within, path, None), Kind::Hull, low, high);
                let mut choice = [Choice::of(cost::INTERVAL, key)];
                self.observe(&[above, below], within, &mut choice);
                out.extend(choice);
            }
        }
    }

    fn test(&self, field: u32, test: &Test) -> Option<Choice> {
        match test {
            Test::Compare(Comparison::Equal, constant) => self.equal(field, constant),
            Test::Compare(comparison, bound) => one_sided(field, bound, is_upward(*comparison)),
            Test::Between(low, high) => {
                let ((scale, low), (_, high)) = (rank(low)?, rank(high)?);
                Some(Choice::of(
                    cost::INTERVAL,
                    Key::interval(field, Kind::Range(scale), low, high),
                ))
            }
            Test::In(set) => {
                let mut choices =
                    set.constants().iter().map(|constant| self.equal(field, constant));
                let all =
                    choices.try_fold(Choice::default(), |all, choice| Some(all.or(choice?)))?;
                // A long list is of a field that has many values, so it is selective all the same.
                Some(Choice { cost: all.cost.min(cost::SHORT_TEXT), ..all })
            }
            Test::StartsWith(text) => self.text(field, Piece::Start, Case::Exact, text.as_bytes()),
            Test::EndsWith(text) => self.text(field, Piece::End, Case::Exact, text.as_bytes()),
            Test::Contains(text) => self.text(field, Piece::Anywhere, Case::Exact, text.as_bytes()),
            Test::Like(like) => self.like(field, like),
            Test::Matches(regex) => {
                self.text(field, Piece::Anywhere, Case::Exact, &regex.required_bytes()?)
            }
            Test::InNetwork(network) => {
                let level = key::network_level(network.addr(), network.prefix_len());
                let hash = key::hash_network(&self.editor.tables.hasher, network.addr(), level)?;
                Some(Choice::of(cost::AFFIX, Key::new(field, Kind::Network, level, hash)))
            }
        }
    }

    fn equal(&self, field: u32, constant: &Constant) -> Option<Choice> {
        let hashed = |kind, number| {
            Key::new(field, kind, 0, key::hash_number(&self.editor.tables.hasher, number))
        };
        match constant {
            Constant::Text(text) => self.text(field, Piece::Whole, Case::Exact, text.as_bytes()),
            Constant::Number(number) => {
                Some(Choice::of(cost::EQUAL, hashed(Kind::Number, number.to_f64())))
            }
            Constant::Bool(holds) => {
                Some(Choice::of(cost::BOOL, hashed(Kind::Bool, f64::from(*holds))))
            }
            _ => rank(constant).map(|(scale, at)| {
                Choice::of(cost::EQUAL, Key::interval(field, Kind::Range(scale), at, at))
            }),
        }
    }

    fn text(&self, field: u32, piece: Piece, case: Case, text: &[u8]) -> Option<Choice> {
        let length = text.len().min(PIECE_BYTES_MAX);
        let cost = |cost| if length < 3 { cost::SHORT_TEXT } else { cost };
        let (cost, level, bytes) = match piece {
            Piece::Whole => (cost::EQUAL, 0, text),
            _ if text.is_empty() => return None,
            Piece::Start => (cost(cost::AFFIX), length, &text[..length]),
            Piece::End => (cost(cost::AFFIX), length, &text[text.len() - length..]),
            Piece::Anywhere => {
                let candidates = smallvec![Candidate::Substring {
                    field,
                    case,
                    needle: text[..length].to_vec()
                }];
                return Some(Choice { cost: cost(cost::SUBSTRING), rate: 0.0, candidates });
            }
        };
        let hash = key::hash_text(&self.editor.tables.hasher, bytes);
        Some(Choice::of(cost, Key::new(field, Kind::Text(piece, case), level as u16, hash)))
    }

    /// By the pattern's longest plain text.
    fn like(&self, field: u32, like: &Like) -> Option<Choice> {
        let last = like.runs().iter().flatten().count() - 1;
        let (at, text) =
            like.runs().iter().flatten().enumerate().max_by_key(|(_, text)| text.len())?;
        let piece = match (at == 0, at == last) {
            (true, true) => Piece::Whole,
            (true, false) => Piece::Start,
            (false, true) => Piece::End,
            (false, false) => Piece::Anywhere,
        };
        self.text(
            field,
            piece,
            if like.ignores_case() { Case::Folded } else { Case::Exact },
            text.as_bytes(),
        )
    }

    fn near(&mut self, circle: &Circle<'_>, within: Within<'_>) -> Choice {
        let field = self.field(within, circle.latitude, Some(circle.longitude));
        let chord = key::chord(circle.radius_m);
        let level = key::grid_level(chord);
        let lines = |at: f64| key::grid_line(at - chord, level)..=key::grid_line(at + chord, level);
        let [xs, ys, zs] = circle.centre.unit_vector().map(lines);
        let mut candidates = SmallVec::new();
        for x in xs {
            for y in ys.clone() {
                candidates.extend(zs.clone().map(|z| {
                    let hash = key::hash_cube(&self.editor.tables.hasher, [x, y, z], level);
                    Candidate::Key(Key::new(field, Kind::Near, level, hash))
                }));
            }
        }
        Choice { cost: cost::NEAR, rate: 0.0, candidates }
    }
}

fn is_upward(comparison: Comparison) -> bool {
    matches!(comparison, Comparison::Greater | Comparison::AtLeast)
}

fn rank(constant: &Constant) -> Option<(Scale, u64)> {
    match constant {
        Constant::Number(number) => Some((Scale::Number, key::rank_number(number.to_f64()))),
        Constant::Text(text) => Some((Scale::Text, key::rank_text(text))),
        Constant::Time(time) => Some((Scale::Time, key::rank_time(*time))),
        Constant::Bool(_) | Constant::Duration(_) => None,
    }
}

fn one_sided(field: u32, bound: &Constant, upward: bool) -> Option<Choice> {
    let (scale, at) = rank(bound)?;
    let (low, high) = if upward { (at, u64::MAX) } else { (0, at) };
    Some(Choice::of(cost::BOUND, Key::interval(field, Kind::Range(scale), low, high)))
}

/// A range is false of a value outside it, and of an array with no value inside it.
fn opposite(field: u32, test: &Test) -> Option<Choice> {
    let outside = match test {
        Test::Compare(Comparison::Equal, _) => return None,
        Test::Compare(comparison, bound) => one_sided(field, bound, !is_upward(*comparison))?,
        Test::Between(low, high) => one_sided(field, low, false)?.or(one_sided(field, high, true)?),
        _ => return None,
    };
    Some(outside.or(Choice::gate(1, field, Kind::Fanned)))
}
