//! Numbers, as Java writes them.

use crate::parse::is_name_char;
use tidings_event::Number;

/// Of the number that starts `text`, with whatever is stuck to its end.
pub(super) fn length(text: &str) -> usize {
    let is_hex = matches!(text.as_bytes(), [b'0', b'x' | b'X', ..]);
    let exponent = if is_hex { ['p', 'P'] } else { ['e', 'E'] };
    let is_part = |(at, c): &(usize, char)| {
        is_name_char(*c) || *c == '.' || matches!(c, '+' | '-') && text[..*at].ends_with(exponent)
    };
    text.char_indices().find(|part| !is_part(part)).map_or(text.len(), |(at, _)| at)
}

/// `F` rounds nothing: a float's header says `0.1`, which `0.1F` must equal.
pub(super) fn value(text: &str) -> Option<Number> {
    let text = text.to_ascii_lowercase();
    let text = without_underscores(&text, if text.starts_with("0x") { 16 } else { 10 })?;
    let whole = text.strip_suffix('l').unwrap_or(&text);
    let real = text.strip_suffix(['f', 'd']).unwrap_or(&text);
    let number = match whole.as_bytes() {
        [b'0', b'x', ..] if text.contains('p') => hexadecimal_real(&real[2..]),
        [b'0', b'x', ..] => bits(&whole[2..], 16),
        [b'0', b'b', ..] => bits(&whole[2..], 2),
        digits if !digits.iter().all(u8::is_ascii_digit) => Number::parse(real),
        [b'0', ..] => bits(whole, 8),
        _ => Number::parse(whole),
    };
    number.filter(|number| number.to_f64().is_finite())
}

/// They may stand only between digits.
fn without_underscores(text: &str, radix: u32) -> Option<String> {
    let is_digit = |c: char| c.is_digit(radix);
    let pieces: Vec<&str> = text.split('_').filter(|piece| !piece.is_empty()).collect();
    let joins = |pair: &[&str]| pair[0].ends_with(is_digit) && pair[1].starts_with(is_digit);
    (!text.ends_with('_') && pieces.windows(2).all(joins)).then(|| pieces.concat())
}

/// The digits are the bits of a `long`, of which the highest is its sign.
fn bits(digits: &str, radix: u32) -> Option<Number> {
    let bits = u64::from_str_radix(digits, radix).ok()?;
    Some(Number::from_integer(bits.cast_signed().into()))
}

/// Such as `1.8p3`, which is 12.
fn hexadecimal_real(text: &str) -> Option<Number> {
    let (mantissa, exponent) = text.split_once('p')?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = u128::from_str_radix(&format!("{whole}{fraction}"), 16).ok()?;
    let mantissa = digits as f64 / (4.0 * fraction.len() as f64).exp2();
    Number::from_f64(mantissa * f64::from(exponent.parse::<i32>().ok()?).exp2())
}
