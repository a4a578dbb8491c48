//! Internal to Tidings: no stable API. Programs should use `tidings-client`.
//!
//! The language of filters and patterns: its parser, the expression tree that every dialect turns into, the plain
//! evaluator that defines what a filter means, and explanations. Nothing here knows of indexes.

mod automaton;
pub mod cost;
mod error;
pub mod eval;
pub mod explain;
mod expr;
pub mod geo;
mod jms;
pub mod limits;
pub mod parameters;
mod parse;
pub mod pattern;
mod print;
pub mod text;

pub use error::SyntaxError;
pub use eval::Truth;
pub use expr::{
    Arithmetic, Comparison, Constant, Expr, Operand, Path, Relation, Root, Set, Step, Test,
};
pub use ipnet::IpNet;
pub use parse::{parse, parse_field, parse_query};
pub use pattern::Query;

/// A language that filters are written in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Tidings,
    /// JMS message selectors, on attributes.
    Jms,
}

impl Dialect {
    pub fn parse(self, source: &str) -> Result<Query, SyntaxError> {
        match self {
            Self::Tidings => parse_query(source),
            Self::Jms => jms::parse(source).map(Query::Filter),
        }
    }
}

impl std::str::FromStr for Dialect {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "tidings" => Ok(Self::Tidings),
            "jms" => Ok(Self::Jms),
            _ => {
                Err(format!("there is no dialect `{name}` in this version; use `tidings` or `jms`"))
            }
        }
    }
}
