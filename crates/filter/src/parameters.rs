//! Parameters such as `$claims.tenant`, which a grant's filter can have in the place of a literal.
//! Each is replaced by a whole literal, so no value can add to the filter's structure.

use crate::parse::is_name_char;
use crate::{Constant, Path, Root, parse_field};

pub const PREFIX: &str = "$claims.";

/// What a parameter stands in the place of, as far as the word before it says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Value,
    List,
    Network,
    Time,
}

/// The filter with its parameters filled in. `value` gives the constants for the keys after
/// `$claims`: one, or any number for a list. `None` if it has none that fit some parameter.
pub fn fill(
    source: &str,
    mut value: impl FnMut(&[&str], Place) -> Option<Vec<Constant>>,
) -> Result<Option<String>, String> {
    let (mut out, mut rest, mut is_whole) = (String::new(), source, true);
    while let Some(at) = find(rest, |c| c == '$') {
        out.push_str(&rest[..at]);
        let (path, after) = take(&rest[at..])?;
        let opened = out.trim_end().strip_suffix('(');
        let before = opened.unwrap_or(&out).trim_end();
        let word = before.rsplit(|c| !is_name_char(c)).next().unwrap_or_default();
        let brackets = if opened.is_some() { [" ", " "] } else { [" (", ") "] };
        let place = match &*word.to_ascii_uppercase() {
            "IN" => Place::List,
            "CIDR" => Place::Network,
            "TIME" => Place::Time,
            word @ ("LIKE" | "ILIKE" | "MATCHES" | "ESCAPE") => {
                return Err(format!(
                    "a claim can't follow {word}, where its text could match too much; use = or STARTS WITH"
                ));
            }
            _ => Place::Value,
        };
        let literals = value(&path.keys().collect::<Vec<_>>(), place).unwrap_or_default();
        let literals: Vec<String> = literals.iter().map(Constant::to_string).collect();
        match (place, &literals[..]) {
            (Place::List, [_, ..]) => out.extend([brackets[0], &literals.join(", "), brackets[1]]),
            (_, [only]) => out.extend([" ", only, " "]),
            _ => is_whole = false,
        }
        rest = after;
    }
    Ok(is_whole.then(|| out + rest))
}

/// Reads the parameter at the start of `text`, and gives what follows it.
pub fn take(text: &str) -> Result<(Path, &str), String> {
    let fault = || "a parameter is `$claims.` and a claim's name, as in $claims.tenant".to_owned();
    let name = text.strip_prefix(PREFIX).ok_or_else(fault)?;
    let mut is_quoted = false;
    let end = name.find(|c| {
        is_quoted ^= c == '`';
        !(is_quoted || c == '`' || c == '.' || is_name_char(c))
    });
    let (name, after) = name.split_at(end.unwrap_or(name.len()));
    let path = parse_field(name).filter(|path| path.root == Root::Body).ok_or_else(fault)?;
    Ok((path, after))
}

/// The first such character that is outside all quotes. A doubled quote ends one string and starts
/// the next, which comes to the same.
fn find(text: &str, is_wanted: impl Fn(char) -> bool) -> Option<usize> {
    let mut quote = None;
    text.find(|c| {
        match quote {
            Some(open) if open == c => quote = None,
            None if matches!(c, '\'' | '"' | '`') => quote = Some(c),
            _ => return quote.is_none() && is_wanted(c),
        }
        false
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Comparison, Expr, Operand, Test, parse};

    #[test]
    fn a_value_stays_one_literal() {
        for text in ["x' OR a != '", "\\", "''", "$claims.a", "\" OR \"", "`", "a\nb"] {
            let constant = Constant::Text(text.into());
            let filled = fill("a = $claims.b.`c/d`", |keys, _| {
                (keys == ["b", "c/d"]).then(|| vec![constant.clone()])
            });
            let field = Operand::Field(parse_field("a").unwrap());
            let expected = Expr::Test(field, Test::Compare(Comparison::Equal, constant));
            assert_eq!(parse(&filled.unwrap().unwrap()), Ok(expected));
        }
    }

    #[test]
    fn what_does_not_fit_leaves_no_filter() {
        let two = |_: &[&str], _| Some(vec![Constant::Bool(true), Constant::Bool(false)]);
        assert_eq!(fill("a IN $claims.b", two), Ok(Some("a IN  (true, false) ".into())));
        assert_eq!(fill("a IN ($claims.b)", two), Ok(Some("a IN ( true, false )".into())));
        assert_eq!(fill("a = $claims.b", two), Ok(None));
        assert_eq!(fill("a != $claims.b", |_, _| None), Ok(None));
        assert_eq!(fill("a = '$claims.b'", |_, _| None), Ok(Some("a = '$claims.b'".into())));
        assert!(fill("a LIKE $claims.b", two).is_err() && fill("a = $b", two).is_err());
    }
}
