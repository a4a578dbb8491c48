//! Instants and durations as users write them.

pub use jiff::{SignedDuration, Timestamp};

/// Reads an RFC 3339 time, such as `2026-01-01T00:00:00Z`.
pub fn parse_instant(text: &str) -> Option<Timestamp> {
    // Most text that is tried here is no time at all, and a failed parse allocates.
    let shaped = matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, _, ..]);
    shaped.then(|| text.parse().ok().or_else(|| end_of_time(text))).flatten()
}

/// The last day of 9999 is how many systems say "never", and lies just past what a timestamp holds.
fn end_of_time(text: &str) -> Option<Timestamp> {
    let in_range = format!("1999-12-3{}", text.strip_prefix("9999-12-3")?);
    in_range.parse::<Timestamp>().ok().map(|_| Timestamp::MAX)
}

/// Writes microseconds since 1970 as RFC 3339. It always has six decimals, so that times sort as text.
pub fn format_micros(micros: i64) -> String {
    let beyond = if micros < 0 { Timestamp::MIN } else { Timestamp::MAX };
    format!("{:.6}", Timestamp::from_microsecond(micros).unwrap_or(beyond))
}

/// As [`format_micros`], and quick for a time in the same second as the last.
#[derive(Debug, Default)]
pub struct Speller {
    last_us: Option<i64>,
    text: String,
}

impl Speller {
    #[inline]
    pub fn spell(&mut self, micros: i64) -> &str {
        const SECOND_US: i64 = 1_000_000;
        let is_usual = (0..Timestamp::MAX.as_second()).contains(&micros.div_euclid(SECOND_US));
        match self.last_us.replace(micros) {
            Some(last_us) if last_us == micros => {}
            Some(last_us @ 0..) if is_usual && last_us / SECOND_US == micros / SECOND_US => {
                self.text.truncate(self.text.len() - "000000Z".len());
                let mut digits = itoa::Buffer::new();
                self.text.extend([&digits.format(SECOND_US + micros % SECOND_US)[1..], "Z"]);
            }
            _ => self.text = format_micros(micros),
        }
        &self.text
    }
}

/// Reads a duration such as `500ms`, `1.5h`, `7d` or `1h30m`.
pub fn parse_duration(text: &str) -> Option<SignedDuration> {
    let mut rest = text;
    let mut total = SignedDuration::ZERO;
    loop {
        let (amount, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let unit_end = tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len());
        let unit_ms = match &tail[..unit_end] {
            "ms" => 1.0,
            "s" => 1e3,
            "m" => 60e3,
            "h" => 3600e3,
            "d" => 86400e3,
            _ => return None,
        };
        let micros = (amount.parse::<f64>().ok()? * unit_ms * 1e3).round();
        if micros >= i64::MAX as f64 {
            return None;
        }
        total = total.checked_add(SignedDuration::from_micros(micros as i64))?;
        rest = &tail[unit_end..];
        if rest.is_empty() {
            return Some(total);
        }
    }
}

/// Writes a duration in the form that [`parse_duration`] reads, after a `-` if it is negative.
pub fn format_duration(duration: SignedDuration) -> String {
    let mut text = String::from(if duration.is_negative() { "-" } else { "" });
    let mut micros = duration.as_micros().unsigned_abs();
    for (unit, seconds) in [("d", 86400), ("h", 3600), ("m", 60), ("s", 1)] {
        let count = micros / (seconds * 1_000_000);
        micros %= seconds * 1_000_000;
        if count > 0 {
            text += &format!("{count}{unit}");
        }
    }
    if micros > 0 || text.len() < 2 {
        text += &format!("{}ms", micros as f64 / 1e3);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_speller_spells_as_if_each_time_were_its_first() {
        let (mut speller, last_us) = (Speller::default(), Timestamp::MAX.as_microsecond());
        for base_us in [-1_000_000, 0, 1_800_000_000_000_000, last_us, i64::MAX - 2_000_000] {
            for micros in [0, 0, 7, -1, -2, 999_999, 1_000_000, 1_000_010].map(|it| base_us + it) {
                assert_eq!(speller.spell(micros), format_micros(micros));
            }
        }
    }

    #[test]
    fn never_is_later_than_any_other_time() {
        assert!(parse_instant("9999-12-31T23:59:59Z") > parse_instant("9999-12-30T00:00:00Z"));
        assert_eq!(parse_instant("9999-12-32T00:00:00Z"), None);
    }

    #[test]
    fn durations_are_read_and_written() {
        for (text, ms) in [("500ms", 500), ("30s", 30_000), ("1h30m", 5_400_000), ("0ms", 0)] {
            assert_eq!(parse_duration(text), Some(SignedDuration::from_millis(ms)));
            assert_eq!(format_duration(SignedDuration::from_millis(ms)), text);
        }
        for text in ["", "5", "m", "5x", "1h30", "-5s", "99999999999999999999d"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }
}
