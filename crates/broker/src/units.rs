//! Durations, sizes, times and priorities as users write them in fields and parameters.

use crate::Error;
use crate::limits::DURATION_MAX;
pub use tidings_event::time::format_micros as time_text;
use tidings_event::time::{SignedDuration, format_duration, parse_duration};
use tidings_store::Priority;

/// The start of a user's text, in quotes, for a message.
pub fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(64).collect::<String>())
}

/// A duration, which may be zero.
pub fn delay_us(field: &str, text: &str) -> Result<i64, Error> {
    match parse_duration(text) {
        Some(duration) if duration.unsigned_abs() <= DURATION_MAX => {
            Ok(duration.as_micros() as i64)
        }
        Some(_) => Err(Error::Request(format!("`{field}` is over the limit of 36500d"))),
        None => Err(Error::Request(format!(
            "`{field}` must be a duration such as `500ms`, `30s`, `2h` or `7d`, up to `36500d`, not {}",
            quoted(text)
        ))),
    }
}

/// A duration of at least a millisecond.
pub fn duration_us(field: &str, text: &str) -> Result<i64, Error> {
    match delay_us(field, text)? {
        ..1000 => Err(Error::Request(format!("`{field}` must be at least 1ms"))),
        micros => Ok(micros),
    }
}

pub fn duration_text(micros: i64) -> String {
    format_duration(SignedDuration::from_micros(micros))
}

/// Largest first.
const SIZE_UNITS: [(&str, u64); 9] = [
    ("TiB", 1 << 40),
    ("TB", 1_000_000_000_000),
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("kB", 1000),
    ("B", 1),
];

pub fn size_bytes(field: &str, text: &str) -> Result<u64, Error> {
    let (amount, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = if unit.is_empty() { "B" } else { unit };
    let unit = SIZE_UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
    let bytes = amount.trim().parse::<f64>().ok().zip(unit).map(|(n, (_, each))| n * *each as f64);
    match bytes {
        Some(bytes @ 1.0..=1e18) => Ok(bytes as u64),
        _ => Err(Error::Request(format!(
            "`{field}` must be a size of at least one byte, such as `500MB` or `10GiB`, not {}",
            quoted(text)
        ))),
    }
}

pub fn size_text(bytes: u64) -> String {
    let (name, each) =
        SIZE_UNITS.into_iter().find(|(_, each)| bytes.is_multiple_of(*each)).unwrap_or(("B", 1));
    format!("{}{name}", bytes / each)
}

pub fn priority(text: &str) -> Result<Priority, Error> {
    Priority::named(text).ok_or_else(|| {
        let text = quoted(text);
        Error::Request(format!("`priority` is `low`, `normal`, `high` or `urgent`, not {text}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_and_written() {
        for (text, shown) in
            [("1GiB", "1GiB"), ("1.5 gb", "1500MB"), ("2048", "2KiB"), ("7B", "7B")]
        {
            assert_eq!(size_text(size_bytes("size", text).unwrap()), shown);
        }
        for text in ["", "0", "-1kB", "5 apples", "GiB", "1e9", "NaN"] {
            assert!(size_bytes("size", text).is_err(), "{text}");
        }
    }
}
