//! The dialect `jms`.

mod activemq;
mod limits;
mod mutation;

use crate::errors::check_errors;
use tidings_filter::{Dialect, Expr, Query, SyntaxError, parse};

fn selector(source: &str) -> Result<Expr, SyntaxError> {
    "jms".parse::<Dialect>().unwrap().parse(source).map(|query| match query {
        Query::Filter(expr) => expr,
        Query::Pattern(_) => panic!("{source} is read as a pattern"),
    })
}

#[test]
fn each_error_has_its_place_and_hint() {
    check_errors(include_str!("../../cases/selectors/errors.txt"), selector);
}

#[test]
fn a_selector_is_the_filter_that_means_the_same() {
    for (source, filter) in [
        (" \n", ""),
        ("1 = 1", "true"),
        ("Order_Type = 'buy' AND $größe > 2 * 3", "@ordertype = 'buy' AND @gre > 6"),
        ("5 < weight OR NOT in_", "@weight > 5 OR @in != true"),
        ("NOT a = 7 AND NOT b IS NULL", "@a != 7 AND NOT (@b IS NULL)"),
        ("JMSCorrelationID = JMSMessageID", "@correlationid = @id"),
        ("JMSType = JMSXGroupID", "@type = @jmsxgroupid"),
        ("JMSExpiration - JMSTimestamp > JMSPriority", "@expires - @timestamp > @priority"),
        ("JMSDeliveryMode = 'PERSISTENT'", "@persistent IS NOT NULL AND @persistent = 'true'"),
        ("JMSDeliveryMode LIKE 'NON%'", "@persistent IS NULL OR @persistent != 'true'"),
        ("(a > 1) = b", "@a > 1 AND @b = true OR NOT (@a > 1) AND @b != true"),
        ("time IN ('2026-01-01T00:00:00Z')", "@time IN (TIME '2026-01-01T00:00:00Z')"),
        ("a LIKE '\u{e000}!x!_!' ESCAPE '!'", "@a LIKE '\u{e000}!x#_!' ESCAPE '#'"),
    ] {
        assert_eq!(selector(source).unwrap(), parse(filter).unwrap(), "{source}");
    }
}

#[test]
fn numbers_are_read_as_java_writes_them() {
    for (java, plain) in [
        ("57L", "57"),
        ("071l", "57"),
        ("0x1FL", "31"),
        ("0x1e+1", "31"),
        ("0xdF", "223"),
        ("0B101", "5"),
        ("1_000__000", "1000000"),
        ("0xFFFF_FFFF_FFFF_FFFFL", "-1"),
        ("-9223372036854775808L", "-9223372036854775808"),
        ("0.1F", "0.1"),
        ("09d", "9"),
        ("010.", "10"),
        (".5e-1D", "0.05"),
        ("0x1.8p+3f", "12"),
    ] {
        let expected = parse(&format!("@a = {plain}")).unwrap();
        assert_eq!(selector(&format!("a = {java}")), Ok(expected), "{java}");
    }
}
