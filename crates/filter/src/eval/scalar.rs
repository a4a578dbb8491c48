//! One value, and how it is read as each type, compared and computed with.

use crate::{Arithmetic, Constant};
use std::cmp::Ordering;
use std::net::IpAddr;
use tidings_event::Number;
use tidings_event::body::Value;
use tidings_event::time::{self, SignedDuration, Timestamp};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scalar<'a> {
    /// No such field, or a computation that has no result.
    Missing,
    Null,
    Bool(bool),
    Number(Number),
    Text(&'a str),
    /// Text that has no type, and is read as whatever it is compared with.
    Untyped(&'a str),
    Time(Timestamp),
    Duration(SignedDuration),
    Object,
    Array,
}

impl<'a> From<Value<'a>> for Scalar<'a> {
    #[inline]
    fn from(value: Value<'a>) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(holds) => Self::Bool(holds),
            Value::Number(number) => Self::Number(number),
            Value::Text(text) => Self::Text(text),
            Value::Untyped(text) => Self::Untyped(text),
            Value::Object => Self::Object,
            Value::Array => Self::Array,
        }
    }
}

impl<'a> From<&'a Constant> for Scalar<'a> {
    #[inline]
    fn from(constant: &'a Constant) -> Self {
        match constant {
            Constant::Bool(holds) => Self::Bool(*holds),
            Constant::Number(number) => Self::Number(*number),
            Constant::Text(text) => Self::Text(text),
            Constant::Time(time) => Self::Time(*time),
            Constant::Duration(duration) => Self::Duration(*duration),
        }
    }
}

impl<'a> Scalar<'a> {
    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    #[inline]
    pub fn text(self) -> Option<&'a str> {
        match self {
            Self::Text(text) | Self::Untyped(text) => Some(text),
            _ => None,
        }
    }

    #[inline]
    pub fn number(self) -> Option<Number> {
        match self {
            Self::Number(number) => Some(number),
            Self::Untyped(text) => Number::parse(text.trim_ascii()),
            _ => None,
        }
    }

    #[inline]
    pub fn boolean(self) -> Option<bool> {
        match self {
            Self::Bool(holds) => Some(holds),
            Self::Untyped(text) => match text.trim_ascii() {
                text if text == "1" || text.eq_ignore_ascii_case("true") => Some(true),
                text if text == "0" || text.eq_ignore_ascii_case("false") => Some(false),
                _ => None,
            },
            _ => None,
        }
    }

    /// JSON has no type for times, so a string that is one counts.
    pub fn time(self) -> Option<Timestamp> {
        match self {
            Self::Time(time) => Some(time),
            _ => time::parse_instant(self.text()?.trim_ascii()),
        }
    }

    /// An IPv4 address inside an IPv6 one, as dual-stack servers log them, is the IPv4 address.
    pub fn address(self) -> Option<IpAddr> {
        Some(self.text()?.trim_ascii().parse::<IpAddr>().ok()?.to_canonical())
    }

    /// `None` if the two have no type in common.
    #[inline]
    pub fn compare(self, other: Self) -> Option<Ordering> {
        Some(match (self, other) {
            (Self::Number(_), _) | (_, Self::Number(_)) => self.number()?.cmp(&other.number()?),
            (Self::Bool(_), _) | (_, Self::Bool(_)) => self.boolean()?.cmp(&other.boolean()?),
            (Self::Time(_), _) | (_, Self::Time(_)) => self.time()?.cmp(&other.time()?),
            (Self::Duration(a), Self::Duration(b)) => a.cmp(&b),
            (Self::Untyped(a), Self::Untyped(b)) => match self.number().zip(other.number()) {
                Some((a, b)) => a.cmp(&b),
                None => a.cmp(b),
            },
            // The order of UTF-8's bytes is the order of the code points.
            _ => self.text()?.cmp(other.text()?),
        })
    }

    /// Whether this equals one of `sorted`, which have one type. `None` if it hasn't that type.
    pub(super) fn is_among(self, sorted: &[Constant]) -> Option<bool> {
        /// Up to this many, comparing for equality beats a search.
        const FEW: usize = 8;
        let value = match sorted.first()? {
            Constant::Bool(_) => Self::Bool(self.boolean()?),
            Constant::Number(_) => Self::Number(self.number()?),
            Constant::Text(_) if sorted.len() <= FEW => {
                let text = self.text()?;
                return Some(
                    sorted.iter().any(|one| matches!(one, Constant::Text(one) if **one == *text)),
                );
            }
            Constant::Text(_) => Self::Text(self.text()?),
            Constant::Time(_) => Self::Time(self.time()?),
            Constant::Duration(_) => matches!(self, Self::Duration(_)).then_some(self)?,
        };
        let order = |constant| Scalar::from(constant).compare(value).unwrap_or(Ordering::Less);
        Some(sorted.binary_search_by(order).is_ok())
    }

    /// The result of a computation on constants, as a constant.
    pub(crate) fn to_constant(self) -> Option<Constant> {
        match self {
            Self::Number(number) if number.to_f64().is_finite() => Some(Constant::Number(number)),
            Self::Time(time) => Some(Constant::Time(time)),
            Self::Duration(duration) => Some(Constant::Duration(duration)),
            _ => None,
        }
    }
}

pub(crate) fn negate(value: Scalar<'_>) -> Option<Scalar<'static>> {
    match value {
        Scalar::Duration(duration) => duration.checked_neg().map(Scalar::Duration),
        _ => arithmetic(Scalar::Number(Number::from_integer(0)), Arithmetic::Subtract, value),
    }
}

pub(crate) fn arithmetic(
    left: Scalar<'_>,
    operator: Arithmetic,
    right: Scalar<'_>,
) -> Option<Scalar<'static>> {
    use Arithmetic::{Add, Divide, Multiply, Subtract};
    use Scalar::{Duration, Time};
    if let Some((left, right)) = left.number().zip(right.number()) {
        return on_numbers(left, operator, right).map(Scalar::Number);
    }
    let scaled = |duration: SignedDuration, factor: f64| {
        SignedDuration::try_from_secs_f64(duration.as_secs_f64() * factor).ok().map(Duration)
    };
    match (left, operator, right) {
        (Duration(a), Add, Duration(b)) => a.checked_add(b).map(Duration),
        (Duration(a), Subtract, Duration(b)) => a.checked_sub(b).map(Duration),
        (Duration(a), Multiply, factor) | (factor, Multiply, Duration(a)) => {
            scaled(a, factor.number()?.to_f64())
        }
        (Duration(a), Divide, divisor) => scaled(a, divisor.number()?.to_f64().recip()),
        (time, Add, Duration(a)) | (Duration(a), Add, time) => {
            time.time()?.checked_add(a).ok().map(Time)
        }
        (time, Subtract, Duration(a)) => time.time()?.checked_sub(a).ok().map(Time),
        (later, Subtract, earlier) => Some(Duration(later.time()?.duration_since(earlier.time()?))),
        _ => None,
    }
}

fn on_numbers(left: Number, operator: Arithmetic, right: Number) -> Option<Number> {
    let exact = left.to_integer().zip(right.to_integer()).and_then(|(a, b)| match operator {
        Arithmetic::Add => a.checked_add(b),
        Arithmetic::Subtract => a.checked_sub(b),
        Arithmetic::Multiply => a.checked_mul(b),
        Arithmetic::Divide => (a.checked_rem(b)? == 0).then(|| a / b),
        Arithmetic::Remainder => a.checked_rem(b),
        Arithmetic::BitAnd => Some(a & b),
    });
    if let Some(exact) = exact {
        return Some(Number::from_integer(exact));
    }
    let (a, b) = (left.to_f64(), right.to_f64());
    Number::from_f64(match operator {
        Arithmetic::Add => a + b,
        Arithmetic::Subtract => a - b,
        Arithmetic::Multiply => a * b,
        Arithmetic::Divide if b != 0.0 => a / b,
        Arithmetic::Remainder => a % b,
        Arithmetic::Divide | Arithmetic::BitAnd => return None,
    })
}
